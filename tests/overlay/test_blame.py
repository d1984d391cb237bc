"""Whether a failed build is blamed on its source or on the site, from the error to the stored record."""

import pytest

from rcclab.launch import ArmLaunch, Launch, Recipe, Site
from rcclab.overlay.blame import source_is_at_fault
from rcclab.overlay.builds import build_missing
from rcclab_analysis.results.build_failures import BuildFailure, read_build_failure, write_build_failure
from rcclab_analysis.results.files import write_whole
from rcclab_analysis.results.jobs import Submission, record_submission
from rcclab_analysis.results.layout import Folder
from support.libraries import compile_library, dependency
from support.needs import need
from support.standin import Repository
from support.sweeps import make_sweep

PLAN = make_sweep().plan
PREEMPTED = "*** JOB 5 ON n1 CANCELLED AT 01:20 DUE TO PREEMPTION ***"


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "results")


@pytest.fixture
def failure_of(folder, cache):
    """Run the build job for a candidate with this recipe, and return what it recorded."""

    def run(recipe):
        folder.path.mkdir()
        arms = (ArmLaunch(name="stock"), ArmLaunch(name="candidate", recipe=recipe))
        assert not build_missing(folder, Launch(site=Site(cache=str(cache)), arms=arms, cells=()))
        return read_build_failure(folder, PLAN)

    return run


def log_build_job(folder, text):
    write_whole(folder.slurm / "5_0_log.out", text.encode())
    record_submission(folder, Submission(build="5"))


def test_an_option_that_cmake_never_used_is_the_sources_fault(failure_of, tmp_path):
    need("cmake", "make", "cc")
    failure = failure_of(Recipe(repo=str(Repository(tmp_path / "repo").path), commit="develop", cmake=("-DTYPO=1",)))
    assert (failure.arm, failure.of_the_source) == (1, True)
    assert "cmake never used TYPO" in failure.message


def test_a_failed_swap_is_the_sources_fault(failure_of, small_base, tmp_path):
    library = compile_library(tmp_path / "librccl.so.1", needs=[dependency(tmp_path / "elsewhere", "libabsent.so.1")])
    failure = failure_of(Recipe(base_image=small_base.tag, library=str(library)))
    assert failure.of_the_source
    assert "libabsent.so.1" in failure.message


def test_a_repository_that_cannot_be_read_is_the_sites_fault(failure_of, tmp_path):
    assert not failure_of(Recipe(repo=str(tmp_path / "absent"), commit="develop")).of_the_source


@pytest.mark.parametrize(
    ("exit_code", "tail", "of_the_source"),
    [
        (2, "init.cc:3:1: error: expected ';'\nmake: *** [Makefile:136: all] Error 2", True),
        (2, "NOTE: see above\nld.lld: error: undefined symbol: go", True),
        (-15, "", False),
        (125, "", False),
        (137, "", False),
        (1, "ar: librccl.a: No space left on device", False),
        (2, "clang++: error: unable to execute command: Killed", False),
        (2, "make[2]: *** [CMakeFiles/rccl.dir/build.make:76: init.o] Terminated", False),
        (1, "E: Unable to locate package cmake", False),
        (1, "ERROR: No matching distribution found for loguru", False),
    ],
)
def test_a_failed_command_is_judged_by_its_exit_code_and_the_tools_words(exit_code, tail, of_the_source):
    assert source_is_at_fault(exit_code, tail) is of_the_source


@pytest.mark.parametrize(("job_said", "of_the_source"), [("", True), (PREEMPTED, False)])
def test_a_build_that_slurm_ended_is_the_sites_fault(folder, job_said, of_the_source):
    write_build_failure(folder, BuildFailure(1, "it failed", of_the_source=True))
    log_build_job(folder, job_said)
    assert read_build_failure(folder, PLAN) == BuildFailure(1, "it failed", of_the_source)


def test_a_failure_that_a_requeued_job_made_good_is_none(folder):
    write_build_failure(folder, BuildFailure(1, "it failed", of_the_source=False))
    write_whole(folder.build(1), b"{}")
    assert read_build_failure(folder, PLAN) is None


@pytest.mark.parametrize(
    ("said", "job_said", "of_the_source"),
    [
        ("the build failed with exit code 2. The end:\nerror: expected ;", "", True),
        ("the library uses gdakiInit, which nothing that it links provides.", "", True),
        ("cmake never used TYPO, so the library is the same without it.", "", True),
        ("the swap was undone, since it leaves needs in base newly unresolved:", "", True),
        ("the build failed with exit code 2.", PREEMPTED, False),
        ("the build failed with exit code -15.", "", False),
        ("the build failed with exit code 1. The end:\nNo space left on device", "", False),
        ("`docker version` failed: no daemon", "", False),
    ],
)
def test_the_plain_text_of_format_1_still_reads(folder, said, job_said, of_the_source):
    write_whole(folder.build_failure(1), said.encode())
    log_build_job(folder, job_said)
    assert read_build_failure(folder, PLAN) == BuildFailure(1, said, of_the_source)
