"""Compare a row's times: choose the rule's settings, and hold the verdict to all that it claims."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace as changed

from msgspec.structs import replace

from rcclab_analysis import wording
from rcclab_analysis.results.pairs import Pair
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison, decide
from rcclab_analysis.stats.effect import Spread
from rcclab_analysis.stats.rule import HUGE_RATIO, NODE_SET_DEVIATION, UNCORRECTED_ROWS, Rule
from rcclab_analysis.verdict import clock
from rcclab_analysis.verdict.notes import Note
from rcclab_analysis.verdict.samples import Samples, step_samples

FEWEST_MEASURED, MOST_MEASURED = 20, 40
"""The steps after warm-up of a short run."""
WHOLE_STEPS = 200
"""A run that makes this many step lines counts as whole, where the workload gives no step count."""
_MOST_PRIOR_FREEDOM = 4
"""However many nights a history has, tonight's nodes may be noisier."""


def row_rule(plan: Plan, cell: Cell, candidate: str, pairs: Sequence[Pair]) -> Rule:
    """Return the rule that a row stops by, and is reported by."""
    noise = cell.gate.calibration.noise if cell.gate.calibration else cell.gate.history.get(candidate)
    priors: dict[Statistic, Spread] = {}
    if noise:
        freedom = min(noise.degrees_of_freedom, _MOST_PRIOR_FREEDOM)
        priors = {"mean": Spread(noise.by_means, freedom), "median": Spread(noise.by_medians, freedom)}
    return Rule(
        margin_percent=plan.margin_percent,
        least_percent=min(plan.margin_percent / 2, cell.gate.threshold_percent if plan.gate_rows else math.inf),
        max_pairs=cell.extensions.get(candidate, cell).max_pairs,
        rows=plan.gate_rows or _rows(plan),
        priors=priors,
        bias=NODE_SET_DEVIATION * _imbalance(pairs),
    )


def _rows(plan: Plan) -> int:
    if plan.goal == "best":  # A race may try one leader after another, so even that of a single cell is corrected.
        return UNCORRECTED_ROWS + len(plan.cells) + 1
    return len(plan.cells) * (len(plan.arms) - 1)


def has_whole_pair(cell: Cell, pairs: Sequence[Pair]) -> bool:
    return any(_is_whole(cell, pair) for pair in pairs)


def crashed_in_its_whole_pair(cell: Cell, pairs: Sequence[Pair]) -> bool:
    """Whether the candidate alone failed after its last step, the one time that it got there."""
    whole = [pair for pair in pairs if _is_whole(cell, pair)]
    return len(whole) == 1 and bool(whole[0].candidate.late_cause) and not whole[0].baseline.late_cause


def changes_late(cell: Cell, samples: Samples, margin_percent: float) -> bool:
    """Whether the latest whole pair has another delta than its first steps, which are all that a short pair sees."""
    return any(abs(change) > margin_percent for change in _late_changes(cell, samples)[-1:])


def without_short_pairs(cell: Cell, samples: Samples, margin_percent: float, warmup: int) -> Samples:
    """Leave out the short pairs if the whole ones agree on a change that comes later. They would dilute it."""
    whole = [pair for pair in samples.pairs if _is_whole(cell, pair)]
    if not 1 < len(whole) < len(samples.pairs):
        return samples
    least, *_, most = sorted(_late_changes(cell, samples), key=abs)
    if abs(least) <= margin_percent or not 0 < most / least <= HUGE_RATIO:
        return samples
    kept = step_samples(whole, warmup)
    text = f"The delta changes late in a run, so only the {len(whole)} pairs that made every step count."
    kept.notes.append(Note("whole-pairs-only", "info", text))
    return kept


def _late_changes(cell: Cell, samples: Samples) -> list[float]:
    """Return, for each whole pair, by how many percent the ratio of its first steps is off."""
    both = zip(samples.pairs, samples.baseline, samples.candidate, strict=False)  # Markers have no values.
    return [
        100 * (sum(new[:FEWEST_MEASURED]) / (sum(old[:FEWEST_MEASURED]) or math.inf) * sum(old) / sum(new) - 1)
        for pair, old, new in both
        if _is_whole(cell, pair)
    ]


def _is_whole(cell: Cell, pair: Pair) -> bool:
    return all(not run.stopped_after or run.stopped_after >= (cell.steps or WHOLE_STEPS) for run in pair)


def compare_samples(samples: Samples, rule: Rule, statistic: Statistic = "mean") -> Comparison:
    allocations = [pair.baseline.allocation for pair in samples.pairs]
    return decide(samples.baseline, samples.candidate, rule, statistic, samples.resolution, allocations=allocations)


