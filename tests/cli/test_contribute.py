import csv
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.api.contribute import contribute_source
from evenfed.options import DataOptions
from evenfed.options.contribute import METHODS, ContributeOptions
from evenfed.progress import Progress
from tests.contribution.cases import column, federation, rows

ROLES = ("--client", "site", "--target", "y")
HOSTILE = ["=1+1", "<script>alert(1)</script>", "[bold]x"]


def table(names=("a", "b", "c"), count=80):
    random = np.random.default_rng(0)
    x = random.normal(size=(count * len(names), 2))
    y = np.where(x @ [2, -1] + random.logistic(size=len(x)) > 0, "yes", "no")
    return pl.DataFrame({"site": np.repeat(names, count), "u": x[:, 0], "v": x[:, 1], "y": y})


@pytest.fixture
def contribute(cli):
    def run(*arguments, frame=None):
        (table() if frame is None else frame).write_csv("data.csv")
        return cli("contribute", "data.csv", *ROLES, *arguments)

    return run


@pytest.mark.parametrize("method", METHODS)
def test_json_csv_and_page_tell_the_same(contribute, method):
    result = contribute("--method", method, "--budget", "1000.10", "--out", "out", "--json")
    summary = json.loads(result.out)
    assert (result.status, summary["method"]) == (0, method)
    assert summary == json.loads(Path("out/contribution.json").read_text())
    lines = list(csv.DictReader(io.StringIO(Path("out/clients.csv").read_text())))
    assert sum(Decimal(line["payout"]) for line in lines) == Decimal("1000.10")
    page = Path("out/report.html").read_text()
    for line, client in zip(lines, summary["clients"], strict=True):
        assert (line["client"], float(line["contribution"])) == (client["client"], client["contribution"])
        assert client["gain"] == pytest.approx(client["score"] - client["alone"])
        assert f">{client['payout']:,.2f}<" in page


def test_the_table_lists_the_largest_contribution_first(contribute):
    out = contribute("--budget", "50", "--out", "out").out
    clients = json.loads(Path("out/contribution.json").read_text())["clients"]
    shown = [line.split() for line in out.splitlines() if line[:4] in ("  a ", "  b ", "  c ")]
    ranked = sorted(clients, key=lambda client: -client["contribution"])
    assert [(line[0], line[3]) for line in shown] == [(c["client"], f"{c['payout']:.2f}") for c in ranked]


def test_of_many_clients_the_terminal_shows_both_ends_with_intervals(contribute):
    frame = table([f"s{k}" for k in range(30)], 30)
    out = contribute("--method", "shapley", "--orders", "4", "--rounds", "2", frame=frame).out
    assert "(10 more)" in out
    assert "95% interval" in out


def test_predict_serves_the_rewards(contribute, cli):
    contribute("--method", "cgsv", "--out", "out")
    own, shared = (cli("predict", "out", "data.csv", *more).out for more in ((), ("--shared",)))
    rewards = evenfed.contribute("data.csv", client="site", target="y", method="cgsv").run
    assert pl.read_csv(own.encode())["p_yes"].to_numpy() == pytest.approx(
        rewards.predict_proba("data.csv")[:, 1], abs=1e-5
    )
    assert own != shared


def test_report_writes_the_same_page_again_until_a_run_replaces_it(contribute, cli):
    contribute("--out", "out")
    page = Path("out/report.html")
    before = page.read_text()
    page.unlink()
    assert (cli("report", "out").status, page.read_text()) == (0, before)
    cli("train", "data.csv", *ROLES, "--out", "out", "--overwrite")
    cli("report", "out")
    assert "What each client added" not in page.read_text()


def test_results_are_not_replaced_unasked(contribute):
    contribute("--out", "out")
    before = Path("out/contribution.json").read_text()
    assert contribute("--out", "out", "--method", "loo").status == 2
    assert Path("out/contribution.json").read_text() == before
    assert contribute("--out", "out", "--method", "loo", "--overwrite").status == 0


