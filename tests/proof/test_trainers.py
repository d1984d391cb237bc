"""Which processes count as a rank's trainer, and whether they formed one world, on made-up reports."""

import pytest

from rcclab.launch import CellLaunch, Launch, Program, Site
from rcclab.probe.report import MappedLibrary, ProcessReport, RankReport, World
from rcclab.proof import network
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.proof.trainers import find_trainers
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.results.plan import Arm, Cell, Plan

LIBRARY = (MappedLibrary(path="/librccl.so.1", sha256="aa"),)


def report(qps="own", role=None, program="train", **keys):
    usual = {"name": "probed", "steps": 20 if role else 0, "libraries": LIBRARY, "pid": 2, "parent": 1}
    return ProcessReport(role=role, program=program, env={"QPS": qps}, **usual | keys)


def trainers_of(*ranks):
    return find_trainers([RankReport(processes=tuple(processes)) for processes in ranks], 20)


def values(*ranks):
    return [trainer.env.get("QPS") for trainer in trainers_of(*ranks)]


def test_a_silent_rank_is_matched_by_its_program_and_neither_a_launcher_nor_a_trial_is():
    others = [report("other", program="monitor"), report("other", pid=1, parent=0), report("other", born=-2, ended=-1)]
    assert values([report(role="printer")], [*others, report("silent")], others[:1]) == [("own",), ("silent",), None]


def test_in_a_world_only_its_members_are_peers():
    printer, member = report(role="printer", world=World("jax", 0, 2)), World("jax", 1, 2)
    assert values([printer], [report("worker"), report("peer", program="serve", world=member)]) == [("own",), ("peer",)]


def test_a_fault_of_a_silent_worker_is_the_trainers():
    [trainer] = trainers_of([report(role="printer"), report("lost", pid=3, libraries=())])
    assert (trainer.env, trainer.trainer_without_library) == ({"QPS": ("own", "lost")}, True)


def test_an_optimizer_comes_before_a_driver_that_prints_for_it():
    assert values([report("other", "printer", "driver"), report(role="optimizer")]) == [("own",)]


def test_two_programs_that_step_prove_only_what_they_share():
    [trainer] = trainers_of([report(role="printer"), report(role="printer", program="monitor", libraries=())])
    assert (trainer.env, trainer.libraries_known) == ({"QPS": ("own",)}, False)


def test_a_process_that_was_found_from_outside_is_described_by_its_probe_if_it_has_one():
    outside = report("at the start", "printer", name="")
    found = trainers_of([outside], [outside, report("now")])
    assert [(one.env["QPS"], one.only_at_start) for one in found] == [(("at the start",), True), (("now",), False)]


def peers(*worlds, gpu_ranks=None, aliases=(), **keys):
    """Each of `worlds` lists those of one node's processes."""
    cell, program = Cell(index=0, name="c", nodes=2), Program(argv=(), aliases=dict.fromkeys(aliases, ""))
    found = trainers_of(*([report(role="optimizer", world=world, **keys) for world in node] for node in worlds))
    run = RunObservations(
        plan=Plan(name="p", arms=(Arm(name="A"),), cells=(cell,)),
        launch=Launch(site=Site(cache="/"), arms=(), cells=(CellLaunch(programs=(program,), gpu_ranks=gpu_ranks),)),
        cell=cell,
        arm=0,
        builds=(None,),
        ranks=tuple(
            RankObservation(rank=at, name="n", facts=LibraryFacts(), trainer=one) for at, one in enumerate(found)
        ),
    )
    return next(one for one in network.findings(run) if one.name == "peers")


def torch(size, *ranks):
    return [World("torch", rank, size) for rank in ranks]


@pytest.mark.parametrize(
    ("worlds", "keys", "outcome"),
    [
        ((torch(4, 0, 1), torch(4, 2, 3)), {"gpu_ranks": 4}, "proved"),
        ((torch(2, 0), torch(2, 1)), {"gpu_ranks": 4}, "failed"),
        ((torch(2, 0, 1), torch(2, 0, 1)), {}, "failed"),
        (([None], [None]), {}, "failed"),
        (([None], [None]), {"may_join_otherwise": True}, "unchecked"),
        (([World("jax", 0, 2)], [World("jax", 1, 2)]), {"gpu_ranks": 16}, "proved"),
        ((torch(2, 0), []), {}, "unchecked"),
    ],
    ids=["one-world", "idle-gpus", "a-world-on-each-node", "no-world", "horovod", "jax", "unseen"],
)
def test_the_world_must_be_the_whole_cell(worlds, keys, outcome):
    found = peers(*worlds, **keys)
    assert (found.outcome, found.cause == "ranks-alone") == (outcome, outcome == "failed")


def test_the_advice_fits_the_kind():
    assert "kind: torchrun" in peers([None], [None]).advice
    assert "init_process_group" in peers([None], [None], aliases=["PET_NNODES"]).advice
    assert "jax.distributed.initialize" in peers(*[[World("jax", 0, 1)]] * 2).advice
