"""`--task count` from the table to the run folder."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.metrics import mean_poisson_deviance

import evenfed
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import tally
from evenfed.metrics.uncertainty import assess
from tests.tasks.cases import COUNTS, EXACT, GIVEN, design, learned, limits, patients, tested

TABLE, SPREAD = patients(), patients(spread=0.6)


def train(table=TABLE, **options):
    return evenfed.train(table, **COUNTS | GIVEN | options)


def poisson(rows, **how):
    given = rows["visits"].to_numpy(), sm.add_constant(design(rows)), sm.families.Poisson()
    return sm.GLM(*given, exposure=rows["years"].to_numpy()).fit(**how)


def is_warned(summary):
    return any("overdispersed" in text for text in summary["warnings"])


@pytest.mark.parametrize(
    ("counts", "years", "options"),
    [(1, 1, {}), (1, 1, {"secure": True}), (1, 1, {"standardize": False}), (10_000, 1e-6, {}), (1, 1e7, {})],
)
def test_overdispersed_counts_of_any_size_get_quasi_poisson_intervals_and_a_warning(counts, years, options):
    table = SPREAD.with_columns(pl.col("visits") * counts, pl.col("years") * years)
    run, reference = train(table, **EXACT | options), poisson(learned(table), scale="X2")
    np.testing.assert_allclose(
        limits(run), np.column_stack([reference.params, reference.conf_int()]), rtol=1e-5
    )
    assert is_warned(run.summary)


def test_counts_that_vary_less_keep_poissons_intervals_and_get_no_warning():
    table = TABLE.with_columns(visits=(pl.col("years") * (pl.col("x") / 25).exp()).round())
    run, reference = train(table, **EXACT), poisson(learned(table))
    np.testing.assert_allclose(limits(run)[:, 1:], reference.conf_int(), rtol=1e-5)
    assert not is_warned(run.summary)
    assert not is_warned(train().summary)


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_scores_are_deviances_of_expected_counts_and_the_guess_is_a_clients_rate(model, tmp_path):
    train(model=model, subgroup="sex", out=tmp_path, save_predictions=True, report=False)
    run = evenfed.load(tmp_path)
    rows = tested(TABLE).with_columns(prediction=run.predict(tested(TABLE)))
    entries = [("site", one["client"], one) for one in run.summary["clients"]]
    for column, value, one in entries + [("sex", one["value"], one) for one in run.summary["subgroups"]]:
        own, others = (part.filter(pl.col(column) == value) for part in (rows, learned(TABLE)))
        guess = own["years"] * (others["visits"].sum() / others["years"].sum())
        assert one["score"] == pytest.approx(mean_poisson_deviance(*own["visits", "prediction"]), rel=1e-4)
        assert one["no_skill"] == pytest.approx(mean_poisson_deviance(own["visits"], guess), rel=1e-4)
    assert run.summary["test"]["mean"] < 1.6 < 2.5 < run.summary["no_skill"]["mean"]
    np.testing.assert_allclose(run.predict(rows.with_columns(years=1)) * rows["years"], rows["prediction"])
    saved = pl.read_csv(tmp_path / "predictions.csv")
    np.testing.assert_allclose(saved["prediction", "exposure"], rows["prediction", "years"], rtol=1e-5)
    audited = evenfed.audit(saved, client="client", target="target", exposure="exposure").summary
    assert audited["test"] == pytest.approx(run.summary["test"], rel=1e-4)


def test_each_fold_scores_its_rows_with_their_exposure(tmp_path):
    roles = COUNTS | {"drop": "days,died,part"}
    run = evenfed.train(SPREAD, **roles, model="linear", folds=3, save_predictions=True, out=tmp_path)
    saved = pl.read_csv(tmp_path / "predictions.csv")
    assert run.summary["test"]["pooled"] == pytest.approx(
        mean_poisson_deviance(*saved["target", "prediction"])
    )
    assert is_warned(run.summary)
    assert "rate ratio" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_trees_do_not_run_away_after_a_wild_count():
    table = TABLE.with_columns(
        TABLE["visits"].clone().scatter(np.flatnonzero(TABLE["part"] == "train")[:6], 9000)
    )
    assert train(table, model="trees", set={"trees": 60}, personalize=False).predict(table).max() < 30_000


def test_training_alone_owes_nothing_to_the_other_clients_counts():
    others = pl.col("visits") * pl.when(site="a").then(1).otherwise(300)
    first, second = (train(one, model="linear").summary for one in (TABLE, TABLE.with_columns(visits=others)))
    assert first["clients"][0]["alone"] == pytest.approx(second["clients"][0]["alone"], rel=1e-3)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_named_method_reaches_the_maximum_likelihood(backend):
    run = train(algorithm="fedsgd", rounds=200, lr=0.2, backend=backend)
    np.testing.assert_allclose(
        limits(run)[:, 0].astype(float), poisson(TABLE.filter(part="train")).params, rtol=0.01
    )


def test_a_new_client_with_another_rate_is_adapted_to():
    run, rows = (
        train(model="linear"),
        patients(200, seed=1).with_columns(site=pl.lit("e"), years=pl.col("years") / 3),
    )
    adapted = evenfed.adapt(run, rows)
    assert adapted.predict(rows).sum() == pytest.approx(rows["visits"].sum(), rel=0.05)
    assert run.predict(rows).sum() < 0.4 * rows["visits"].sum()


def test_predicting_needs_the_exposure():
    run = train(**EXACT)
    with pytest.raises(evenfed.InputError, match='no column "years", which is the'):
        run.predict(TABLE.drop("years"))
    with pytest.raises(evenfed.InputError, match="row 3: the empty cell"):
        run.predict(TABLE.with_columns(TABLE["years"].clone().scatter(2, None)))
    with pytest.raises(evenfed.InputError, match="--at is for survival"):
        run.predict(TABLE, at=3)
    np.testing.assert_allclose(run.predict(evenfed.read(TABLE, **COUNTS | GIVEN)), run.predict(TABLE))


def test_a_network_trains_alike_for_clients_side_by_side_and_in_turn(monkeypatch):
    pytest.importorskip("torch")
    options = {"model": "mlp", "hidden": 3, "rounds": 2, "lr": 0.05, "q": 0, "personalize": True}
    together = train(TABLE.head(200), **options).predict(TABLE)
    monkeypatch.setattr("evenfed.backends.torch.backend.find_chain", lambda *_: None)
    monkeypatch.setattr("evenfed.backends.torch.finetuning.StackedTrainer", lambda *_: None)
    np.testing.assert_allclose(together, train(TABLE.head(200), **options).predict(TABLE), rtol=1e-4)


def test_a_metric_function_gets_expected_counts_and_not_rates():
    pytest.importorskip("torch")
    options = {"algorithm": "fedsgd", "lr": 0.3, "rounds": 2}
    run = train(metric=lambda expected, counts: -(expected - counts).abs()[:, 0], **options)
    errors = np.abs(run.predict(tested(TABLE)) - tested(TABLE)["visits"].to_numpy())
    assert run.summary["test"]["pooled"] == pytest.approx(-errors.mean(), rel=1e-5)


@pytest.mark.parametrize(("mean", "spread"), [(0.05, 0), (3, 0), (10, 0.8)])
def test_by_deviance_alike_clients_are_seldom_named_and_one_that_is_predicted_badly_is(mean, spread):
    def behind(seed, factor):
        random = np.random.default_rng(seed)
        counts = random.poisson(mean * random.lognormal(-(spread**2) / 2, spread, 4000))
        said = Predictions(np.where(np.arange(4000) < 400, factor, 1.0) * mean)
        return assess(tally("deviance", counts, said, np.arange(11) * 400, classes=0, detail=True), 0).worse

    assert sum(behind(seed, 1).any() for seed in range(40)) <= 2
    assert sum(behind(seed, 8)[0] for seed in range(10)) >= 8
