"""Moved to rcclab_analysis.results.jobs."""

from rcclab_analysis.results.jobs import Submission, latest_jobs, record_submission

__all__ = ["Submission", "latest_jobs", "record_submission"]
