from rcclab_analysis.grid import Column, columns_of, grid


def test_numbers_align_right_and_wide_characters_count_twice():
    columns = [Column("name", ["模型", "a"]), Column("n", ["1", "200"], numeric=True)]
    assert grid(columns) == ["name    n", "----  ---", "模型    1", "a     200"]


def test_rows_without_a_rule_lose_their_control_characters():
    columns = columns_of(["cell", "now"], [("a\nb", "\x1b[2J"), ("longer", "")])
    assert grid(columns, rule=False) == ["cell    now", "a b     \ufffd[2J", "longer"]


def test_no_rows_leave_the_headings():
    assert grid(columns_of(["cell", "now"], []), rule=False) == ["cell  now"]
