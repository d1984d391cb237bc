"""Time `rcclab --help` beside a Python that does nothing. They take turns, and the median of 30 counts."""

import sys
from statistics import median

from common import RCCLAB, measure, report

rounds = [(measure([*RCCLAB, "--help"]).seconds, measure([sys.executable, "-c", "pass"]).seconds) for _ in range(30)]
ours, bare = map(median, zip(*rounds, strict=True))
figure = f"{ours * 1000:.0f} ms / {bare * 1000:.0f} ms = {ours / bare:.1f}x"
sys.exit(not report("rcclab --help", figure, "at most 6x", ours <= 6 * bare))
