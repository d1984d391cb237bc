"""What a sweep resolves to: cells, env layers, arms, Slurm options and profiles."""

import msgspec
import pytest

from rcclab.launch import Launch, Mount, Recipe
from rcclab.sweep.site import default_cache

GRID = "cells: [{nodes: 1, note: control}, {nodes: [2, 4], env: {QPS: [1, 8], SAME: x}}]"


def names(loaded):
    return [cell.name for cell in loaded.plan.cells]


def test_defaults(sweep, tmp_path):
    loaded = sweep()
    cell, launch = loaded.plan.cells[0], loaded.launch
    assert (loaded.plan.name, cell.min_pairs, cell.max_pairs, cell.gate.threshold_percent) == ("s", 2, 6, 2)
    assert (launch.runtime, launch.max_parallel, launch.retries, launch.directory) == ("none", 1, 1, str(tmp_path))
    assert (launch.cells[0].slurm.seconds, launch.cells[0].slurm.exclusive) == (3600, True)
    assert launch.cells[0].programs[0].workdir == str(tmp_path)
    assert launch.cells[0].programs[0].env == {"PYTHONUNBUFFERED": "1", "ARM": "a"}
    assert msgspec.json.decode(msgspec.json.encode(launch), type=Launch) == launch


def test_lists_multiply_out(sweep):
    cells = sweep("env: {QPS: 4, SAME: x}", GRID).plan.cells
    assert [(cell.index, cell.nodes, cell.settings) for cell in cells] == [
        (index, nodes, {"QPS": qps}) for index, (nodes, qps) in enumerate(zip((1, 2, 2, 4, 4), "41818", strict=True))
    ]


def test_names_come_from_the_cell_alone(sweep):
    assert names(sweep(GRID))[:3] == ["1n", "2n-QPS=1-SAME=x", "2n-QPS=8-SAME=x"]
    assert names(sweep("cells: [{name: big, nodes: [2, 4], env: {A: [x], B: y}}]")) == ["big-2n-A=x", "big-4n-A=x"]
    first, second = "{workload: {command: [a]}}", "{workload: {command: [b]}}"
    assert names(sweep(f"cells: [{first}, {second}]")) == names(sweep(f"cells: [{second}, {first}]"))[::-1]


def test_names_are_unique(sweep, refusal):
    assert names(sweep("cells: [{}, {}, {name: 1n-2}]")) == ["1n", "1n-3", "1n-2"]
    assert names(sweep("cells: [{}, {name: 1n}]")) == ["1n-2", "1n"]
    assert len(set(names(sweep("cells: [{env: {A: [a b, a/b, a_b]}}]")))) == 3
    assert "s.yaml:2 is also named 'x'" in refusal("cells:", "- {name: x}", "- {name: x, nodes: 2}")


def test_only_keeps_cells_as_they_are_in_the_whole_sweep(sweep, refusal):
    whole, part = sweep(GRID), sweep(GRID, only=["4n-QPS=8-SAME=x"])
    assert part.plan.cells == (msgspec.structs.replace(whole.plan.cells[4], index=0),)
    assert part.launch.cells == whole.launch.cells[4:]
    assert part.launch.cells[0].programs[0].varied == ("ARM", "QPS", "SAME")
    assert [cell.nodes for cell in sweep(GRID, only=["4n*", "1n"]).plan.cells] == [1, 4, 4]
    assert names(sweep("cells: [{name: a, nodes: [1, 2]}, {name: b}]", only=["a"])) == ["a-1n", "a-2n"]
    assert refusal(GRID, only=["8n"]).startswith("--only 8n: no cell has this name. Choose from: 1n, 2n-")


def test_relative_to_moves_each_relative_path_from_the_file_or_from_set(sweep, tmp_path):
    for moved in (sweep("relative_to: sub", "scratch: tmp"), sweep("scratch: tmp", overrides=["relative_to=sub"])):
        assert moved.launch.cells[0].programs[0].workdir == str(tmp_path / "sub")
        assert moved.launch.site.scratch == str(tmp_path / "sub/tmp")