def test_clients_names_stay_text(contribute):
    out = contribute("--out", "out", frame=table(HOSTILE)).out
    assert "[bold]x" in out
    assert "<script>alert" not in Path("out/report.html").read_text()
    assert "\n'=1+1," in Path("out/clients.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "clients", "words"),
    [
        ((), 1, ["two or more clients", '"s0"']),
        (("--method", "cgsv"), 1, ["two or more clients"]),
        (("--split", "80/0/20"), 3, ["validation rows", "--method cgsv"]),
        (("--split", "80/20", "--method", "loo"), 3, ["loo values models on clients' validation rows"]),
        (("--budget", "-5"), 3, ["--budget must be at least 0"]),
        (("--budget", "nan"), 3, ["--budget must be a finite number"]),
        (("--budget", "1.005"), 3, ["whole cents"]),
        (("--method", "exact"), 30, ["1,073,741,823 models", "would take about", "--method shapley"]),
        (("--method", "exact"), 1100, ["2^1100 models", "years"]),
        (("--method", "shaply"), 3, ['Did you mean "shapley"?']),
        (("--beta", "2"), 3, ["--beta is for cgsv"]),
        (("--orders", "9", "--method", "loo"), 3, ["--orders is for shapley"]),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(contribute, arguments, clients, words):
    result = contribute(*arguments, frame=table([f"s{k}" for k in range(clients)], 20))
    assert result.status == 2
    assert [word for word in words if word not in result.err] == []
    assert not Path("runs").exists()


@pytest.mark.parametrize("method", METHODS)
def test_a_step_that_runs_away_fails_with_the_remedy(contribute, method):
    frame = table().with_columns(y=pl.col("u") * 3.3)
    result = contribute("--method", method, "--lr", "1000", "--rounds", "40", frame=frame)
    assert result.status == 1
    assert "Lower --lr" in result.err


def test_a_split_column_without_validation_rows_lends_some_from_training(contribute):
    frame = table().with_columns(part=np.tile(["train"] * 3 + ["test"], 60))
    clients = json.loads(contribute("--split-column", "part", "--json", frame=frame).out)["clients"]
    assert [(client["train"], client["validation"]) for client in clients] == [(45, 15)] * 3


def test_without_test_rows_there_are_contributions_and_no_gains(contribute):
    summary = json.loads(contribute("--split", "70/30/0", "--json").out)
    assert summary["total"] > 0.1
    assert {client["gain"] for client in summary["clients"]} == {None}


@pytest.mark.parametrize("method", METHODS)
def test_if_nobody_adds_anything_it_says_so_and_splits_evenly(method, tmp_path):
    x, y = np.tile([[-1.0], [-1], [1], [1]], (18, 1)), np.tile([0, 1], 36)  # the untrained model is the best
    parts = np.tile(np.repeat(["train", "validation", "test"], 8), 3)
    data = evenfed.Federation.from_arrays(x, y, np.repeat(list("abc"), 24), split=parts)
    found = evenfed.contribute(data, method=method, budget=9, out=tmp_path / "out")
    assert found.summary["verdict"][0].startswith("Nobody adds anything")
    assert (column(found, "share").tolist(), column(found, "payout").tolist()) == ([0] * 3, [3] * 3)


def test_labels_that_are_pure_noise_are_not_passed_off_as_contributions(contribute):
    frame = table().with_columns(pl.col("y").shuffle(seed=0))
    summary = json.loads(contribute("--json", frame=frame).out)
    assert summary["beats_untrained"] is False
    assert summary["verdict"][0].startswith("Nobody")


@pytest.mark.parametrize("method", METHODS)
def test_test_rows_steer_no_contribution(method):
    clients = {name: rows(seed) for seed, name in enumerate("abc")}
    spoilt = {name: (x, np.where(parts == "test", 0, y), parts) for name, (x, y, parts) in clients.items()}
    one, other = (evenfed.contribute(federation(data), method=method) for data in (clients, spoilt))
    assert column(one).tolist() == column(other).tolist()


@pytest.mark.parametrize(
    ("options", "stage", "steps"),
    [
        ({"method": "exact"}, "Training every coalition", 31),
        ({"method": "loo"}, "Leaving each client out", 5),
        ({"method": "shapley", "rounds": 3, "orders": 2}, "Valuing each round", 15),
    ],
)
def test_the_progress_bar_knows_its_length_and_reaches_its_end(options, stage, steps):
    stages = {}

    class Recorder(Progress):
        def begin(self, label, total=None):
            stages[label] = self.current = [total, 0]

        def advance(self, steps=1):
            self.current[1] += steps

    reading = DataOptions(client="site", target="y")
    contribute_source(table(list("abcde")), reading, ContributeOptions(**options), None, Recorder())
    assert stages[stage] == [steps, steps]


def test_a_users_coefficients_are_not_replaced_unasked(contribute):
    Path("out").mkdir()
    Path("out/coefficients.csv").write_text("mine\n")
    result = contribute("--out", "out")
    assert (result.status, Path("out/coefficients.csv").read_text()) == (2, "mine\n")
    assert "coefficients.csv" in result.err


def test_overwriting_a_run_removes_its_predictions_and_keeps_a_users(cli, contribute):
    table().write_csv("data.csv")
    assert cli("train", "data.csv", *ROLES, "--save-predictions", "--out", "out").status == 0
    predictions = Path("out/predictions.csv")
    assert predictions.exists()
    assert contribute("--out", "out", "--overwrite").status == 0
    assert not predictions.exists()
    predictions.write_text("mine\n")
    assert contribute("--out", "out", "--overwrite").status == 0
    assert predictions.read_text() == "mine\n"
