"""The proofs that need hardware to go wrong for real: transports, GPU counts and RCCL's banner."""

import pytest

from rcclab.launch import CellLaunch, Launch, Program, Site
from rcclab.proof import prove
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.proof.trainers import Trainer
from rcclab_analysis.logs.facts import Communicator, LibraryFacts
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
                rank=rank, name=f"rank {rank}", facts=LibraryFacts(**own), trainer=probe, image_id=images[rank]
            )
            for rank, (own, probe) in enumerate(zip(facts, probes or [Trainer()] * 2, strict=True))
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
    mapped = Trainer(libraries_known=True, libraries=(Library(path="/librccl.so.1", sha256="aa"),))
    assert outcomes([{}] * 2, build=build, probes=[mapped, Trainer()])["library"][0] == "unchecked"
    assert outcomes([{}] * 2, build=build, probes=[mapped, Trainer(libraries_known=True)])["library"][0] == "failed"


def test_a_tag_that_differs_between_nodes_is_the_wrong_library():
    assert outcomes([{}] * 2, images=("sha256:aa", "sha256:bb"))["image"] == ("failed", "wrong-library", 1)


def of_arms(arms, programs, arm, probes, facts=None):
    """The findings of one arm's run on one node, after a run of each other arm."""
    cell = Cell(index=0, name="c", nodes=1)
    seen = {
        index: (RankObservation(rank=0, name="rank 0", facts=facts or LibraryFacts(), trainer=one),)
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
    ("arm", "seen", "outcome"), [(0, "--a --b", "failed"), (0, "--a --c", "proved"), (1, "--a --b --c", "proved")]
)
def test_a_launcher_may_not_add_the_very_flag_that_is_compared(arm, seen, outcome):
    programs = tuple(Program(argv=(), env={"XLA_FLAGS": own}, varied=("XLA_FLAGS",)) for own in ("--a", "--a --b"))
    probes = [Trainer(env={"XLA_FLAGS": (seen,)})] * 2
    assert of_arms((Arm(name="A"), Arm(name="B")), programs, arm, probes) == [("setting XLA_FLAGS", outcome)]


def setting(values, arm, seen, *, theirs="/other", first=None, **facts):
    """The outcome for a variable X. Each of `values` is an arm's env and its appended text."""
    programs = tuple(Program(argv=(), varied=("X",), **keys) for keys in values)
    probe = Trainer(env={"X": (seen,)}, variables={"NODE_RANK": "3"}, started_with={"X": first} if first else {})
    probes = [probe if index == arm else Trainer(env={"X": (theirs,)}) for index in range(2)]
    [(_, outcome)] = of_arms((Arm(name="A"), Arm(name="B")), programs, arm, probes, LibraryFacts(**facts))
    return outcome


@pytest.mark.parametrize(
    ("tails", "seen", "outcome"),
    [
        (("/a", "/b"), "/image:/a", "proved"),
        (("/a", "/b"), "/b:/a", "proved"),
        (("/a", "/b"), "/image:/ab", "failed"),
        (("/a", "/b"), None, "failed"),
        (("/a", "/a:/b"), "/b:/a", "failed"),
        ((None, "/b"), "/image", "proved"),
        ((None, "/b"), "/image:/b", "failed"),
    ],
)
def test_an_appended_value_is_proved_like_any_other(tails, seen, outcome):
    assert setting([{"append": {"X": tail} if tail else {}} for tail in tails], 0, seen) == outcome


@pytest.mark.parametrize(
    ("seen", "said", "outcome"), [("1", "2", "failed"), ("1", "1", "proved"), (None, "1", "proved")]
)
def test_the_trainers_word_on_a_variable_beats_the_probe(seen, said, outcome):
    assert setting([{"env": {"X": "1"}}, {"env": {"X": "8"}}], 0, seen, overrides={"X": said}) == outcome


@pytest.mark.parametrize(("seen", "outcome"), [("/launcher:/base", "proved"), ("/base:/b", "failed")])
def test_a_variable_that_one_arm_appends_to_is_a_list_in_the_other(seen, outcome):
    assert setting([{"env": {"X": value}} for value in ("/base", "/base:/b")], 0, seen) == outcome


