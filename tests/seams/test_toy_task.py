"""A task that the package has never heard of: counts, under a Poisson loss. All of it is in this file."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from scipy.special import xlogy
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

import evenfed
from evenfed.metrics.catalog import Metric, mean_of
from evenfed.registry import METRICS, TASKS
from evenfed.tasks.losses import Loss
from evenfed.tasks.task import Task


def deviance(counts, means):
    return 2 * (xlogy(counts, counts / means) - counts + means)


class Poisson(Loss):
    max_hessian, typical_hessian = 10.0, 2.0

    def value(self, outputs, target):
        return deviance(target, np.exp(outputs[:, 0])) / 2

    def gradient(self, outputs, target):
        return np.exp(outputs) - target[:, None]

    def hessian(self, outputs, target):
        return np.exp(outputs)


@dataclass(frozen=True)
class Counts(Task):
    name = "visits"
    metrics = ("toy-deviance", "mae", "loss")
    losses: ClassVar = {"poisson": Poisson()}

    @classmethod
    def read(cls, column):
        counts = column.numbers()
        column.refuse(counts < 0, "is a negative count")
        return cls(), counts

    def decode(self, outputs):
        return np.exp(outputs[:, 0].astype(np.float64))

    def no_skill(self, target):
        return np.log(target.mean(keepdims=True))


@pytest.fixture(autouse=True)
def table(cli, monkeypatch):
    metric = Metric("deviance", mean_of(lambda truth, said: deviance(truth, said.values)))
    monkeypatch.setitem(TASKS, Counts.name, Counts)
    monkeypatch.setitem(METRICS, "toy-deviance", metric)
    draw = np.random.default_rng(0)
    x, z = draw.normal(size=(2, 900))
    table = pl.DataFrame({"x": x, "z": z, "n": draw.poisson(np.exp(0.5 + 0.6 * x - 0.3 * z))}).with_columns(
        site=draw.choice(list("abcd"), 900), part=draw.choice(["train", "train", "validation", "test"], 900)
    )
    table.write_csv("visits.csv")
    return table


def train(**options):
    roles = {"client": "site", "target": "n", "split_column": "part", "task": "visits"}
    return evenfed.train("visits.csv", **roles | options)


def reference(table, parts):
    rows = table.filter(pl.col("part").is_in(parts))
    fitted = PoissonRegressor(alpha=0, tol=1e-8).fit(rows["x", "z"].to_numpy(), rows["n"].to_numpy())
    return fitted.predict(table["x", "z"].to_numpy())


def test_auto_finds_the_maximum_likelihood_and_scores_it_by_the_tasks_metric(table):
    run = train(q=0, l2=0, weighting="size", personalize=False)
    means = run.predict("visits.csv")
    np.testing.assert_allclose(means, reference(table, ["train", "validation"]), rtol=5e-3)
    tested = (table["part"] == "test").to_numpy()
    assert (run.summary["metric"], run.summary["model"]) == ("toy-deviance", "poisson")
    expected = mean_poisson_deviance(table["n"].to_numpy()[tested], means[tested])
    assert run.summary["test"]["pooled"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_named_method_takes_local_steps_on_its_loss(table, backend):
    if backend == "torch":
        pytest.importorskip("torch")
    run = train(algorithm="fedsgd", rounds=100, lr=0.1, backend=backend)
    np.testing.assert_allclose(run.predict("visits.csv"), reference(table, ["train"]), rtol=5e-3)


@pytest.mark.parametrize(
    "options", [{}, {"model": "mlp", "hidden": "4", "rounds": 10}], ids=["linear", "mlp"]
)
def test_it_is_saved_loaded_and_reported(cli, options):
    if options:
        pytest.importorskip("torch")
    run = train(out="run", report=False, **options)
    assert run.summary["test"]["pooled"] < 1.4  # one mean for all rows has about 2
    assert np.array_equal(evenfed.load("run").predict("visits.csv"), run.predict("visits.csv"))
    written = pl.read_csv(cli("predict", "run", "visits.csv").out.encode())
    np.testing.assert_allclose(written["prediction"], run.predict("visits.csv"))
    assert cli("report", "run").status == 0
    assert "deviance averages" in Path("run/report.html").read_text(encoding="utf-8")


def test_trees_boost_on_its_loss(table):
    data = evenfed.read("visits.csv", client="site", target="n", split_column="part", task="visits")
    trees = evenfed.train(data, model="trees")
    assert np.corrcoef(trees.predict("visits.csv"), train().predict("visits.csv"))[0, 1] > 0.85
    assert trees.predict("visits.csv").mean() == pytest.approx(table["n"].mean(), rel=0.05)


def test_sites_train_the_same_model(tmp_path):
    from tests.sites.fakes import rehearse

    data = evenfed.read("visits.csv", client="site", target="n", split_column="part", task="visits")
    at_sites = rehearse(data, tmp_path / "sites", q=1)
    np.testing.assert_allclose(at_sites.predict("visits.csv"), train(q=1).predict("visits.csv"), rtol=1e-3)


def test_its_own_refusal_names_the_cell(table):
    table.with_columns(n=table["n"].scatter(3, -2)).write_csv("visits.csv")
    with pytest.raises(evenfed.InputError, match=r"visits\.csv, line 5: .*is a negative count"):
        train()
