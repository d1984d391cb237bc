"""Whether a row compares like with like: the same inputs, the same work, and losses that agree."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from rcclab_analysis import wording
from rcclab_analysis.results.pairs import Pair
from rcclab_analysis.results.records import Run
from rcclab_analysis.stats.losses import Loss, compare_losses
from rcclab_analysis.stats.rules import HUGE_RATIO
from rcclab_analysis.verdict.samples import Samples


class LossCheck(NamedTuple):
    loss: Loss | None = None
    gap: str = ""
    """Where the losses are furthest apart, as a phrase. With no `loss`, more pairs may tell whether they diverge."""


def current_pairs(pairs: Sequence[Pair]) -> tuple[list[Pair], str | None]:
    """Return the pairs that ran on the latest inputs, and a note if others were left out."""
    runs = sorted((run for pair in pairs for run in pair), key=lambda run: run.number)
    latest = {name: digest for run in runs for name, digest in run.inputs.items()}
    changed = [
        [name for run in pair for name, digest in run.inputs.items() if digest != latest[name]] for pair in pairs
    ]
    stale = [str(pair.baseline.pair) for pair, names in zip(pairs, changed, strict=True) if names]
    if not stale:
        return list(pairs), None
    what = wording.some(list(dict.fromkeys(name for names in changed for name in names)))
    which = f"pair {stale[0]} was" if len(stale) == 1 else f"pairs {wording.some(stale)} were"
    note = f"Changed while the sweep ran: {what}. Runs from before and after are not pooled, so {which} left out."
    return [pair for pair, names in zip(pairs, changed, strict=True) if not names], note


def outdated(pairs: Sequence[Pair], runs: Sequence[Run]) -> str | None:
    """Tell of inputs that changed after a row's last pair, as when `extend` adds an arm after an edit."""
    used = {name: digest for run in (pairs[-1] if pairs else ()) for name, digest in run.inputs.items()}
    latest = {name: digest for run in runs if run.status == "ok" for name, digest in run.inputs.items()}
    if changed := [name for name, digest in used.items() if latest[name] != digest]:
        return f"Changed after this row's last pair: {wording.some(changed)}. Later runs are not comparable with it."
    return None


def moved_level(samples: Samples) -> str | None:
    """Pairing cancels a change that hits both arms. A large one may still be an input that rcclab cannot see."""
    whole = [at for at, pair in enumerate(samples.pairs[: len(samples.baseline)]) if not any(run.cut for run in pair)]
    levels = [[median(side[at]) for at in whole] for side in (samples.baseline, samples.candidate)]
    if not whole or (moved := min(max(side) / min(side) for side in levels)) <= HUGE_RATIO:
        return None
    return (
        f"Both arms' times vary {moved:.1f}-fold from pair to pair, so the times shown are of no one pair. Check that "
        "the nodes, the data and the code stayed the same."
    )


def missing_loss(pairs: Sequence[Pair]) -> str | None:
    """Tell of an arm whose loss cannot be checked, though the other arm's runs print one."""
    printing = {run.arm for pair in pairs for run in pair if _has_loss(run)}
    silent = [run.arm for pair in pairs for run in pair if run.arm not in printing]
    if printing and silent:
        return f"{silent[0]} printed no loss and {printing.pop()} did, so wrong values would go unseen."
    return None


def unlike_work(pairs: Sequence[Pair]) -> str | None:
    """Say in what the runs' work differs, as far as their logs give it."""
    seen: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for run in (run for pair in pairs for run in pair):
        for fact, value in run.work.items():
            seen[fact][run.arm][value] = None
    unlike = [
        f"{fact} ({'; '.join(f'{arm}: {wording.some(list(values))}' for arm, values in by_arm.items())})"
        for fact, by_arm in seen.items()
        if len({value for values in by_arm.values() for value in values}) > 1
    ]
    return f"The runs did not do the same work: they differ in {', '.join(unlike)}." if unlike else None


def check_loss(pairs: Sequence[Pair], *, last_pair: bool) -> LossCheck:
    """Compare the losses of every step, warm-up included."""
    curves = [(pair, _losses(pair.baseline), _losses(pair.candidate)) for pair in pairs]
    curves = [(pair, old, new) for pair, old, new in curves if old.keys() & new.keys()]
    if not curves:
        return LossCheck()
    steps = sorted({step for _, old, new in curves for step in old.keys() & new.keys()})
    baseline = np.array([[old.get(step, np.nan) for step in steps] for _, old, _ in curves])
    candidate = np.array([[new.get(step, np.nan) for step in steps] for _, _, new in curves])
    loss, gap = compare_losses(baseline, candidate, steps, last_pair=last_pair)
    if gap is None:
        return LossCheck(loss)
    pair = curves[gap.pair][0]
    return LossCheck(
        loss,
        f"at step {steps[gap.step]} of pair {pair.baseline.pair}, {pair.baseline.arm} has {baseline[gap]:.4g} and "
        f"{pair.candidate.arm} has {candidate[gap]:.4g}",
    )


def _has_loss(run: Run) -> bool:
    return any(step.loss is not None for rank in run.ranks for step in rank.steps)


def _losses(run: Run) -> dict[int, float]:
    """The mean over the ranks. A median would hide one rank that computes wrong values."""
    reported: defaultdict[int, list[float]] = defaultdict(list)
    for rank in run.ranks:
        for step in rank.steps[: run.stopped_after]:
            if step.loss is not None and abs(step.loss) < 1e100:
                reported[step.step].append(step.loss)
    return {step: losses[0] if min(losses) == max(losses) else fmean(losses) for step, losses in reported.items()}
