"""A verdict compares like with like: inputs, work and loss. Each check has a healthy twin."""

import numpy as np
import pytest
from msgspec.structs import replace

from rcclab_analysis.results.records import Rank, Step, Transfer
from rcclab_analysis.stats.losses import compare_losses
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.schedule import next_round
from support.sweeps import make_cell, make_pairs, make_run, make_sweep

STEPS = np.arange(50)
FALLING = 2 + 9 * 0.95**STEPS


def judged(runs, allow=(), **cell):
    recorded = make_sweep(results := make_cell(runs, **cell), allow=allow)
    return judge_cell(recorded.plan, results)[0]


def with_losses(runs, curves):
    def ranks(run, curve):
        steps = tuple(Step(int(at), run.ranks[0].steps[0].seconds, loss=float(curve[at])) for at in STEPS)
        return (Rank(rank=0, steps=steps),)

    return [replace(run, ranks=ranks(run, curve)) for run, curve in zip(runs, curves, strict=True)]


def noisy(rng, runs, noise, curve=FALLING):
    return curve * rng.normal(1, noise, (runs, len(STEPS)))


@pytest.mark.parametrize(
    ("candidate", "loss"),
    [
        (FALLING, "identical"),
        (FALLING + 0.001 * (STEPS % 2), "close"),
        (FALLING * (1 + 1e-7 * 1.25**STEPS), "close"),
        (np.where(STEPS == 30, FALLING * 1.05, FALLING), "close"),
        (np.where(STEPS == 30, FALLING * 50, FALLING), "diverged"),
        (np.where(STEPS > 45, FALLING * 1.05, FALLING), "diverged"),
        (FALLING * 0.97, "diverged"),
        (np.zeros(50), "diverged"),
    ],
)
def test_losses_of_runs_that_repeat_exactly(candidate, loss):
    assert compare_losses(np.array([FALLING] * 2), np.array([candidate] * 2)).loss == loss


@pytest.mark.parametrize(
    ("start", "gap", "loss"), [(300, 0.05, "close"), (10, 0.05, "diverged"), (300, 0.5, "diverged")]
)
def test_late_in_training_a_gap_must_exceed_the_losss_own_jumps(start, gap, loss):
    jumpy = np.random.default_rng(1).normal(2, 0.1, 400)
    assert (
        compare_losses(np.array([jumpy] * 2), np.array([jumpy * (1 + gap * (np.arange(400) > start))] * 2)).loss == loss
    )


def test_a_loss_near_zero_that_differs_in_its_last_printed_digit_is_close():
    assert compare_losses(np.full((2, 50), 0.002), np.full((2, 50), 0.003)).loss == "close"
    assert compare_losses(np.full((2, 50), 2.5), np.full((2, 50), 2.6)).loss == "diverged"


@pytest.mark.parametrize("pairs", [2, 3, 6])
def test_unseeded_runs_seldom_diverge_and_a_real_gap_among_them_does(pairs):
    rng = np.random.default_rng(pairs)

    def by_init(runs):
        return FALLING * rng.normal(1, 0.05, (runs, 1))

    for runs in (lambda: noisy(rng, pairs, 0.05), lambda: by_init(pairs)):
        assert np.mean([compare_losses(runs(), runs()).loss == "diverged" for _ in range(200)]) <= 0.01
    climbing = noisy(rng, pairs, 0.02, FALLING * 1.01**STEPS)
    assert compare_losses(noisy(rng, pairs, 0.02), climbing).loss == "diverged"


@pytest.mark.parametrize("side", [0, 1])
def test_one_run_that_diverges_does_not_hide_in_its_arms_spread(side):
    rng = np.random.default_rng(1)
    sides = [noisy(rng, 3, 0.001), noisy(rng, 3, 0.001)]
    sides[side][1] *= 1.01**STEPS
    assert compare_losses(*sides).loss == "diverged"


@pytest.mark.parametrize(("allow", "verdict"), [((), "invalid"), (("loss-differs",), "faster")])
def test_a_diverging_loss_voids_the_row_unless_it_is_allowed(allow, verdict):
    runs = make_pairs((1, 0.5), (1, 0.5))
    row = judged(with_losses(runs, [FALLING if run.arm == "OFF" else FALLING[::-1] for run in runs]), allow)
    assert (row.verdict, row.loss) == (verdict, "diverged")
    assert allow or "at step 0 of pair 1, OFF has 11 and ON has 2.729" in row.invalid[0].text


