"""When a cell has run enough pairs."""

from collections.abc import Sequence

from rcclab_analysis import gate
from rcclab_analysis.judgement import judge
from rcclab_analysis.pairs import complete_pairs
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Run


def wants_pair(plan: Plan, cell: Cell, runs: Sequence[Run]) -> bool:
    """Say whether to run another round. `runs` holds every allocation's, since the cap counts across restarts."""
    done = complete_pairs(plan, runs)
    if done >= cell.max_pairs:
        return False
    verdicts = {gate.by_times(plan, cell, one) if plan.gate_rows else one.verdict for one in judge(plan, cell, runs)}
    if "invalid" in verdicts:
        return False
    return done < cell.min_pairs or (cell.measure != "markers" and "undecided" in verdicts)
