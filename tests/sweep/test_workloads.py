"""Each kind's argv and env."""

import pytest

MAXTEXT_8B = "examples/maxtext/configs/MI355X/llama3_8B-fp8-pretrain.yaml"
ON_GPUS = ("cluster: thor2", "image: i")


def test_success_markers_alone_measure_nothing(sweep):
    loaded = sweep(
        "workload: {command: [mori], success: [PASSED, test done!]}", "cells: [{}, {nodes: 2, workload: {steps: 5}}]"
    )
    assert [cell.measure for cell in loaded.plan.cells] == ["markers", "steps"]
    assert loaded.launch.cells[0].success_markers == ("PASSED", "test done!")


def test_maxtext(sweep):
    loaded = sweep(
        *ON_GPUS,
        "smoke: 3",
        "workload: {kind: maxtext, overrides: {model_name: llama3.1-405b, quantization: fp8}}",
        "cells: [{nodes: 4}, {nodes: 8}]",
    )
    four, eight = (cell.programs[0] for cell in loaded.launch.cells)
    assert four.argv[:4] == ("python3", "-m", "maxtext.trainers.pre_train.train", "src/maxtext/configs/base.yml")
    assert {"hardware=gpu", "dataset_type=synthetic", "per_device_batch_size=1", "steps=50"} <= set(four.argv)
    assert "per_device_batch_size=1" not in eight.argv
    assert set(four.smoke_argv) ^ set(four.argv) == {"steps=3", "steps=50"}
    assert four.env["XLA_FLAGS"].endswith(" --xla_gpu_autotune_level=0")
    assert (four.env["RCCL_WARP_SPEED_AUTO"], four.env["JAX_ENABLE_COMPILATION_CACHE"]) == ("0", "false")
    assert (four.workdir, four.aliases) == ("/workspace/maxtext", {"M_BASE_OUTPUT_DIRECTORY": "RCCLAB_SCRATCH"})
    assert (loaded.plan.cells[0].precision, loaded.launch.cells[0].gpu_ranks) == ("FP8", 32)


def test_maxtext_is_never_given_a_key_both_as_argument_and_as_variable(program):
    rank = program(
        "workload: {kind: maxtext, python: venv/bin/python, config: mine.yml,",
        "           overrides: {base_output_directory: out, enable_tensorboard: true}}",
    )
    arguments = {f"M_{word.partition('=')[0].upper()}" for word in rank.argv}
    assert not arguments & {*rank.env, *rank.aliases}
    assert (rank.argv[0], rank.env["M_MONITOR_GOODPUT"]) == ("venv/bin/python", "false")
    assert "M_DATASET_TYPE" not in arguments


def test_primus_maxtext_defaults_can_be_overridden(program):
    workload = f"workload: {{kind: primus, framework: maxtext, config: {MAXTEXT_8B.replace('8B', '405B')}}}"
    rank = program(*ON_GPUS, workload)
    assert " ".join(rank.argv).startswith("bash ./primus-cli direct --log_file /dev/null -- train pretrain --config ")
    assert (rank.argv[-1], rank.env["XLA_GPU_AUTOTUNE_LEVEL"]) == ("per_device_batch_size=1", "0")
    own = ["workload.overrides.per_device_batch_size=2", "env.XLA_GPU_AUTOTUNE_LEVEL=1"]
    rank = program(*ON_GPUS, workload, overrides=own)
    assert (rank.argv[-1], rank.env["XLA_GPU_AUTOTUNE_LEVEL"]) == ("per_device_batch_size=2", "1")


@pytest.mark.parametrize(
    ("model", "level"), [("qwen3_30B_A3B-fp8", "4"), ("mixtral_8x7B-bf16", "0"), ("qwen3_14B-fp8", "0")]
)
def test_only_an_fp8_mixture_keeps_autotuning(program, model, level):
    rank = program(*ON_GPUS, f"workload: {{kind: primus, framework: maxtext, config: {model}.yaml}}")
    assert rank.env["XLA_GPU_AUTOTUNE_LEVEL"] == level


