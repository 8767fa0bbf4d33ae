import io

import pytest
from rich.console import Console

from evenfed.report.terminal import print_data, print_results
from tests.report.summaries import AWKWARD_NAMES, run_summary


def printed(show, content, width=80, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    show(Console(file=stream, width=width), content)
    stream.seek(0)
    return stream.read()


def cells(text, start):
    return next(line.split() for line in text.splitlines() if line.strip().startswith(start))


def test_the_figures_stand_beside_the_baseline_and_the_verdict_comes_last():
    summary = run_summary([90, 70, 50], baseline=[90, 60, 30], q=1.0, reasons=["Chose q = 1."])
    text = printed(print_results, summary)
    row = cells(text, "mean client")
    assert (row[2], row[6], row[7]) == ("70.0", "60.0", "+10.0")
    assert text.index("Chose q = 1.") < text.index("Verdict") < text.index("At predicting")
    assert max(map(len, text.splitlines())) <= 80


def test_the_histogram_counts_every_client_once():
    text = printed(print_results, run_summary([5, *[55] * 4, *[95] * 6, 100]))
    bars = [line.split() for line in text.splitlines() if "█" in line]
    assert [(bar[0], bar[-1]) for bar in bars] == [("0", "1"), ("50", "4"), ("90", "7")]


def test_a_tiny_client_with_a_low_score_is_not_listed_as_the_worst():
    summary = run_summary([2, 600, *[950] * 4], [4, *[1000] * 5], names=["tiny", "poor", *"abcd"])
    text = printed(print_results, summary)
    assert cells(text, "poor")[-2:] == ["clearly", "behind"]
    assert text.index("  poor") < text.index("  tiny")


def test_only_clients_below_the_mean_are_listed_as_worst_served():
    text = printed(print_results, run_summary([70, 78, 84, 88], names=["low", "mid", "fair", "top"]))
    assert [name for name in ("low", "mid", "fair", "top") if f"\n  {name} " in text] == ["low", "mid"]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_show_as_typed(name):
    summary = run_summary([20, 90, 90], names=[name, "b", "c"])
    assert printed(print_results, summary, width=200).count(name) == 2  # in the table and in the verdict
    data = summary["data"] | {"columns": [{"name": name, "role": "number", "note": ""}]}
    assert f"numbers  {name}" in printed(print_data, data)


def test_control_characters_are_spelt_out_and_an_ascii_terminal_is_served():
    text = printed(print_results, run_summary([20, 30, 90], names=["\x1b[2J", "北", "c"]), encoding="ascii")
    assert "\x1b" not in text and r"\x1b[2J" in text and r"\u5317" in text and "####" in text


def test_many_columns_are_counted_and_the_client_comes_first():
    columns = [{"name": f"x{index}", "role": "number", "note": ""} for index in range(50)]
    columns.append({"name": "site", "role": "client", "note": "2 clients"})
    lines = printed(print_data, run_summary([1, 2])["data"] | {"columns": columns}).splitlines()
    assert lines[1:] == ["  client   site (2 clients)", "  numbers  x0, x1, x2, x3, x4, x5, x6 and 43 more"]
