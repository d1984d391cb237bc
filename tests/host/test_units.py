import pytest

from rcclab.units import parse_disk_size, parse_duration, parse_size, parse_slurm_time


@pytest.mark.parametrize(
    ("parse", "cases"),
    [
        (parse_duration, {"1h30m": 5400, "0.5s": 0.5, "1-00:00:01": 86401, "90": None, "12:00": None}),
        (parse_slurm_time, {"12:00": 720, "2-01:00:00": 176400, "UNLIMITED": None}),
        (parse_size, {"8": 8, "64k": 65536, "1 GiB": 1 << 30, "1.5G": None}),
        (parse_disk_size, {"0": 0, "500G": 500 * 10**9, "1.5KiB": 1536, "500": None}),
    ],
)
def test_parsing(parse, cases):
    assert {text: parse(text) for text in cases} == cases
