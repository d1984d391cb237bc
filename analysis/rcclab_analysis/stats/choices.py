"""What a user may choose of a comparison, and the checks on each choice."""

import math
from typing import Literal, get_args

from rcclab_analysis.errors import InputError

Statistic = Literal["median", "mean", "p95", "p99"]
"""What stands for one run's steps."""

STATISTICS: tuple[Statistic, ...] = get_args(Statistic)


def check_choices(statistic: Statistic, margin: float | None) -> None:
    if statistic not in STATISTICS:
        raise InputError(f"there is no statistic {statistic!r}. Choose from {', '.join(STATISTICS)}.")
    if margin is not None and (isinstance(margin, str) or not 0 < margin < math.inf):
        raise InputError(f"the margin is {margin!r}. Give a percentage above 0, such as 1 or 0.5.")