@pytest.mark.parametrize(
    ("framework", "word"),
    [
        ("maxtext", "steps=7"),
        ("maxdiffusion", "max_train_steps=7"),
        ("megatron", "train_iters=7"),
        ("megatron_bridge", "train_iters=7"),
        ("torchtitan", "training.steps=7"),
    ],
)
def test_each_framework_has_its_own_name_for_the_step_count(program, framework, word):
    workload = f"workload: {{kind: primus, config: c.yaml, framework: {framework}, suite: pretrain, steps: 7}}"
    assert program("image: i", workload).argv[-1] == word


@pytest.mark.parametrize("off", ["null", "false"])
def test_overrides_go_on_as_typed_and_relabel_the_row(sweep, off):
    loaded = sweep(
        "image: i",
        "workload: {kind: primus, config: m-FP8.yaml, framework: megatron, suite: pretrain,",
        "           overrides: {fp8: " + off + ", a: {b: 1.0e-5}, c: [1, 2]}}",
    )
    assert loaded.launch.cells[0].programs[0].argv[-3:] == (f"fp8={off}", "a.b=1.0e-5", "c=[1,2]")
    assert loaded.plan.cells[0].precision == "BF16"


@pytest.mark.parametrize(
    "lines",
    [
        ["workload: {kind: primus, workdir: Primus, config: maxtext/sft.yaml}"],
        [
            "image: i",
            "container: {mounts: ['Primus:/workspace/Primus']}",
            "workload: {kind: primus, config: maxtext/sft.yaml}",
        ],
    ],
    ids=["host", "mounted"],
)
def test_framework_and_suite_come_from_the_config_not_its_folder(sweep, refusal, tmp_path, lines):
    (tmp_path / "Primus/maxtext").mkdir(parents=True)
    (tmp_path / "Primus/maxtext/sft.yaml").write_text(
        "env: {ARM: fixed}\nmodules: {post_trainer: {framework: megatron_bridge, overrides: {train_iters: 200}}}"
    )
    assert "the Primus config sets ARM too, and wins" in refusal(*lines)
    lines = [*lines, "arms: {A: , B: {env: {X: 1}}}"]
    loaded = sweep(*lines)
    assert "posttrain" in loaded.launch.cells[0].programs[0].argv
    assert loaded.plan.cells[0].steps == 200
    assert "the config says megatron_bridge, not maxtext" in refusal(*lines, overrides=["workload.framework=maxtext"])
    assert "No such file" in refusal(*lines, overrides=["workload.config=gone.yaml"])


def test_torchrun(program):
    rank = program("cluster: cx7", "workload: {kind: torchrun, command: [t.py, --lr, 1], args: [--tee=3]}")
    assert rank.argv == ("torchrun", "--nproc_per_node=8", "--rdzv_conf=timeout=7200", "--tee=3", "t.py", "--lr", "1")
    assert rank.aliases["PET_NODE_RANK"] == "NODE_RANK"
    assert (rank.env["HSA_NO_SCRATCH_RECLAIM"], rank.env.get("RCCL_WARP_SPEED_AUTO")) == ("1", None)


def test_rccl_tests(sweep):
    loaded = sweep(
        "cluster: thor2",
        "image: i.sif",
        "runtime: apptainer",
        "cells: [{nodes: [1, 2], workload: {kind: rccl-tests, sizes: [1M, 1G]}}]",
    )
    assert " ".join(loaded.launch.cells[0].programs[0].argv) == "all_reduce_perf -b 1048576 -e 1073741824 -f 2 -g 8"
    assert [(cell.mpi, cell.gpu_ranks) for cell in loaded.launch.cells] == [(None, 8), ("pmix", 16)]
    assert (loaded.plan.cells[0].measure, loaded.plan.cells[0].sizes) == ("bandwidth", (2**20, 2**30))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["smoke: 3"], "cannot set the step count of kind command"),
        (["workload: {kind: maxtext}"], "with no image, this key is required"),
        (["image: i", "workload: {kind: maxtext, overrides: {steps: 5}}"], "Set workload.steps"),
        (["image: i", f"workload: {{kind: primus, config: {MAXTEXT_8B}}}"], "its framework cannot be read here"),
        (["image: i", "workload: {kind: primus, config: c.yaml, framework: megatron}"], "its suite cannot be read"),
        (["workload: {kind: torchrun, command: [python3, t.py]}"], "the script and its arguments alone"),
        (["workload: {kind: torchrun, command: t.py}", "env: {PET_NODE_RANK: 0}"], "sets this for each rank"),
        (["image: i", "workload: {kind: maxtext}", "env: {M_RUN_NAME: a}"], "beside the argument run_name="),
        (["workload: {kind: rccl-tests}"], "Set cluster.gpus"),
        ([*ON_GPUS, "workload: {kind: rccl-tests}"], "Use runtime none or apptainer"),
        (["cluster: cx7", "workload: {kind: rccl-tests, sizes: [1M, 3M]}"], "3145728 is never run"),
    ],
)
def test_workloads_that_are_refused(refusal, lines, expected):
    assert expected in refusal(*lines)


