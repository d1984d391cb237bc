import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rcclab_analysis import InputError, compare
from rcclab_analysis.stats.comparison import decide
from rcclab_analysis.stats.effect import Effect, Spread
from rcclab_analysis.stats.rule import Rule
from support.sweeps import PUBLISHED, noisy_steps


def flat(*seconds):
    return [[time] * 20 for time in seconds]


@pytest.mark.parametrize("cap", [None, 6, 1000])
def test_the_interval_is_that_of_the_manual_and_ignores_the_cap(cap):
    old, new = [3.08, 3.11, 3.05, 3.10], [3.22, 3.24, 3.21, 3.26]
    d, u = np.log(new) - np.log(old), np.log(new) + np.log(old)
    squares = 1.5 * 0.0015**2 + np.sum((d - d.mean()) ** 2) + np.sum((u[:3] - u[:3].mean()) ** 2)
    half = stats.t.ppf(1 - 0.03 / 4 / 2, 6.5) * math.sqrt(squares / 6.5 / 4)
    result = compare(flat(*old), flat(*new), cap)
    assert [result.low_percent, result.high_percent] == pytest.approx(
        100 * np.expm1(d.mean() + np.array([-half, half]))
    )
    assert result.delta_percent == pytest.approx(100 * (result.candidate_seconds / result.baseline_seconds - 1))
    assert result.medians.log_ratios == pytest.approx(d)
    textbook = stats.ttest_rel(np.log(new), np.log(old)).confidence_interval(0.9)
    assert result.means.interval(0.1) == pytest.approx(100 * np.expm1(textbook))


def test_pairs_of_two_allocations_make_no_block():
    old, new = flat(1.0, 1.001), flat(1.002, 1.002)
    one, two = (Effect.between("mean", old, new, 0, allocations).spread() for allocations in ("aa", "ab"))
    assert (one.degrees_of_freedom, two.degrees_of_freedom) == (2, 1)


@pytest.mark.parametrize("levels", [(1, 9, 9), (1, 1, 9), (2, 1, 1), (1, 2, 1)])
def test_a_jump_in_both_arms_is_no_noise(levels):
    assert compare(flat(*levels), flat(*(1.05 * level for level in levels))).verdict == "slower"


def test_a_jump_in_one_arm_is_noise():
    assert compare(flat(1, 1, 1), flat(1.05, 1.05, 9)).verdict == "undecided"


def test_more_pairs_find_an_effect_under_a_steady_drift():
    levels = 1.005 ** np.arange(24).reshape(-1, 4)  # The order is AB, BA.
    assert compare(flat(*levels[:, [0, 3]].flat), flat(*(1.02 * levels[:, [1, 2]]).flat)).verdict == "slower"


@pytest.mark.parametrize(("seconds", "pairs"), [(1.1, 3), (0.9, 3), (1.3, 2), (0.7, 2), (2, 2), (0.1, 2), (2.2, 1)])
def test_the_larger_an_effect_the_fewer_pairs_it_needs(seconds, pairs):
    results = [compare(flat(*[1] * count), flat(*[seconds] * count), 6) for count in range(1, pairs + 1)]
    assert [result.verdict for result in results] == [
        *["undecided"] * (pairs - 1),
        "slower" if seconds > 1 else "faster",
    ]
    assert [result.pairs_needed for result in results] == [*range(pairs - 1, 0, -1), None]
    assert results[-1].low_percent < 100 * (seconds - 1) < results[-1].high_percent


def test_one_long_stall_does_not_decide_one_pair():
    assert compare(flat(1), [[1] * 19 + [60]]).verdict == "undecided"


def test_the_interval_of_one_pair_is_no_narrower_than_its_steps_allow():
    steady, noisy = (compare(flat(1), [steps * 10]) for steps in ([4, 4], [3, 5]))
    assert (steady.verdict, noisy.verdict) == ("slower", "slower")
    assert noisy.low_percent < 260 < 285 < steady.low_percent