def compare_times(
    cell: Cell, samples: Samples, rule: Rule, statistic: Statistic, warmup: int | None
) -> tuple[Comparison, list[Note]]:
    """Return the row's comparison, and all that a reader must know of it."""
    comparison, notes = compare_samples(samples, rule, statistic), list[Note]()
    if len(samples.sizes) > 1:
        comparison, notes = _at_every_size(cell, samples, rule, comparison)
    if comparison.verdict in ("same", "faster") and not has_whole_pair(cell, samples.pairs):
        steps = f"all {cell.steps}" if cell.steps else f"{WHOLE_STEPS}"
        text = f"It looks {comparison.verdict}, but a fault may show late. That verdict needs a pair of {steps} steps."
        notes.append(Note("no-whole-pair", "info", text))
        comparison = replace(comparison, verdict="undecided", pairs_needed=1)
    if comparison.verdict == "slower" and not has_whole_pair(cell, samples.pairs):
        notes.append(_first_steps_only(cell, samples.pairs))
    if warmup is not None:
        notes += clock.slow_start(samples.pairs, warmup, 1 + comparison.delta_percent / 100)
    return comparison, [*_other_nodes(rule), *notes, *(Note("interval", "info", text) for text in comparison.notes)]


def _first_steps_only(cell: Cell, pairs: Sequence[Pair]) -> Note:
    """Until it ends, a long warm-up cannot be told from a slowdown."""
    made = max(min(run.stopped_after for run in pair if run.stopped_after) for pair in pairs)
    of_all = f" of {cell.steps}" if cell.steps else ""
    return Note(
        "first-steps-only",
        "info",
        f"Only the first {made}{of_all} steps were measured. An arm that is still compiling or autotuning by then "
        "looks slower too. To measure every step, submit the sweep again with `length: full`.",
    )


def _at_every_size(cell: Cell, samples: Samples, rule: Rule, main: Comparison) -> tuple[Comparison, list[Note]]:
    """Where the deciding sizes show no difference, the other sizes may. `same` must hold at each."""
    sizes = samples.deciding_sizes if cell.sizes else list(samples.sizes)
    each_rule = changed(rule, rows=rule.rows * len(sizes))
    by_size = {size: compare_samples(samples.sizes[size], each_rule) for size in sizes}

    def named(chosen: Sequence[int]) -> str:
        return wording.some([wording.size(size) for size in chosen])

    def excludes_zero(one: Comparison) -> bool:
        return one.verdict != "same" and one.low_percent is not None and one.low_percent > 0

    slower, faster = ([size for size in sizes if by_size[size].verdict == word] for word in ("slower", "faster"))
    if main.verdict in ("slower", "faster"):
        others = slower if main.verdict == "faster" else []
        return main, [Note("sizes-differ", "doubt", f"It is slower at {named(others)}.")] if others else []
    # A size that looks slower, and waits for its third pair, must keep a gate from passing the row.
    if differing := slower or [size for size in sizes if excludes_zero(by_size[size])] or faster:
        size = max(differing, key=lambda size: abs(by_size[size].delta_percent))
        text = f"The arms differ at {named(differing)}, so the row shows {wording.size(size)}, where they differ most."
        return by_size[size], [Note("sizes-differ", "info", text)]
    if main.verdict == "same" and (unsure := [size for size in sizes if by_size[size].verdict != "same"]):
        needs = [by_size[size].pairs_needed for size in unsure]
        needed = max(filter(None, needs)) if all(needs) else None
        more = f"That needs about {wording.counted(needed, 'more pair')}. " if needed else ""
        text = f"`same` must hold at every size, and is not shown at {named(unsure)}. {more}`sizes` picks fewer."
        return replace(main, verdict="undecided", pairs_needed=needed), [Note("sizes-unsure", "info", text)]
    return main, []


def _imbalance(pairs: Sequence[Pair]) -> float:
    """Return how much of the noise between places stays in the delta: 0 if the arms ran alike, √2 if each in one."""
    worst = 0.0
    for labels in zip(*(run.place for pair in pairs for run in pair), strict=False):
        if all(labels):
            excess = Counter(labels[1::2])
            excess.subtract(labels[::2])
            worst = max(worst, math.hypot(*excess.values()) / len(pairs))
    return worst


def _other_nodes(rule: Rule) -> Iterator[Note]:
    if rule.bias:
        yield Note(
            "other-nodes",
            "info",
            f"The arms ran on different hosts or days, so the interval includes ±{200 * rule.bias:.1f} % for that. "
            "To narrow it, run both arms on the same nodes, back to back.",
        )
