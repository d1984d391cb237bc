"""`python -m rcclab.rank RUN_FOLDER`, as the driver starts it on each node."""

import os
import sys
from pathlib import Path

from rcclab.rank.agent import serve
from rcclab_analysis.results.layout import RunFolder

serve(RunFolder(Path(sys.argv[1])), rank=int(os.environ.get("RCCLAB_LOCAL_RANK") or os.environ["SLURM_PROCID"]))
os._exit(0)  # A thread may still be blocked on input, which a normal exit would wait for.