def test_one_pair_shows_same_only_with_the_noise_of_earlier_comparisons():
    known = Rule(priors=dict.fromkeys(("mean", "median"), Spread(0.001, 4)))
    assert compare(flat(1), flat(1), margin_percent=50).verdict == "undecided"
    assert decide(flat(1), flat(1), known, "mean", 0).verdict == "same"


@pytest.mark.parametrize(("seconds", "verdict"), [(1.003, "same"), (1.006, "slower")])
def test_a_difference_needs_half_the_margin(seconds, verdict):
    result = compare(flat(*[1] * 6), flat(*[seconds] * 6))
    assert (result.low_percent > 0, result.verdict) == (True, verdict)


def test_many_rows_delay_a_difference_and_not_a_same():
    def verdicts(*new):
        return [decide(flat(1, 1, 1), flat(*new), Rule(rows=rows), "mean", 0).verdict for rows in (1, 5, 100)]

    assert verdicts(1.005, 1.009, 1.008) == ["slower", "slower", "undecided"]
    assert verdicts(0.999, 1.002, 1.001) == ["same"] * 3


def test_one_rounding_step_stays_no_difference_however_many_pairs_show_it():
    assert compare(flat(*[0.020] * 20), flat(*[0.021] * 20), 30).verdict == "undecided"


def test_stalls_that_vary_between_runs_are_not_the_same():
    stalling = [[6.0] * count + [3.0] * (40 - count) for count in (1, 4, 2)]
    assert compare([[3.0] * 40] * 3, stalling).verdict == "undecided"


def test_a_faster_median_that_stalls_outweigh_is_slower():
    result = compare(flat(1, 1, 1), [[0.95] * 18 + [3.0] * 2] * 3)
    assert (result.verdict, result.statistic, result.candidate_seconds) == ("slower", "mean", pytest.approx(1.155))


def test_the_medians_decide_where_stalls_in_both_arms_make_the_means_noisy():
    def arm(seconds, stalls):
        return [[seconds] * (40 - count) + [2.0] * count for count in stalls]

    result = compare(arm(1.0, (0, 1, 0)), arm(1.02, (1, 0, 0)))
    assert (result.verdict, result.statistic, result.delta_percent) == ("slower", "median", pytest.approx(2))
    assert (result.baseline_seconds, result.candidate_seconds) == (1.0, 1.02)
    assert result.low_percent > 0


def test_rounding_does_not_limit_the_mean_of_steps_that_vary():
    steps = [[0.091, 0.092, 0.092, 0.093] * 10] * 2
    assert compare(steps, steps).verdict == "same"
    assert compare(steps, steps, statistic="median").verdict == "undecided"


@pytest.mark.parametrize(
    ("new", "verdict"),
    [((1.1, 1.1), "slower"), ((0.9, 0.9), "faster"), ((1.0, 1.0), "same"), ((0.99, 1.02), "undecided")],
)
def test_verdicts(new, verdict):
    assert compare(flat(1.0, 1.0), flat(*new)).verdict == verdict


def test_one_rounding_step_is_no_difference_unless_the_times_are_finer():
    old, new = flat(0.15, 0.15), flat(0.151, 0.151)
    assert compare(old, new).verdict == "undecided"
    assert compare(old, new, resolution=1e-6).verdict == "slower"


def test_steps_too_short_for_the_rounding_say_so():
    result = compare(flat(0.02, 0.02), flat(0.02, 0.02))
    assert (result.verdict, result.pairs_needed) == ("undecided", None)
    assert "too coarse" in result.notes[0]


def test_stalls_that_medians_hide_are_slower():
    old, new = flat(1.0, 1.0, 1.0), [[1.0] * 18 + [1.3] * 2] * 3
    result = compare(old, new)
    assert (result.delta_percent, result.medians.delta_percent, result.verdict) == (pytest.approx(3), 0, "slower")
    assert "+3.00 % by means, +0.00 % by medians" in result.notes[0]
    assert compare(old, new, statistic="median").verdict == "undecided"