def test_one_pair_cannot_tell_another_seed_from_a_fault():
    runs = with_losses(make_pairs((1, 1)), [FALLING, FALLING * 3])
    assert (judged(runs).loss, judged(runs).verdict) == (None, "undecided")
    assert "more pairs" in judged(runs).doubts[0].text
    assert judged(runs, min_pairs=1, max_pairs=1).loss == "diverged"


@pytest.mark.parametrize(
    ("gap", "last_pair", "loss"), [(0.3, False, None), (0.3, True, "diverged"), (1, False, "diverged")]
)
def test_a_narrow_case_of_two_unseeded_pairs_waits_for_a_third(gap, last_pair, loss):
    runs = FALLING * np.array([[0.996], [1.004]])
    assert compare_losses(runs, runs * (1 + gap), last_pair=last_pair).loss == loss


@pytest.mark.parametrize("fall", [0.0002, 0.00001])
def test_a_loss_that_never_moves_diverges_however_little_the_baselines_does(fall):
    tuned = np.array([1.3 - fall * STEPS] * 2)
    assert compare_losses(tuned, np.full((2, 50), 1.3)).loss == "diverged"
    assert compare_losses(tuned, tuned * (1 + 1e-4 * (STEPS % 2))).loss == "close"


def test_the_tolerance_shrinks_with_the_fall_of_a_fine_tune():
    assert compare_losses(*(np.array([1.3 - fall * STEPS] * 2) for fall in (0.0002, 0.00002))).loss == "diverged"


@pytest.mark.parametrize(("norm", "loss"), [(0.0, "diverged"), (1.2, "identical")])
def test_an_arm_with_no_gradient_diverges(norm, loss):
    def with_norm(run):
        steps = tuple(replace(step, gradient_norm=norm if run.arm == "ON" else 1.25) for step in run.ranks[0].steps)
        return replace(run, ranks=(Rank(rank=0, steps=steps),))

    assert judged(list(map(with_norm, with_losses(make_pairs((1, 1), (1, 1)), [FALLING] * 4)))).loss == loss


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("spiked", "pairs", "loss"), [(1, 1, None), (1, 2, "close"), (2, 6, "close"), (3, 3, "diverged")]
)
def test_a_spike_that_heals_counts_only_if_it_recurs(side, spiked, pairs, loss):
    sides = [np.array([FALLING] * pairs) for _ in range(2)]
    sides[side][:spiked, 25:] *= 1 + 0.3 * 0.6 ** STEPS[:25]
    assert compare_losses(*sides).loss == loss


def test_one_rank_with_a_wrong_loss_is_seen():
    runs = with_losses(make_pairs((1, 1), (1, 1)), [FALLING] * 4)
    wrong = with_losses(runs, [FALLING if run.arm == "OFF" else FALLING * 2 for run in runs])
    runs = [replace(run, ranks=(*run.ranks * 3, *other.ranks)) for run, other in zip(runs, wrong, strict=True)]
    assert judged(runs).loss == "diverged"


@pytest.mark.parametrize(
    ("work", "allow", "verdict"),
    [
        ({"batch size": "4"}, (), "invalid"),
        ({"batch size": "4"}, ("work-differs",), "faster"),
        ({"batch size": "8"}, (), "faster"),
        ({}, (), "faster"),
    ],
)
def test_unlike_work_voids_the_row_unless_it_is_allowed(work, allow, verdict):
    runs = [replace(run, work=work if run.arm == "ON" else {"batch size": "8"}) for run in make_pairs((2, 1), (2, 1))]
    row = judged(runs, allow)
    assert row.verdict == verdict
    assert ("batch size (OFF: 8; ON: 4)" in " ".join(note.text for note in [*row.invalid, *row.notes])) == (
        work.get("batch size") == "4"
    )


@pytest.mark.parametrize(("edited_before", "pairs"), [(1, 4), (4, 2), (5, 2), (8, 0)])
def test_pairs_from_before_an_edit_are_not_pooled_with_later_ones(edited_before, pairs):
    runs = [replace(run, inputs={"t.py": str(run.number >= edited_before)}) for run in make_pairs(*[(1, 2)] * 4)]
    row = judged(runs, max_pairs=4)
    assert (len(row.samples.pairs), row.verdict) == (pairs, "slower" if pairs else "invalid")
    assert any("t.py" in note.text for note in row.notes) == (pairs < 4)


