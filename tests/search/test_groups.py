"""--fair-over subgroup, in one process."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import evenfed
from evenfed import InputError
from evenfed.exchange import Personalize
from evenfed.exchange.by_group import ByGroup, GroupHistograms
from evenfed.exchange.groups import Groups
from evenfed.learners.group_weights import GroupFigures, row_weights
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients
from tests.pipeline.test_resumable import assert_resumes_to_the_same_bits
from tests.search.small_group import COLUMNS, FAIR, SHORT_TREES, read, small_loss, table

ROWS = table(800)
PARTED = ROWS.with_columns(part=np.resize(["train", "train", "train", "validation", "test"], len(ROWS)))
TWO = Groups((("large",), ("small",)), 0)


def design(rows):
    return np.column_stack([np.ones(len(rows)), rows.select(COLUMNS).to_numpy()])


def optimum(rows, groups, target, q, weighting):
    """Of Σ p F^(q+1) / (q + 1), by SciPy."""
    x, y = design(rows), (rows["ill"] == "yes" if target == "ill" else rows["amount"]).to_numpy()
    masks = [groups == one for one in np.unique(groups)]
    shares = np.array([own.mean() if weighting == "size" else 1 / len(masks) for own in masks])

    def objective(w):
        losses = np.logaddexp(0, x @ w) - y * (x @ w) if target == "ill" else (x @ w - y) ** 2
        return np.log(shares @ np.array([losses[own].mean() for own in masks]) ** (q + 1) / (q + 1))

    return minimize(objective, np.zeros(4), method="BFGS", options={"gtol": 1e-8}).x


@pytest.mark.parametrize(
    ("target", "q", "weighting", "secure"),
    [
        ("ill", 2, "size", False),
        ("ill", 0, "uniform", False),
        ("amount", 1, "uniform", False),
        ("ill", 5, "size", True),
    ],
)
def test_the_model_is_the_optimum_of_the_objective(target, q, weighting, secure):
    options = {"q": q, "weighting": weighting, "l2": 0, "personalize": False, "secure": secure}
    model = "logistic" if target == "ill" else "linear"
    run = evenfed.train(read(PARTED, target, split_column="part"), model=model, **options, **FAIR)
    learned = PARTED.filter(pl.col("part") != "test")
    expected = design(ROWS) @ optimum(learned, learned["group"].to_numpy(), target, q, weighting)
    found = run.predict_proba(ROWS)[:, 1] if target == "ill" else run.predict(ROWS)
    assert_allclose(found, expit(expected) if target == "ill" else expected, atol=4e-3)
    assert (run.summary["fair_over"], run.summary["q"]) == ("subgroup", q)


@pytest.mark.parametrize(("odd", "own_group"), [(15, False), (60, True)])
def test_groups_are_combinations_and_tiny_or_missing_ones_are_pooled(odd, own_group):
    band = np.where(np.arange(len(ROWS)) % 7 < 5, "young", "old").astype(object)
    band[:odd], band[:6] = None, "rare"
    rows = PARTED.with_columns(band=pl.Series(band.tolist()))
    rows = rows.with_columns(band=pl.when(group="Small").then(pl.lit("young")).otherwise("band"))
    data = read(rows, drop=("group", "band"), subgroup=("group", "band"), split_column="part")
    run = evenfed.train(data, model="logistic", q=1, weighting="uniform", l2=0, personalize=False, **FAIR)
    learned = rows.filter(pl.col("part") != "test")
    bands = learned["band"].replace("rare", None).fill_null("other" if own_group else "young")
    expected = optimum(learned, (learned["group"] + bands).to_numpy(), "ill", 1, "uniform")
    assert_allclose(run.predict_proba(ROWS)[:, 1], expit(design(ROWS) @ expected), atol=4e-3)
    assert f"q weighs the {3 + own_group} groups" in run.summary["reasons"][0]


def test_trees_weigh_a_row_by_its_subgroup():
    """With one column that says nothing, trees can only find the best constant."""
    rows = PARTED.with_columns(x0=pl.col("x0") > 0, amount=pl.when(group="Small").then(3.0).otherwise(0.0))
    data = read(rows.drop("x1", "x2"), "amount", split_column="part", task="regression")
    options = {"model": "trees", "set": {"trees": 60, "depth": 1}, "personalize": False}
    run = evenfed.train(data, q=1, weighting="size", **options, **FAIR)
    share = (rows.filter(pl.col("part") != "test")["group"] == "Small").mean()
    # The minimum of (1 − share) c⁴ + share (3 − c)⁴.
    assert np.mean(run.predict(rows)) == pytest.approx(3 / (1 + np.cbrt(1 / share - 1)), rel=0.02)


@pytest.mark.parametrize(
    ("model", "drop"),
    [("logistic", ()), ("logistic", ("group",)), ("trees", ()), ("trees", ("group",)), ("auto", ("group",))],
)
def test_auto_helps_a_small_group_that_follows_another_rule(model, drop):
    data, new = read(table(3000, 1), drop=drop), table(10_000, 2)
    options = {"model": model, "personalize": False} | (
        {} if model == "logistic" else {"rounds": 40, "set": {"depth": 3}}
    )
    plain, fair = evenfed.train(data, **options, threads=1), evenfed.train(data, **options, **FAIR)
    assert small_loss(fair, new) < 0.93 * small_loss(plain, new)
    assert "the worst served subgroups' validation loss fell" in " ".join(fair.summary["reasons"])
    assert fair.summary["baseline"] == plain.summary["baseline"]


def test_q_goes_as_far_as_max_drop_allows():
    """Here q = 0.5 already costs several times the limit."""
    data, options = read(table(3000), "amount"), {"model": "linear", "personalize": False}
    near, far = (evenfed.train(data, max_drop=limit, **options, **FAIR).summary for limit in (0.5, 20))
    assert 0 < near["q"] < 0.5 < far["q"]
    (chosen,) = (one for one in near["candidates"] if one["chosen"])
    plain = next(one for one in near["candidates"] if not one["q"] and one["l2"] == chosen["l2"])
    assert chosen["validation"]["mean"] <= 1.005 * plain["validation"]["mean"]
    assert "A --max-drop above 0.5 would let it go further." in near["reasons"][1]


@pytest.mark.parametrize("options", [{"model": "logistic"}, SHORT_TREES | {"rounds": 30}], ids=str)
def test_personal_models_keep_the_fairness(options):
    data, new = read(table(2400, own_effects=1.5)), table(10_000, 1, own_effects=1.5)
    plain = evenfed.train(data, **options, threads=1)
    fair = evenfed.train(data, **options, q=0, weighting="uniform", **FAIR)
    assert plain.summary["personalized"]
    assert fair.summary["personalized"]
    assert small_loss(fair, new) < 0.8 * small_loss(plain, new)


def test_a_weight_of_three_in_a_personal_fit_is_a_row_three_times():
    def personal(rows, weights):
        options = TrainOptions(model="logistic", standardize=False, threads=1)
        backend = local_clients(read(rows, split_column="part"), options, need_validation=True).backend
        request = Personalize(backend.model.initial(), (2.0,), keep=True)
        backend.exchange([ByGroup(request, TWO, weights)])
        return backend.personal.values

    repeated = pl.concat([PARTED, *[PARTED.filter(group="Small")] * 2])
    assert_allclose(personal(PARTED, np.array([1.0, 3.0])), personal(repeated, None), atol=0.01)


def test_row_weights_by_hand():
    sums = np.array([[90.0, 45.0], [10.0, 10.0], [0.0, 0.0]])
    assert_allclose(row_weights(Objective(1, "size"), sums), [0.5 / 0.55, 1 / 0.55, 1], rtol=1e-6)
    assert_allclose(row_weights(Objective(0, "uniform"), sums), [50 / 90, 5, 1], rtol=1e-6)


def test_a_clients_absence_does_not_pass_for_progress():
    known = GroupFigures.before(TWO)
    for clients, rows, loss, expected in (([0, 1], 10, 8, 0.8), ([0], 5, 2, 0.8), ([0], 5, 1, 0.4)):
        sums = np.full((2, 2, 3), [rows, loss, loss], float)
        known = known.after(GroupHistograms(np.array(clients), *[None] * 3, sums), Objective(), "train")
        assert_allclose(known.validation[:, 1] / known.validation[:, 0], expected)


@pytest.mark.parametrize("options", [{"model": "logistic"}, SHORT_TREES], ids=str)
def test_odd_clients_and_secure_sums_change_nothing(options):
    """s0 only has test rows, and s1 has none."""
    moved = pl.when(site="s0").then(pl.lit("test")).when(site="s1", part="test").then(pl.lit("train"))
    rows = PARTED.with_columns(part=moved.otherwise("part"))
    options = options | {"q": 1, "weighting": "uniform", "personalize": False} | FAIR
    secure = evenfed.train(read(rows, split_column="part"), secure=True, **options)
    alone = evenfed.train(
        read(rows.with_columns(site=pl.lit("all")), split_column="part"), **options, l2=secure.summary["l2"]
    )
    assert_allclose(secure.predict_proba(ROWS), alone.predict_proba(ROWS), atol=2e-3)
    assert "one client" not in " ".join(alone.summary["reasons"])


@pytest.mark.parametrize("options", [{"model": "logistic"}, SHORT_TREES], ids=str)
def test_it_resumes_to_the_same_bits(tmp_path, options):
    data = read(table(800, own_effects=1.5))
    assert_resumes_to_the_same_bits(data, tmp_path, breaks=4, fair_over="subgroup", **options)


def test_every_client_takes_part():
    sampled, whole = (
        evenfed.train(read(ROWS), model="logistic", clients_per_round=count, **FAIR) for count in (2, 0)
    )
    assert sampled.summary["test"] == whole.summary["test"]
    assert any("--clients-per-round was not used" in one for one in sampled.summary["warnings"])


@pytest.mark.parametrize(
    ("reading", "options", "said"),
    [
        ({"subgroup": ()}, {}, "needs --subgroup"),
        ({"subgroup": "same"}, {}, '"same" gives one'),
        ({"subgroup": ("a", "b")}, {}, "100 groups at most"),
        ({}, {"model": "mlp"}, "not for PyTorch"),
        ({}, {"model": "logistic", "backend": "torch"}, "without --backend"),
        ({}, {"algorithm": "qfedavg"}, "qfedavg weighs clients"),
    ],
)
def test_what_cannot_be_honoured_is_refused(reading, options, said):
    number = pl.int_range(pl.len())
    rows = table(8000).with_columns(same=pl.lit("x"), a=number % 10, b=number % 11)
    with pytest.raises(InputError, match=said):
        evenfed.train(read(rows, **reading), **options, **FAIR)