def test_set(sweep):
    loaded = sweep(
        "cluster: cx7",
        "pairs: 3",
        "arms: {v2.1: {}, v2.1=ON: {env: {A: 1}}}",
        "cells: [{name: a.b, nodes: 1}, {nodes: 2}]",
        overrides=[
            "arms.v2.1=ON.env.FLAGS=--a=b: c # d",
            "cells.a.b.note=first",
            "cells.1.nodes=[4, 8]",
            "pairs.max=9",
            "cluster.gpus=4",
            "slurm.gpus_per_node=off",
            "env.EMPTY=",
            "env.NCCL_DEBUG=null",
        ],
    )
    first, second = (program.env for program in loaded.launch.cells[0].programs)
    assert (second["FLAGS"], second["A"], first["EMPTY"]) == ("--a=b: c # d", "1", "")
    assert not first.keys() & {"FLAGS", "NCCL_DEBUG"}
    assert [(cell.nodes, cell.note) for cell in loaded.plan.cells] == [(1, "first"), (4, ""), (8, "")]
    assert (loaded.plan.cells[0].min_pairs, loaded.plan.cells[0].max_pairs) == (3, 9)
    assert (loaded.launch.site.gpus, loaded.launch.site.rdma) == (4, True)
    assert loaded.launch.cells[0].slurm.gpus_per_node is None


def test_set_leaves_the_other_users_of_an_anchor_alone(sweep):
    loaded = sweep("cells: [&c {env: {A: 1}}, *c]", overrides=["cells.1.env.A=2"])
    assert [cell.settings for cell in loaded.plan.cells] == [{"A": "1"}, {"A": "2"}]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("pairs", "--set pairs: expected KEY=VALUE"),
        ("pairs=many", "--set pairs: expected a whole number"),
        ("slurm.partiton=a", "--set slurm.partiton: slurm: unknown key 'partiton'. Did you mean 'partition'?"),
        ("arms.C.env.X=1", "--set arms.C.env.X: arms has no such entry. Choose from: A, B."),
        ("cells.7.nodes=1", "--set cells.7.nodes: cells has no such entry"),
        ("name.x=1", "--set name: it holds a single value"),
        ("workload.command=[a", "--set workload.command: not valid YAML"),
    ],
)
def test_a_bad_set_is_named(refusal, setting, expected):
    assert refusal("name: n", overrides=[setting]).startswith(expected)


def test_env_layers(program):
    env = program(
        "cluster: {env: {PYTHONUNBUFFERED: 0, A: profile, B: profile, C: profile, D: profile, E: profile}}",
        "workload: {command: [a], env: {B: workload, C: workload, D: workload, E: workload}}",
        "env: {C: sweep, D: sweep, E: sweep}",
        "cells: [{env: {D: cell}}]",
        "arms: {A: {env: {E: arm}}, B: {}}",
    ).env
    assert env == {"PYTHONUNBUFFERED": "0", "A": "profile", "B": "workload", "C": "sweep", "D": "cell", "E": "arm"}


def test_append_keeps_the_order_of_the_layers(program):
    rank = program("cluster: {env: {A: {append: /1}, B: /1}}", "env: {A: {append: [/2, /3]}, B: {append: /2}}")
    assert (rank.append, rank.env["B"]) == ({"A": "/1:/2:/3"}, "/1:/2")
    assert "A" not in rank.env


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["cells: [{env: {ARM: c}}]"], "arm A sets ARM too, at s.yaml:2"),
        (["cells: [{workload: {env: {ARM: c}}}]"], "arm A sets ARM too"),
        (["env: {NODE_RANK: 0}"], "rcclab sets this for each rank"),
        (["secrets: [WANDB]", "env: {WANDB: hunter2}"], "this is a secret"),
        (["secrets: [HF_TOKEN=hunter2]"], "a variable's name alone"),
        (["env: {HF_TOKEN=hunter2}"], "'HF_TOKEN' does not start"),
        (["env: {HF_TOKEN: hunter2}"], "name it under secrets"),
        (["env: {HF_TOKEN: hunter2}", "cells: [{env: {HF_TOKEN: null}}]"], "name it under secrets"),
        (["workload: {command: [a, hf_access_token=hunter2]}"], "name it under secrets"),
        (["container: {args: [-e, HF_TOKEN=hunter2]}"], "name it under secrets"),
    ],
)
def test_env_that_is_refused_and_no_secret_is_echoed(refusal, lines, expected):
    message = refusal(*lines)
    assert expected in message
    assert "hunter2" not in message


def test_the_coordinator_and_harmless_token_names_may_be_set(program):
    assert (
        len(program("env: {MASTER_PORT: 1, JAX_COORDINATOR_IP: h, MAX_TOKENS: 9, TOKENIZERS_PARALLELISM: 0}").env) == 6
    )


