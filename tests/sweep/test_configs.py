"""`rcclab configs`, on a small git repository that is laid out as Primus is."""

import json
import subprocess

import pytest

from rcclab.cli import main

FILES = {
    "maxtext/configs/MI300X/llama-nanoo_fp8.yaml": "modules: {pre_trainer: {framework: maxtext}}",
    "megatron/configs/MI325X/l-BF16.yaml": "modules: {pre_trainer: {framework: megatron, overrides: {fp8: hybrid}}}",
    "megatron/configs/MI355X/sft-BF16.yaml": "modules: {post_trainer: {framework: megatron_bridge}}",
    "megatron/configs/MI355X/deep/lora.yaml": "extends: [../sft-BF16.yaml]",
    "megatron/configs/MI355X/fragment.yaml": "lora: true",
    "megatron/configs/MI355X/broken.yaml": "a: [",
}


@pytest.fixture(scope="module")
def primus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Primus")

    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *words], cwd=folder, check=True)

    def release(tag):
        git("add", ".")
        git("commit", "-qm", tag)
        git("tag", tag)

    for name, text in FILES.items():
        (folder / "examples" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "examples" / name).write_text(text)
    git("init", "-q")
    release("v1")
    (folder / "primus-cli").touch()
    release("v26.7.0")
    return str(folder)


def test_configs_at_any_depth_by_what_they_say(primus, capsys):
    assert main(["configs", "--repo", primus, "--json"]) == 0
    out, err = capsys.readouterr()
    assert [tuple(row.values())[:4] for row in json.loads(out)] == [
        ("MI300X", "maxtext", "pretrain", "FP8"),
        ("MI325X", "megatron", "pretrain", "FP8"),
        ("MI355X", "megatron_bridge", "posttrain", None),
        ("MI355X", "megatron_bridge", "posttrain", "BF16"),
    ]
    assert "broken.yaml: not valid YAML" in err


def test_products_of_one_architecture_are_told_apart(primus, capsys):
    assert main(["configs", "--checkout", primus, "--gpu", "mi325x", "--precision", "fp8", "L-BF"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "GPU     FRAMEWORK  SUITE     PRECISION  CONFIG",
        "MI325X  megatron   pretrain  FP8        examples/megatron/configs/MI325X/l-BF16.yaml",
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--ref", "deleted"], "it is gone"),
        (["--ref", "v1"], "Primus at v1 has no primus-cli"),
        (["--gpu", "gfx942"], "Choose from: MI300X, MI325X, MI355X"),
    ],
)
def test_refusals(primus, capsys, words, expected):
    assert main(["configs", "--repo", primus, *words]) == 2
    assert expected in capsys.readouterr().err


def test_a_sweep_reads_its_config_from_the_tag_once_that_is_fetched(primus, program, refusal):
    lines = (
        "image: i",
        f"overlay: {{primus: v26.7.0, primus_repo: {primus}}}",
        "workload: {kind: primus, config: examples/megatron/configs/MI355X/deep/lora.yaml, steps: 5}",
    )
    assert "cannot be read here" in refusal(*lines)
    assert main(["configs", "--repo", primus]) == 0
    assert {"posttrain", "train_iters=5"} <= set(program(*lines).argv)
    assert "No such file" in refusal(*lines, overrides=["workload.config=examples/typo.yaml"])
