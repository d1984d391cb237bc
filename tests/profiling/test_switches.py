"""What a profiled run starts, for each kind of workload."""

import pytest

from rcclab.launch import Program
from rcclab.profiling.switches import profile_of, profiled


def profiled_program(framework, argv, **fields):
    profile = profile_of(argv, framework, steps=50, warmup=None, nodes=2, gpus=2)
    return profiled(Program(argv=argv, profile=profile, **fields))


@pytest.mark.parametrize(
    ("steps", "warmup", "window"),
    [(50, None, (10, 4)), (None, None, (10, 4)), (50, 0, (3, 4)), (10, 8, (6, 4)), (4, 1, (2, 2)), (2, 0, None)],
)
def test_the_traced_steps_follow_the_warm_up_and_fit_the_run(steps, warmup, window):
    profile = profile_of(["train"], None, steps=steps, warmup=warmup, nodes=1, gpus=0)
    assert (profile and (profile.skip, profile.steps)) == window


def test_maxtext_traces_every_host_and_is_given_no_key_twice():
    program = profiled_program(
        "maxtext",
        ("train", "profiler=", "steps=50"),
        env={"M_PROFILER": "", "M_MONITOR_GOODPUT": "false"},
        aliases={"M_BASE_OUTPUT_DIRECTORY": "RCCLAB_SCRATCH"},
    )
    assert " ".join(program.argv) == (
        "train steps=50 profiler=xplane skip_first_n_steps_for_profiler=9 profiler_steps=5 "
        "upload_all_profiler_results=true base_output_directory=$RCCLAB_SCRATCH"
    )
    assert (program.env, program.aliases) == ({"M_MONITOR_GOODPUT": "false"}, {})
    assert (program.expanded, program.profile.hook) == (("base_output_directory=$RCCLAB_SCRATCH",), False)


def test_megatron_traces_every_rank_into_the_scratch_folder():
    program = profiled_program("megatron", ("train", "profile=false"), env={"PRIMUS_WORKSPACE": "elsewhere"})
    assert " ".join(program.argv) == (
        "train profile=true use_pytorch_profiler=true profile_step_start=10 profile_step_end=14 "
        "profile_ranks=[0,1,2,3] torch_profiler_with_stack=false"
    )
    assert program.env["PRIMUS_WORKSPACE"] == "$RCCLAB_SCRATCH" == program.expanded[0]


def test_torchtitan_ends_its_period_with_the_traced_steps():
    assert " ".join(profiled_program("torchtitan", ("train",)).argv) == (
        "train profiling.enable_profiling=true profiling.profile_freq=14 profiling.profiler_warmup=1 "
        "profiling.profiler_active=4 profiling.save_traces_folder=$RCCLAB_SCRATCH/traces"
    )


@pytest.mark.parametrize("framework", [None, "megatron_bridge"])
def test_any_other_command_runs_as_it_is_with_the_hook(framework):
    program = profiled_program(framework, ("train", "profiler=mine"))
    assert (program.argv, program.profile.hook) == (("train", "profiler=mine"), True)
