"""Faults planted at random in simulated sweeps, through the real proofs, schedule, report and nightly summary.

None may give a silent night, an unearned proof or a clean verdict, and a sweep with no fault may not be failed.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace

from rcclab.launch import ArmLaunch, CellLaunch, Launch, Program, Site
from rcclab.nightly.points import night_points
from rcclab.nightly.summary import is_quiet
from rcclab.probe.report import SettingNames
from rcclab.proof import prove
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.proof.reading import unread_settings
from rcclab.proof.trainers import Trainer
from rcclab_analysis.history.records import Night
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.plan import Arm, Gate, Noise
from rcclab_analysis.results.reading import Recorded
from rcclab_analysis.results.records import Build, Library
from rcclab_analysis.verdict import gate, race
from support.simulation import CELL, World, drive, make_plan

NO_EVIDENCE = ("unseen trainer", "unread setting")
FAULTS = (
    *("crash", "hang", "late crash", "slow", "wrong library", "lost setting", "diverging loss"),
    *(*NO_EVIDENCE, "unknown setting"),
)
QPS = "NCCL_IB_QPS_PER_CONNECTION"
SITE_FAULTS = ("gpu-busy", "hardware-fault", "disk-full")
SWEEPS = 30


@dataclass
class FaultyWorld(World):
    """The fault hits one arm, from its `first` run on, for `times` runs."""

    fault: str | None = None
    arm: int = 1
    first: int = 0
    times: float = 1

    def prepare(self, plan):
        self.plan, self.made, self.hit = plan, 0, []
        self.builds = tuple(Build(key="", library="/l", sha256s=(f"{arm}" * 64,)) for arm in range(len(plan.arms)))
        programs = tuple(Program(argv=(), env={QPS: arm.name}, varied=(QPS,)) for arm in plan.arms)
        arms = tuple(ArmLaunch(name=arm.name) for arm in plan.arms)
        self.launch = Launch(site=Site(cache="/"), arms=arms, cells=(CellLaunch(programs=programs),))

    def finish(self, run):
        arm = int(run.arm.removeprefix("arm"))
        fault = self.fault if arm == self.arm and 0 <= self.made - self.first < self.times else None
        self.made += arm == self.arm
        self.hit += [run.number] * bool(fault)
        if fault in SITE_FAULTS:
            return replace(self._trained(run, "slow"), status="failed", cause=fault)
        if fault in ("crash", "hang"):
            return replace(run, status="failed", cause="gpu-fault" if fault == "crash" else "step-stall")
        run = self._proved(self._trained(run, fault), arm, fault)
        return replace(run, late_cause="gpu-fault") if fault == "late crash" and run.status == "ok" else run

    def _trained(self, run, fault):
        (rank,) = run.ranks
        at = np.arange(len(rank.steps))
        losses = (
            (2 + 9 * 0.95**at) * self.rng.normal(1, 0.001, len(at)) * (1.03 if fault == "diverging loss" else 1) ** at
        )
        factor = 1.5 if fault == "slow" else 1
        steps = (
            replace(step, seconds=step.seconds * factor, loss=loss)
            for step, loss in zip(rank.steps, losses.tolist(), strict=True)
        )
        return replace(run, ranks=(replace(rank, steps=tuple(steps)),))

    def _proved(self, run, arm, fault):
        mapped = self.builds[arm - 1 if fault == "wrong library" else arm].sha256s[0]
        names = SettingNames(library=("NCCL_ALGO",) if fault == "unknown setting" else (QPS,))
        logged = {} if fault in ("lost setting", "unread setting", "unknown setting") else {QPS: run.arm}
        env = {QPS: (None if fault == "lost setting" else run.arm,)}
        probe = Trainer(
            libraries=(Library(path="/l", sha256=mapped),), libraries_known=True, env=env, setting_names=names
        )
        probe = Trainer() if fault == "unseen trainer" else probe
        seen = (RankObservation(rank=0, name="rank 0", facts=LibraryFacts(settings=logged), trainer=probe),)
        observed = RunObservations(
            plan=self.plan, launch=self.launch, cell=CELL, arm=arm, builds=self.builds, ranks=seen
        )
        findings, run = prove(observed), replace(run, unread=unread_settings(observed))
        run = replace(
            run, checks=tuple(one.check for one in findings), ranks=(replace(run.ranks[0], libraries=probe.libraries),)
        )
        failed = next((one for one in findings if one.outcome == "failed"), None)
        return replace(run, status="invalid", cause=failed.cause, detail=failed.detail) if failed else run


def simulate(rng, fault, **plan_fields):
    count, always = int(rng.integers(2, 5)), fault in ("slow", "unknown setting", *NO_EVIDENCE)
    history = {f"arm{arm}": Noise(0.001, 0.001, 13) for arm in range(count) if rng.random() < 0.5}
    plan = make_plan(
        count, replace(CELL, gate=Gate(history=history)), length=("full", "auto")[rng.integers(2)], **plan_fields
    )
    keys = (f"env.{QPS}",) if fault == "unknown setting" else (f"env.{QPS}", "library")
    plan = replace(plan, arms=tuple(Arm(name=arm.name, settings=dict.fromkeys(keys, arm.name)) for arm in plan.arms))
    effects = (0, *[-0.1 if plan.goal == "best" else 0] * (count - 1))
    world = FaultyWorld(rng, effects, 0.0007, fault=fault, arm=int(rng.integers(fault == "slow", count)))
    world.first, world.times = (0, np.inf) if always else (int(rng.integers(3)), (1, np.inf)[rng.integers(2)])
    world.prepare(plan)
    time_limit = rng.integers(1, 8) if fault and rng.random() < 0.3 else np.inf
    return world, Recorded(plan=plan, cells=(drive(plan, world, most_runs=time_limit),))


def night_of(world, recorded):
    points = tuple(night_points(build_report(recorded), world.launch))
    code = gate.exit_code(point.outcome for point in points)
    return Night(id="", started=datetime.now(UTC), sweep="", exit_code=code, points=points)


def hit_sweeps(fault, **plan_fields):
    rng = np.random.default_rng((*FAULTS, *SITE_FAULTS).index(fault))
    sweeps = [simulate(rng, fault, **plan_fields) for _ in range(SWEEPS)]
    hit = [(world, recorded) for world, recorded in sweeps if world.hit]
    assert len(hit) >= SWEEPS / 4
    return hit


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_gives_a_silent_night(fault):
    assert not any(is_quiet(night_of(*sweep)) for sweep in hit_sweeps(fault, gate_rows=3))


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_gives_a_clean_verdict_or_an_unearned_proof(fault):
    claims = {
        "wrong library": {"library"},
        "unseen trainer": {"library", f"setting {QPS}"},
        **{f"{kind} setting": {f"setting {QPS}"} for kind in ("lost", "unread", "unknown")},
    }
    for world, recorded in hit_sweeps(fault):
        arm = f"arm{world.arm}"
        for row in (row for row in build_report(recorded).rows if arm in (row.baseline, row.candidate)):
            counted = set(world.hit) & row.counted
            if counted or fault != "unseen trainer":
                proved = {check.name for check in row.checks if check.arm == arm and check.outcome == "proved"}
                assert not proved & claims.get(fault, set())
            if fault in ("wrong library", "lost setting", "unknown setting"):
                assert row.verdict == "invalid"
            elif fault in NO_EVIDENCE:
                assert (row.verdict, row.pairs <= 1) == ("invalid", True) or not counted
            elif fault == "diverging loss" and counted:
                assert row.loss not in ("identical", "close")
                assert row.verdict == "invalid" or row.pairs == 1
            elif fault == "slow":
                assert row.verdict == "slower" or row.pairs < 2
            elif fault in ("crash", "hang", "late crash"):
                assert any(
                    arm in note.text and ("gpu-fault" in note.text or "step-stall" in note.text) for note in row.notes
                )


@pytest.mark.parametrize("fault", ["crash", "hang", "wrong library", "lost setting", "late crash", "diverging loss"])
def test_no_faulty_arm_wins_a_race(fault):
    for world, recorded in hit_sweeps(fault, goal="best"):
        assert race.standing(recorded.plan, CELL, recorded.cells[0].runs).winner != f"arm{world.arm}"


@pytest.mark.parametrize("fault", NO_EVIDENCE)
def test_no_night_passes_without_evidence(fault):
    for world, recorded in hit_sweeps(fault, gate_rows=3):
        points = night_of(world, recorded).points
        assert all(
            one.outcome != "pass" for one in points if f"arm{world.arm}" in (one.baseline.arm, one.candidate.arm)
        )


@pytest.mark.parametrize("fault", SITE_FAULTS)
def test_a_fault_of_the_site_is_told_of_and_never_blamed_on_an_arm(fault):
    for world, recorded in hit_sweeps(fault, gate_rows=3):
        night = night_of(world, recorded)
        assert (is_quiet(night), night.exit_code == 1) == (False, False)
        for row in build_report(recorded).rows:
            assert not row.has("candidate-fails")
            assert not row.counted & set(world.hit)


@pytest.mark.parametrize("fault", ["gpu-busy", "hardware-fault"])
def test_the_best_arm_still_wins_once_the_site_is_mended(fault):
    for world, recorded in hit_sweeps(fault, goal="best"):
        plan, runs = recorded.plan, recorded.cells[0].runs
        for job in "bcd":
            runs = drive(plan, world, runs, job).runs
        world.fault = None
        standing = race.standing(plan, CELL, drive(plan, world, runs, "e").runs)
        assert standing.winner
        assert not any(one.dropout for one in standing.entrants)


def test_sweeps_with_no_fault_are_not_failed():
    rng = np.random.default_rng(100)
    assert all(is_quiet(night_of(*simulate(rng, None, gate_rows=3))) for _ in range(2 * SWEEPS))
    rows = [row for _ in range(2 * SWEEPS) for row in build_report(simulate(rng, None)[1]).rows]
    assert {(row.loss, row.verdict == "invalid") for row in rows} == {("close", False)}
    assert {check.outcome for row in rows for check in row.checks if check.name in ("library", f"setting {QPS}")} == {
        "proved"
    }
    assert np.mean([row.verdict == "same" for row in rows]) >= 0.95