def test_cells_set_their_own_policy(sweep):
    loaded = sweep(
        "time: 12:00:00",
        "pairs: {min: 3}",
        "watchdog: {startup: 1m, step: 5s}",
        "gate: {threshold: 5%}",
        "cells: [{}, {nodes: 2, time: 5m, pairs: {max: 1}, watchdog: {step: auto}, gate: {every: Sunday}}]",
    )
    assert [(c.min_pairs, c.max_pairs, c.gate.threshold_percent, c.gate.every) for c in loaded.plan.cells] == [
        (3, 6, 5, "night"),
        (1, 1, 5, "sunday"),
    ]
    assert [(c.slurm.seconds, c.budgets.startup, c.budgets.step) for c in loaded.launch.cells] == [
        (43200, 60, 5),
        (300, 60, None),
    ]


def test_arms_in_an_image(sweep, tmp_path):
    loaded = sweep(
        "image: base:1",
        "overlay: {repo: src, commit: abc, cmake: -DA=1, gpu_targets: gfx942;gfx950, rdma_core: 63.0}",
        "arms: {stock: {library: stock}, mine: {library: lib/x.so}, built: {overlay: {cmake: -D B=2 '-DC=a b'}}}",
    )
    assert loaded.launch.runtime == "docker"
    assert [arm.recipe for arm in loaded.launch.arms] == [
        Recipe(base_image="base:1", rdma_core="63.0"),
        Recipe(base_image="base:1", rdma_core="63.0", library=str(tmp_path / "lib/x.so")),
        Recipe(
            base_image="base:1",
            rdma_core="63.0",
            repo=str(tmp_path / "src"),
            commit="abc",
            cmake=("-D", "B=2", "-DC=a b"),
            gpu_targets=("gfx942", "gfx950"),
        ),
    ]
    assert loaded.plan.arms[0].settings == {"image": "base:1", "library": "stock", "overlay.rdma_core": "63.0"}


def test_a_stock_arm_needs_a_recipe_only_to_share_a_base(sweep):
    arms = "arms: {A: {library: stock}, B: {overlay: {commit: c, repo: 'git@host:r.git'}}}"
    assert [arm.recipe for arm in sweep(arms).launch.arms] == [None, Recipe(commit="c", repo="git@host:r.git")]
    assert sweep("image: i", arms).launch.arms[0].recipe == Recipe(base_image="i")
    assert [arm.recipe for arm in sweep("image: i").launch.arms] == [None, None]


def test_an_arm_shows_the_value_that_it_inherits(sweep):
    arms = sweep("env: {QPS: 1}", "arms: {A: , B: {env: {QPS: 8}}}").plan.arms
    assert [arm.settings for arm in arms] == [{"env.QPS": "1"}, {"env.QPS": "8"}]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["arms: {A: {}, B: {library: stock}}"], "does not differ from arm A"),
        (["env: {X: 1}", "arms: {A: {}, B: {env: {X: 1}}}"], "same_library: true"),
        (["arms: {A: {}, B: {library: x.so}, C: {library: ./x.so}}"], "does not differ from arm B"),
        (["arms: {A: {}, B: {overlay: {cmake: -DX=1}}}"], "no commit to build"),
        (["arms: {A: {}, B: {library: x.so, overlay: {commit: c}}}"], "Remove one of the two"),
        (["arms: {A: {image: i}, B: {}}"], "arms.B: runtime docker needs an image"),
        (["overlay: {rdma_core: 63.0}"], "there is none"),
        (["image: i", "runtime: none"], "would ignore this image"),
        (["image: --privileged"], "does not start with a dash"),
    ],
)
def test_arms_that_are_refused(refusal, lines, expected):
    assert expected in refusal(*lines)


def test_a_declared_a_a_test(sweep):
    assert sweep("same_library: yes", "arms: {A: , B: }").plan.same_library


