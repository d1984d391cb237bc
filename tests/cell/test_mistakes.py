import pytest

from rcclab.cell.ending import Ending
from rcclab.cell.mistakes import mistake_in, would_repeat
from rcclab.launch import CellLaunch, Launch, Program, Site
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Rank, Run, Step


def failed(line, cause="python-exception", steps=()):
    ranks = (Rank(rank=0, steps=steps),)
    return Run(number=1, arm="a", pair=1, allocation="1", status="failed", cause=cause, evidence=(line,), ranks=ranks)


@pytest.mark.parametrize(
    ("run", "mistake"),
    [
        (failed("SyntaxError: '(' was never closed"), "unloadable"),
        (failed("python3: can't open file '/w/trian.py': [Errno 2] No such file", "unknown"), "unloadable"),
        (failed("ModuleNotFoundError: No module named 'numpyy'"), "in-the-code"),
        (failed("AttributeError: module 'time' has no attribute 'slep'"), "in-the-code"),
        (failed("run.sh: line 1: pyhton: command not found", "unknown"), "in-the-code"),
        (failed("iter 7: 50 ms", "no-step-lines"), "in-the-code"),
        (failed("NameError: name 'save' is not defined", steps=(Step(0, 1.0),)), None),
        (failed("ValueError: the batch does not divide among 3 nodes"), None),
        (failed("torch.OutOfMemoryError: HIP out of memory", "device-oom"), None),
    ],
)
def test_only_an_error_of_the_program_itself_is_a_mistake(run, mistake):
    assert mistake_in(run, Ending("crash")) == mistake


@pytest.mark.parametrize(("recurs", "mistake"), [(True, "unloadable"), (False, None)], ids=["no program", "busy port"])
def test_a_command_that_the_agent_cannot_start_is_a_mistake(recurs, mistake):
    assert mistake_in(failed("", "unknown"), Ending("trouble", "unknown", recurs=recurs)) == mistake


@pytest.mark.parametrize(
    ("other", "nodes", "unloadable", "in_the_code"),
    [
        ({}, 4, True, True),
        ({}, 1, True, False),
        ({"env": {"NCCL_IB_QPS_PER_CONNECTION": "8"}}, 2, True, True),
        ({"env": {"UNREAD": "1"}}, 2, True, True),
        ({"env": {"ATTENTION": "plain"}}, 2, True, False),
        ({"env": {"PYTHONPATH": "/other"}}, 2, False, False),
        ({"argv": ("python", "train.py", "--plain")}, 2, True, False),
        ({"argv": ("python", "other.py")}, 2, False, False),
    ],
)
def test_a_cell_is_stopped_only_if_it_differs_in_nothing_that_matters(tmp_path, other, nodes, unloadable, in_the_code):
    (tmp_path / "train.py").write_text("if os.environ.get('ATTENTION') != 'plain': import flash")
    argv = {"argv": ("python", "train.py")}
    cells = tuple(CellLaunch(programs=(Program(**keys),)) for keys in (argv, argv | other))
    launch = Launch(directory=str(tmp_path), site=Site(cache=""), arms=(), cells=cells)
    first, second = Cell(index=0, name="a", nodes=2), Cell(index=1, name="b", nodes=nodes)
    assert would_repeat(launch, first, 0, "unloadable")(second) is unloadable
    assert would_repeat(launch, first, 0, "in-the-code")(second) is in_the_code