def test_a_row_whose_pairs_went_stale_runs_more():
    runs = [replace(run, inputs={"t.py": str(run.number == 4)}) for run in make_pairs((1, 2), (1, 2))]
    plan = make_sweep(make_cell(runs)).plan
    assert next_round(plan, plan.cells[0], runs).number == 3


@pytest.mark.parametrize(("printed", "verdict"), [(67108608, "slower"), (2**26, "slower"), (2**25, "invalid")])
def test_a_size_matches_the_row_that_rccl_tests_rounded_it_to(printed, verdict):
    def table(seconds):
        return (
            Rank(rank=0, transfers=(Transfer(size=printed, seconds=seconds, algorithm_bandwidth=1, bus_bandwidth=1),)),
        )

    runs = [replace(run, ranks=table(1 + (run.arm == "ON"))) for run in make_pairs((1, 1), (1, 1))]
    assert judged(runs, measure="bandwidth", sizes=(2**26,), nodes=3, gpus=8).verdict == verdict


@pytest.mark.parametrize("pairs", [3, 6])
def test_a_lasting_gap_shows_through_the_noise_of_single_steps(pairs):
    rng = np.random.default_rng(pairs)
    assert compare_losses(noisy(rng, pairs, 0.03), 1.12 * noisy(rng, pairs, 0.03)).loss == "diverged"
    assert compare_losses(noisy(rng, pairs, 0.03), noisy(rng, pairs, 0.03)).loss == "close"


@pytest.mark.parametrize(("factor", "loss"), [(1.002, "close"), (1.3, "diverged")])
def test_the_fall_between_rare_log_lines_is_not_taken_for_noise(factor, loss):
    steps = np.arange(0, 1000, 100)
    falling = 11 - steps / 110
    parted = np.where(steps > 400, falling * factor, falling)
    assert compare_losses(np.array([falling] * 2), np.array([parted] * 2), steps.tolist()).loss == loss


@pytest.mark.parametrize(("factor", "loss"), [(1.002, "close"), (1.5, "diverged")])
def test_a_huge_first_loss_hides_nothing_after_it(factor, loss):
    spiked = np.where(STEPS == 0, 1e5, FALLING)
    assert compare_losses(np.array([spiked] * 2), np.array([np.where(STEPS, factor, 1) * spiked] * 2)).loss == loss


def test_an_arm_that_prints_no_loss_where_the_other_does_is_pointed_out():
    plain = make_pairs(*[([1] * 50, [1] * 50)] * 2)
    both = with_losses(plain, [FALLING] * 4)
    one = [run if run.arm == "OFF" else bare for run, bare in zip(both, plain, strict=True)]
    assert [note.text for note in judged(one).doubts] == [
        "ON printed no loss and OFF did, so wrong values would go unseen."
    ]
    assert judged(both).doubts == judged(plain).doubts == judged(one, ["loss-differs"]).doubts == []


@pytest.mark.parametrize(("digest", "told"), [("old", False), ("new", True)])
def test_a_row_from_before_an_edit_says_so_when_later_runs_follow(digest, told):
    later = make_run(5, "OFF", 3, allocation="b", inputs={"t.py": digest})
    row = judged([*make_pairs((1, 2), (1, 2), inputs={"t.py": "old"}), later])
    assert (row.verdict, any("t.py" in note.text for note in row.notes)) == ("slower", told)


@pytest.mark.parametrize(("level", "told"), [(1.1, False), (9, True)])
def test_a_jump_in_both_arms_times_is_noted(level, told):
    row = judged(make_pairs((1, 2), (1, 2), (level, 2 * level)))
    assert (row.verdict, any("-fold" in note.text for note in row.notes)) == ("slower", told)


@pytest.mark.parametrize(("lasts", "loss"), [(4, "close"), (6, "diverged")])
def test_a_spike_may_heal_in_a_runs_last_steps(lasts, loss):
    spiked = FALLING * np.where((STEPS >= 44) & (44 + lasts > STEPS), 2, 1)
    assert compare_losses(np.array([spiked, FALLING]), np.array([FALLING] * 2)).loss == loss


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("spiked", "pairs", "loss"), [(1, 2, "close"), (1, 3, "close"), (2, 2, "diverged")])
def test_a_spike_at_the_last_step_counts_only_if_it_recurs(side, spiked, pairs, loss):
    sides = [np.array([FALLING] * pairs) for _ in range(2)]
    sides[side][:spiked, -1] *= 2
    assert compare_losses(*sides).loss == loss