def test_a_cell_with_its_own_config_does_not_inherit_the_labels(sweep):
    loaded = sweep(
        "image: i",
        "workload: {kind: primus, framework: maxtext, config: a.yaml, model: small, precision: FP8}",
        "cells: [{}, {workload: {config: big-bf16.yaml}}]",
    )
    assert [(cell.model, cell.precision) for cell in loaded.plan.cells] == [("small", "FP8"), ("big-bf16", "BF16")]


def primus(framework, more=""):
    return f"workload: {{kind: primus, config: c.yaml, framework: {framework}, suite: pretrain, {more}}}"


@pytest.mark.parametrize(
    ("framework", "key", "off", "on"),
    [
        ("maxtext", "profiler", "", "xplane"),
        ("maxdiffusion", "enable_profiler", "false", "true"),
        ("megatron", "profile", "false", "true"),
        ("torchtitan", "profiling.enable_profiling", "false", "true"),
    ],
)
def test_profilers_are_off_unless_the_sweep_turns_them_on(program, framework, key, off, on):
    assert f"{key}={off}" in program("image: i", primus(framework)).argv
    asked = program("image: i", primus(framework, f"overrides: {{{key}: {on}}}"))
    assert [word for word in asked.argv if word.startswith(f"{key}=")] == [f"{key}={on}"]
    assert asked.env["PRIMUS_WORKSPACE"] == "$RCCLAB_SCRATCH/output"


def test_the_profiler_of_a_maxtext_config_is_off_too(program):
    assert program("workload: {kind: maxtext, config: mine.yml}").env["M_PROFILER"] == ""
    assert "M_PROFILER" not in program("workload: {kind: maxtext, config: mine.yml, overrides: {profiler: nsys}}").env


def test_primus_writes_on_the_runs_scratch(program):
    rank = program("image: i", primus("maxtext"))
    data, output = "$RCCLAB_SCRATCH/.rcclab/data", "$RCCLAB_SCRATCH/.rcclab/output"
    assert f"--data_path {data} base_output_directory={output}" in " ".join(rank.argv)
    assert [rank.env[name] for name in ("DATA_PATH", "PRIMUS_WORKSPACE", "PRIMUS_EXP_NAME")] == [data, output, output]
    assert set(rank.expanded) == {data, output, f"base_output_directory={output}"}
    assert "PRIMUS_EXP_NAME" not in program("image: i", primus("megatron")).env


def test_folders_that_the_user_gives_primus_stay_in_use(program):
    rank = program("image: i", primus("maxtext"), "container: {mounts: ['/hf:/workspace/Primus/data/huggingface:ro']}")
    assert "--data_path" not in rank.argv
    assert rank.env.keys() & {"DATA_PATH", "PRIMUS_WORKSPACE"} == {"PRIMUS_WORKSPACE"}
    rank = program("image: i", primus("maxtext", "overrides: {base_output_directory: /out}"), "env: {DATA_PATH: /d}")
    assert ("base_output_directory=/out" in rank.argv, rank.env["DATA_PATH"]) == (True, "/d")


def test_every_built_image_gets_the_packages_of_the_sweeps_hooks(sweep):
    cells = "cells: [{}, {workload: {framework: megatron, suite: posttrain}}]"
    loaded = sweep("image: i", primus("maxtext"), "arms: {a: {library: stock}, b: {library: x.so}}", cells)
    assert [arm.recipe.primus_hooks for arm in loaded.launch.arms] == [("posttrain/megatron", "pretrain/maxtext")] * 2
    assert loaded.launch.cells[0].programs[0].env["PIP_DISABLE_PIP_VERSION_CHECK"] == "1"
