import re
import runpy
from pathlib import Path

import pytest

from examples import eight_queens


def printed(name, capsys):
    runpy.run_path(str(Path(eight_queens.__file__).with_stem(name)), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("square_root", "3.16228"),
        ("many_peaks", "2.8503 at x = 1.8505"),
        ("geometric_median", "distance sum 28284 at [5000. 5000.]"),
        ("all_queens", "4 solutions for n=6, 724 for n=10"),
    ],
)
def test_prints_the_known_result(name, result, capsys):
    assert result in printed(name, capsys)


def test_eight_queens(capsys):
    eight_queens.report(trials=100)
    moves = re.search(r"100 of 100 solved, mean (\d+) moves", capsys.readouterr().out)
    assert int(moves[1]) == pytest.approx(11_500, rel=0.15)


def test_timetable(capsys):
    in_a_row = re.search(r"\n0 clashes, (\d+) exams in a row", printed("timetable", capsys))
    # A random timetable has two exams in a row for a fifth of the 210 pairs.
    assert int(in_a_row[1]) <= 12


def test_routing(capsys):
    text = printed("routing", capsys)
    loads, routes = zip(*re.findall(r"load +(\d+) of 36:(.*)", text), strict=True)
    assert max(map(int, loads)) <= 36
    assert sorted(map(int, " ".join(routes).split())) == list(range(1, 31))