def test_slurm_and_build_options(sweep):
    launch = sweep(
        "cluster: {slurm: {partition: site, account: ml, gpus_per_node: 8, directives: {mem: 0, comment: x}}}",
        "slurm: {partition: gpu, exclude: [n1, n2], reservation: r, setup: module load a,",
        "        directives: {requeue: true, comment: null, mail_type: FAIL}}",
        "build: {partition: cpu, time: 2h, proxy: 'http://proxy:3128'}",
    ).launch
    slurm, build = launch.cells[0].slurm, launch.build.slurm
    assert (slurm.partition, slurm.account, slurm.gpus_per_node, slurm.exclude) == ("gpu", "ml", 8, "n1,n2")
    assert slurm.directives == (("mem", "0"), ("requeue", ""), ("mail-type", "FAIL"))
    assert (build.partition, build.account, build.seconds, build.setup) == ("cpu", "ml", 7200, ("module load a",))
    assert (build.gpus_per_node, build.reservation, build.exclusive) == (None, None, True)
    listed = sweep("slurm: {directives: [--mem=0, --no-requeue, --gpus 2]}").launch.cells[0].slurm
    assert listed.directives == (("mem", "0"), ("no-requeue", ""), ("gpus", "2"))


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        *((f"directives: {{{name}: 1}}", f"--{name} cannot be") for name in ("array", "nodes", "signal", "time")),
        ("directives: [--depend=afterok:1]", "--dependency cannot be"),
        ("directives: [-N2]", "not the long name"),
        ('directives: {comment: "a\\nb"}', "one line of text"),
        ('partition: "a\\nb"', "one line of text"),
    ],
)
def test_slurm_options_that_are_refused(refusal, slurm, expected):
    assert expected in refusal(f"slurm: {{{slurm}}}")


def test_a_site_extends_a_profile(sweep, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/ours.yaml").write_text("base: thor2\ninterface: bond0\ncache: cache\nenv: {NCCL_IB_TC: 104}\n")
    launch = sweep(
        "cluster: site/ours.yaml", "image: i", "container: {mounts: ['data:/data:ro']}", "cells: [{nodes: [1, 2]}]"
    ).launch
    one, two = (cell.programs[0].env for cell in launch.cells)
    assert (one["NCCL_SOCKET_IFNAME"], one["NCCL_IB_TC"], one["RDMAV_DRIVERS"]) == ("bond0", "104", "bnxt_re")
    assert (one.get("NCCL_NET"), two["NCCL_NET"]) == (None, "IB")
    assert launch.site.cache == str(tmp_path / "site/cache")
    assert launch.container.mounts[0].source == "/dev/infiniband"
    assert launch.container.mounts[-1] == Mount(source=str(tmp_path / "data"), target="/data", read_only=True)


def test_a_profiles_mistakes_name_the_profile(refusal, tmp_path):
    (tmp_path / "typo.yaml").write_text("\ngpsu: 8\n")
    (tmp_path / "loop.yaml").write_text("base: loop.yaml\n")
    assert refusal("cluster: typo.yaml").startswith("typo.yaml:2: unknown key 'gpsu'")
    assert "is its own base" in refusal("cluster: loop.yaml")


@pytest.mark.parametrize("name", ["thor2", "cx7", "ainic", "nvidia"])
def test_shipped_profiles(sweep, name):
    loaded = sweep(f"cluster: {name}", "image: i", "cells: [{nodes: 4}]")
    container = loaded.launch.container
    assert (container.ulimits["nofile"], container.ulimits["memlock"]) == (1048576, -1)
    assert "/dev/infiniband" in container.devices
    assert (loaded.launch.site.rdma, loaded.launch.site.gpus, loaded.warnings) == (True, 8, ())
    assert sweep(f"cluster: {name}").launch.runtime == "none"


def test_the_cache(sweep, monkeypatch):
    monkeypatch.setenv("HOME", "/home/u")
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    monkeypatch.setenv("RCCLAB_CACHE", "/chosen")
    assert (sweep().launch.site.cache, sweep("cache: ~/c").launch.site.cache) == ("/chosen", "/home/u/c")
    monkeypatch.delenv("RCCLAB_CACHE")
    assert str(default_cache()) == "/xdg/rcclab"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert str(default_cache()) == "/home/u/.cache/rcclab"


@pytest.mark.parametrize(
    ("build", "exclusive"),
    [
        ("", True),
        ("directives: {mem: 64G}", True),
        ("directives: {mem: 64G, cpus-per-task: 32}", False),
        ("directives: {mem: 64G, cpus-per-task: 32}, exclusive: true", True),
        ("exclusive: false", False),
    ],
)
def test_the_build_takes_a_whole_node_unless_the_user_sizes_it(sweep, build, exclusive):
    assert sweep(f"build: {{{build}}}").launch.build.slurm.exclusive == exclusive


def test_ainic_leaves_the_choice_of_transport_to_rccl(program):
    assert "NCCL_NET" not in program("cluster: ainic").env
    assert program("cluster: cx7").env["NCCL_NET"] == "IB"
