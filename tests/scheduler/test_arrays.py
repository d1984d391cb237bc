import pytest

from rcclab.launch import CellLaunch, Launch, Site, SlurmOptions
from rcclab.scheduler.arrays import check_folder_name, directives, plan_arrays
from rcclab.scheduler.ending import controller_was_silent, first_dead_task
from rcclab.scheduler.sbatch import submission_environment
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.jobs import cause_in_messages
from rcclab_analysis.results.plan import Cell


def arrays(nodes, max_parallel, max_size=1001):
    cells = [Cell(index=index, name=str(index), nodes=count) for index, count in enumerate(nodes)]
    launch = Launch(
        site=Site(cache="/"), arms=(), cells=(CellLaunch(programs=()),) * len(cells), max_parallel=max_parallel
    )
    return [(array.cells, array.lane, array.throttle) for array in plan_arrays(launch, cells, max_size)]


def test_one_array_a_shape_in_one_lane_by_default():
    assert arrays([1, 2, 1, 4], 1) == [((0, 2), 0, 1), ((1,), 0, 1), ((3,), 0, 1)]


def test_max_parallel_is_shared_out_and_never_passed():
    assert arrays([1, 2, 4], 2) == [((0,), 0, 1), ((1,), 1, 1), ((2,), 0, 1)]
    assert arrays([1, 2, 2, 2], 4) == [((0,), 0, 1), ((1, 2, 3), 1, 3)]


def test_a_site_without_arrays_gets_plain_jobs():
    assert arrays([1, 1], 1, max_size=0) == [((0,), 0, 1), ((1,), 0, 1)]


def test_unset_options_are_left_out():
    asked = directives("x", 2, SlurmOptions(seconds=93784, exclusive=False, qos="high"), "/")
    assert (asked["time"], asked["qos"]) == ("26:03:04", "high")
    assert not {"exclusive", "gpus-per-node", "partition"} & set(asked)


def test_an_enclosing_jobs_variables_do_not_reach_ours():
    kept = {"SLURM_CONF": "c", "SBATCH_ACCOUNT": "site", "HF_TOKEN": "t"}
    dropped = ("SLURM_JOB_ID", "SLURM_NTASKS", "SBATCH_TIMELIMIT", "SBATCH_PARTITION", "CUDA_VISIBLE_DEVICES")
    assert submission_environment(kept | dict.fromkeys(dropped, "1"), {"time": "1", "partition": "p"}) == kept


def test_a_folder_name_that_submitit_would_rewrite_is_refused(tmp_path):
    with pytest.raises(InputError, match="%j"):
        check_folder_name(tmp_path / "run-%j")


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("", "cancelled"),
        (" DUE TO TIME LIMIT", "time-limit"),
        (" DUE TO PREEMPTION", "preempted"),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "node-failure"),
    ],
)
def test_slurms_notice_gives_the_cause(tail, cause):
    assert cause_in_messages(f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00{tail} ***") == cause


def test_a_launch_that_times_out_is_not_waited_out_as_a_silent_controller():
    timed_out = "Socket timed out on send/recv operation"
    assert controller_was_silent(f"srun: error: Unable to confirm allocation for job 7: {timed_out}")
    assert not controller_was_silent(f"srun: error: Task launch for StepId=7.1 failed on node n1: {timed_out}")


@pytest.mark.parametrize(("first", "task"), [("n2: task 1: Killed", 1), ("n[1-2]: tasks 0-1: Killed", None)])
def test_srun_names_the_task_that_died_first(first, task):
    assert first_dead_task([f"srun: error: {first}", "srun: error: n3: task 2: Killed"]) == task


def test_a_step_that_the_driver_killed_is_no_cancelled_job():
    assert cause_in_messages("slurmstepd: error: *** STEP 7.1 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***") is None