def test_the_pairs_needed_are_the_fewest_whose_interval_would_exclude_zero():
    result = compare(flat(1, 1, 1), flat(1.0, 1.02, 1.04))
    d = np.log([1.0, 1.02, 1.04])
    deviation = math.sqrt((1.5 * 0.0015**2 + 2 * np.sum((d - d.mean()) ** 2)) / 5.5)
    freedom = {n: 1.5 + 2 * n - 1 - math.ceil(n / 3) for n in range(3, 99)}
    enough = next(n for n in freedom if stats.t.isf(0.015 / n, freedom[n]) * deviation / n**0.5 < d.mean())
    assert result.pairs_needed == enough - 3 > 0


def test_unequal_runs_are_cut_to_the_same_steps_and_say_so():
    result = compare([[1.0] * 5], [[1.0] * 5 + [2.0] * 10])
    assert result.delta_percent == 0
    assert "5 and 15 steps" in result.notes[0]


def test_arrays_series_and_generators_are_runs():
    old, new = np.ones((2, 5)), (pd.Series([2.0] * 5, index=range(10, 15)) for _ in range(2))
    assert repr(compare(old, new)) == "<Comparison slower: +100.0 % (+99.38 to +100.6 %, 2 pairs)>"


def test_two_pairs_far_apart_do_not_overflow():
    assert math.isfinite(compare(flat(1, 1), flat(0.01, 100), max_pairs=1000).high_percent)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ([1.0, 1.1], [1.0, 1.1], {}, "one sequence of step seconds for each run"),
        (["12"], ["12"], {}, "one sequence of step seconds for each run"),
        ([], [], {}, "empty"),
        ([[]], [[1]], {}, "no steps"),
        ([[1], [1]], [[1]], {}, "as many of each"),
        ([[1]], [[math.nan]], {}, "NaN"),
        ([[0]], [[1]], {}, "median step time is 0"),
        (flat(1, 1, 1), flat(1, 1, 1), {"max_pairs": 2}, "max_pairs is 2"),
        ([[1]], [[1]], {"statistic": "mode"}, "Choose from median"),
        ([[1]], [[1]], {"margin_percent": 0}, "above 0"),
    ],
)
def test_bad_input_is_refused(old, new, options, message):
    with pytest.raises(InputError, match=message):
        compare(old, new, **options)


def experiment(rng, old_seconds, new_seconds, run_noise):
    """Run pairs until there is a verdict, as a cell with the default cap does."""
    old, new = [], []
    for _ in range(6):
        old.append(noisy_steps(rng, old_seconds, run_noise))
        new.append(noisy_steps(rng, new_seconds, run_noise))
        if len(old) > 1 and (result := compare(old, new, max_pairs=6)).verdict != "undecided":
            break
    return result


@pytest.mark.parametrize(("seconds", "run_noise"), [(3.0, 0.01), (0.9, 0.0002)])
def test_equal_arms_raise_at_most_one_false_alarm_in_twenty(seconds, run_noise):
    rng, count = random.Random(7), 500
    alarms = sum(experiment(rng, seconds, seconds, run_noise).verdict in ("slower", "faster") for _ in range(count))
    assert alarms / count <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / count)


def test_the_published_regression_is_found_in_few_pairs():
    rng = random.Random(7)
    results = [experiment(rng, 3.0835, 3.2205, 0.003) for _ in range(500)]
    assert np.mean([result.verdict == "slower" for result in results]) >= 0.95
    assert np.mean([result.pairs for result in results]) <= 4


def test_the_published_table_takes_at_most_half_of_ten_pairs_a_row():
    rng = random.Random(7)
    assert np.mean([experiment(rng, off, on, 0.003).pairs for *_, off, on in PUBLISHED for _ in range(100)]) <= 5


@pytest.mark.parametrize(("stalls", "verdict"), [((0, 1, 0), "faster"), ((1, 9, 3), "undecided")])
def test_a_gain_that_uneven_stalls_undo_is_not_faster(stalls, verdict):
    candidate = [[0.97] * (40 - count) + [2.0] * count for count in stalls]
    assert compare([[1.0] * 40] * 3, candidate).verdict == verdict
