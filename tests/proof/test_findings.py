"""The proofs that need hardware to go wrong for real: transports, GPU counts and RCCL's banner."""

import pytest

from rcclab.launch import CellLaunch, Launch, Program, Site
from rcclab.proof import prove
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.protocol import Probe
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.records import Build, Library


def outcomes(facts, *, build=None, probes=None, gpu_ranks=None, program=None, images=(None, None)):
    cell = Cell(index=0, name="c", nodes=2)
    spec = CellLaunch(programs=(program or Program(argv=()),), gpu_ranks=gpu_ranks)
    run = RunObservations(
        plan=Plan(name="p", arms=(Arm(name="A"),), cells=(cell,)),
        launch=Launch(site=Site(cache="/", gpus=8, rdma=True), arms=(), cells=(spec,)),
        cell=cell,
        arm=0,
        builds=(build,),
        ranks=tuple(
            RankObservation(
                rank=rank, name=f"rank {rank}", facts=LibraryFacts(**own), probe=probe, image_id=images[rank]
            )
            for rank, (own, probe) in enumerate(zip(facts, probes or [Probe()] * 2, strict=True))
        ),
    )
    return {finding.name: (finding.outcome, finding.cause, finding.rank) for finding in prove(run)}


def test_one_rank_on_sockets_is_a_fallback_and_silence_is_no_proof():
    rdma = {"transport": "rdma-gpudirect"}
    assert outcomes([rdma, {"transport": "socket"}])["transport"] == ("failed", "socket-fallback", 1)
    assert outcomes([rdma, {}])["transport"][0] == "unchecked"
    assert outcomes([rdma, rdma])["transport"][0] == "proved"


@pytest.mark.parametrize(("varied", "outcome"), [((), "failed"), (("NCCL_IB_DISABLE",), "proved")])
def test_sockets_are_fine_only_as_the_thing_that_is_compared(varied, outcome):
    program = Program(argv=(), env={"NCCL_IB_DISABLE": "1"}, varied=varied)
    assert outcomes([{"transport": "socket"}] * 2, program=program)["transport"][0] == outcome


@pytest.mark.parametrize(
    ("facts", "outcome"),
    [
        ({"nranks": 16}, "proved"),
        ({"nranks": 8}, "failed"),
        ({"jax_processes": 2, "jax_devices": 16, "nranks": 8}, "proved"),
        ({"jax_processes": 2, "jax_devices": 2}, "failed"),
        ({"jax_processes": 1, "jax_devices": 8}, "failed"),
        ({}, "unchecked"),
    ],
)
def test_the_world_must_be_nodes_times_gpus(facts, outcome):
    assert outcomes([facts] * 2, gpu_ranks=16)["peers"][0] == outcome


@pytest.mark.parametrize(
    ("facts", "outcome"),
    [({"nranks": 8}, "failed"), ({"nranks": 8, "transport": "rdma"}, "unchecked"), ({"nranks": 16}, "proved")],
)
def test_a_plain_command_whose_communicators_stay_on_one_node_trained_alone(facts, outcome):
    assert outcomes([facts] * 2)["peers"][0] == outcome


@pytest.mark.parametrize(("second", "outcome"), [("96a25b5", "proved"), ("1111111", "failed"), (None, "unchecked")])
def test_every_banner_must_name_the_commit(second, outcome):
    build = Build(key="k", commit="96a25b5" + "0" * 33)
    assert outcomes([{"banner_commit": "96a25b5"}, {"banner_commit": second}], build=build)["banner"][0] == outcome


def test_a_rank_that_was_not_seen_is_never_proved_and_one_without_the_library_fails():
    build = Build(key="k", image="i", sha256s=("aa",))
    mapped = Probe(training=True, libraries=(Library(path="/librccl.so.1", sha256="aa"),))
    assert outcomes([{}] * 2, build=build, probes=[mapped, Probe()])["library"][0] == "unchecked"
    assert outcomes([{}] * 2, build=build, probes=[mapped, Probe(training=True)])["library"][0] == "failed"


def test_a_tag_that_differs_between_nodes_is_the_wrong_library():
    assert outcomes([{}] * 2, images=("sha256:aa", "sha256:bb"))["image"] == ("failed", "wrong-library", 1)


def of_arms(arms, programs, arm, probes):
    """The findings of one arm's run on one node, after a run of each other arm."""
    cell = Cell(index=0, name="c", nodes=1)
    seen = {
        index: (RankObservation(rank=0, name="rank 0", facts=LibraryFacts(), probe=one),)
        for index, one in enumerate(probes)
    }
    run = RunObservations(
        plan=Plan(name="p", arms=arms, cells=(cell,)),
        launch=Launch(site=Site(cache="/"), arms=(), cells=(CellLaunch(programs=programs),)),
        cell=cell,
        arm=arm,
        builds=(None,) * len(arms),
        ranks=seen.pop(arm),
        others=seen,
    )
    return [(finding.name, finding.outcome) for finding in prove(run) if finding.name != "library"]


@pytest.mark.parametrize(
    ("third", "expected"),
    [(None, [[], ["proved"], ["unchecked"]]), ("bb", [[], ["proved", "failed"], ["proved", "failed"]])],
)
def test_a_third_arm_touches_anothers_proof_only_by_failing_it(third, expected):
    arms = tuple(Arm(name=name, settings={"library": f"/{name}.so"}) for name in "ABC")
    probes = [Probe(libraries=(Library(path="/l", sha256=one),) if one else ()) for one in ("aa", "bb", third)]
    found = [of_arms(arms, (Program(argv=()),) * 3, arm, probes) for arm in range(3)]
    assert [[outcome for _, outcome in findings] for findings in found] == expected


@pytest.mark.parametrize(
    ("arm", "seen", "outcome"), [(0, "--a --b", "failed"), (0, "--a --c", "proved"), (1, "--a --b --c", "proved")]
)
def test_a_launcher_may_not_add_the_very_flag_that_is_compared(arm, seen, outcome):
    programs = tuple(Program(argv=(), env={"XLA_FLAGS": own}, varied=("XLA_FLAGS",)) for own in ("--a", "--a --b"))
    probes = [Probe(env={"XLA_FLAGS": (seen,)})] * 2
    assert of_arms((Arm(name="A"), Arm(name="B")), programs, arm, probes) == [("setting XLA_FLAGS", outcome)]