@pytest.mark.parametrize(("theirs", "outcome"), [("/a:/b", "failed"), ("/b:/a", "proved")])
def test_lists_that_hold_both_arms_parts_must_differ(theirs, outcome):
    assert setting([{"append": {"X": tail}} for tail in ("/a", "/b")], 0, "/a:/b", theirs=theirs) == outcome


@pytest.mark.parametrize(
    ("first", "read", "outcome"),
    [("1", "1", "proved"), ("1", "2", "failed"), ("1", None, "failed"), ("8", "1", "failed")],
)
def test_a_change_after_the_library_has_read_the_variable_does_no_harm(first, read, outcome):
    values = [{"env": {"X": "1"}}, {"env": {"X": "8"}}]
    assert setting(values, 0, "2", first=first, settings={"X": read} if read else {}) == outcome


@pytest.mark.parametrize(
    ("own", "seen", "outcome"),
    [
        (".90", "0.9", "proved"),
        (".90", "0.96", "failed"),
        ("--a=1", "--a=1 --c", "proved"),
        ("--a=1", "--a=1 --a=2", "failed"),
    ],
)
def test_a_trainer_may_respell_a_number_or_add_a_flag(own, seen, outcome):
    assert setting([{"env": {"X": own}}, {"env": {"X": "--b"}}], 0, seen) == outcome


@pytest.mark.parametrize(("training", "outcome"), [(True, "proved"), (False, "unchecked")])
def test_the_librarys_line_alone_proves_nothing_of_a_trainer_that_was_not_seen(training, outcome):
    program = Program(argv=(), env={"X": "1"}, varied=("X",))
    found = outcomes([{"settings": {"X": "1"}}] * 2, program=program, probes=[Trainer(libraries_known=training)] * 2)
    assert found["setting X"][0] == outcome


@pytest.mark.parametrize(("seen", "outcome"), [("a3", "proved"), ("a$NODE_RANK", "failed")])
def test_an_expanded_value_is_proved_as_its_rank_got_it(seen, outcome):
    values = [{"env": {"X": text}, "expanded": (text,)} for text in ("a$NODE_RANK", "b$NODE_RANK")]
    assert setting(values, 0, seen) == outcome


@pytest.mark.parametrize(
    ("shapes", "outcome"),
    [
        ([(8, 1), (2, 2)], "proved"),
        ([(4, 1), (4, 2)], "unchecked"),
        ([(2, 1), (2, 2)], "unchecked"),
        ([(8, 1), (4, 1)], "failed"),
        ([(2, 2)], "failed"),
        ([(7, 1), (14, 2)], "failed"),
    ],
)
def test_a_mesh_has_small_communicators_and_is_one_world(shapes, outcome):
    facts = {"nranks": max(shapes)[0], "communicators": tuple(Communicator(*shape) for shape in shapes)}
    found = outcomes([facts] * 2, gpu_ranks=16)["peers"]
    assert (found[0], found[1] == "ranks-alone") == (outcome, outcome == "failed")


OWN, COPY = Library(path="/librccl.so.1.0", sha256="aa"), Library(path="/torch/librccl.so", sha256="bb")


@pytest.mark.parametrize(
    ("mapped", "logged", "built", "outcome"),
    [
        ([OWN], OWN, True, "proved"),
        ([OWN], COPY, True, "failed"),
        ([OWN], None, True, "failed"),
        ([OWN, COPY], OWN, True, "proved"),
        ([COPY], OWN, True, "failed"),
        ([OWN], COPY, False, "unchecked"),
    ],
    ids=["link", "copy-works", "unreadable", "copy-idles", "preflights-banner", "stock"],
)
def test_the_file_that_the_banner_names_must_be_the_proved_one(mapped, logged, built, outcome):
    build = Build(key="k", library=OWN.path, sha256s=("aa",)) if built else None
    probe = Trainer(libraries_known=True, libraries=tuple(mapped), logged={"/said": logged} if logged else {})
    assert outcomes([{"library_path": "/said"}] * 2, build=build, probes=[probe] * 2)["library"][0] == outcome
