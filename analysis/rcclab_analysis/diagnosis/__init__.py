"""Name why a run died, from its logs."""

from rcclab_analysis.diagnosis.blame import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
