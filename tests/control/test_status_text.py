from rcclab.control.status import CellStatus, Survey
from rcclab.control.status_text import live_text, status_text
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import CellResults, Recorded


def test_a_table_taller_than_the_terminal_shows_the_running_cell_first():
    states = ["done"] * 30 + ["running", "pending"]
    cells = tuple(Cell(index=index, name=f"c{index}", nodes=1) for index in range(len(states)))
    survey = Survey(
        recorded=Recorded(plan=Plan(name="p", arms=(), cells=cells), cells=tuple(CellResults(cell=c) for c in cells)),
        cells=tuple(CellStatus(cell=c.name, nodes=1, state=state) for c, state in zip(cells, states, strict=True)),
    )
    summary, _, first, second, *_ = live_text(survey, 24).splitlines()
    assert (summary, first.split()[0], second.split()[0]) == ("30 done, 1 running, 1 pending", "c30", "c31")
    assert live_text(survey, 50) == status_text(survey)
