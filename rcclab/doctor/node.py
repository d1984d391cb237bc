"""`python -m rcclab.doctor.node FOLDER` answers the request in that folder. Running jobs start it by this name."""

import signal
import sys
from pathlib import Path

from rcclab.preflight.node import answer

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that a cancelled job removes its container and scratch.
    answer(Path(sys.argv[1]))
