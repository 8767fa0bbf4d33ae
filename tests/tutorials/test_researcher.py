"""The researcher's tutorial runs from start to end, and what it says of the outcome is true."""

import io
import re
from contextlib import chdir, redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest

import evenfed
from evenfed.exchange import Reports
from tests.test_docs import ROOT, examples

torch = pytest.importorskip("torch")

PAGE = ROOT / "docs/tutorials/researcher.md"
QUOTED = re.findall(r"^```text\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page defines, and in `printed` what each block that prints has printed."""
    names, printed = {"__name__": "__main__"}, []
    with chdir(tmp_path_factory.mktemp("researcher")), torch.random.fork_rng([]):
        for _, code in examples(PAGE):
            with redirect_stdout(io.StringIO()) as out:
                exec(compile(code, "example", "exec"), names)
            printed.append(out.getvalue())
    return SimpleNamespace(**names, printed=printed)


def figures(text):
    return [float(number) for number in re.findall(r"\d+\.\d", text)]


def test_the_partition_is_as_quoted_and_its_clients_differ(page):
    assert page.printed[0] == QUOTED[0]
    counts = np.array([np.bincount(page.y[page.clients == k], minlength=10) for k in range(10)])
    sizes = counts.sum(axis=1)
    assert sizes.max() > 2 * sizes.min()
    assert (counts.max(axis=1) / sizes).min() > 0.2  # an even mix would have a tenth of each digit


def test_the_module_is_untouched_and_the_trained_copy_gives_the_predictions(page):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        assert torch.equal(page.module[0].weight, torch.nn.Linear(64, 32).weight)
    inputs = page.X / 16
    by_hand = page.plain.model(torch.tensor(inputs, dtype=torch.float32)).argmax(dim=1).numpy()
    assert np.array_equal(page.plain.predict(inputs), by_hand)
    assert np.mean(by_hand == page.y) > 0.8


def test_the_worst_tenth_is_one_client_and_the_run_warns_that_it_is_short(page):
    summary = page.plain.summary
    assert summary["test"]["worst10"] == pytest.approx(min(client["score"] for client in summary["clients"]))
    assert "still falling" in summary["warnings"][0]


@pytest.mark.parametrize("block", [1, 2])
def test_single_runs_print_what_is_quoted_but_for_a_few_rows(page, block):
    (mean, worst), (quoted_mean, quoted_worst) = figures(page.printed[block]), figures(QUOTED[block])
    assert mean == pytest.approx(quoted_mean, abs=1)
    assert worst == pytest.approx(quoted_worst, abs=6)  # one of that client's 17 test rows


def test_the_rule_takes_the_steps_worked_by_hand(page):
    rule = page.SmoothedLoss()
    first = rule.start(SimpleNamespace(clients=3))
    updates = np.array([[4.0, 0.0], [0.0, 8.0]])
    reports = Reports(np.array([0, 2]), np.array([1.0, 5.0]), updates, weights=np.array([0.5, 0.5]))
    step, second = rule.step(first, reports)
    assert step == pytest.approx([0.25 * 4, 0.75 * 8])
    assert second["losses"].tolist() == [1, 1, 3]
    assert first["losses"].tolist() == [1, 1, 1]
    assert rule.weigh(second, reports)[0] == pytest.approx([1 / 5, 4 / 5])
    assert page.SmoothedLoss(power=2).weigh(first, reports)[0] == pytest.approx([1 / 10, 9 / 10])


def test_at_power_zero_the_rule_is_fedavg(page):
    flat = evenfed.train(page.data, algorithm=page.SmoothedLoss(power=0), **page.setup)
    torch.testing.assert_close(flat.model.state_dict(), page.plain.model.state_dict(), atol=1e-4, rtol=0)


def test_one_run_favours_the_rule_and_the_comparison_does_not(page):
    assert page.smoothed.summary["test"]["worst10"] > page.plain.summary["test"]["worst10"]
    methods = {method["algorithm"]: method for method in page.found.summary["methods"]}
    for name in ("SmoothedLoss", "term"):
        for figure in ("mean", "worst10"):
            difference = methods[name]["differences"][figure]
            assert difference["against"] == "fedavg"
            assert difference["low"] < 0 < difference["high"]
    assert methods["pooled"]["test"]["mean"] > methods["fedavg"]["test"]["mean"]


def test_every_method_gets_the_same_work_and_the_rule_is_tuned(page):
    methods = {method["algorithm"]: method for method in page.found.summary["methods"]}
    assert {methods[name]["client_updates"] for name in ("SmoothedLoss", "fedavg", "term")} == {4 * 20 * 10}
    powers = {run["settings"]["power"] for run in methods["SmoothedLoss"]["runs"]}
    assert powers <= {0.5, 1, 2} and powers != {1}


def test_the_table_has_the_quoted_heading_and_means(page):
    def rows(text):
        lines = text.splitlines()
        return lines[0], lines[1].split()[:6], {line.split()[0]: figures(line)[0] for line in lines[3:7]}

    title, columns, means = rows(QUOTED[3])
    assert rows(page.printed[3]) == (title, columns, pytest.approx(means, abs=3))
