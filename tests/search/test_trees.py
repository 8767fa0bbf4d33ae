"""Trees and `--model auto`, as a user meets them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import evenfed
from evenfed import Federation, InputError
from evenfed.exchange.boosting import LocalFit
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.tallies import Tally
from evenfed.search import trees as tree_search
from evenfed.search.choice import Candidate, choose_blend
from evenfed.search.reasons import explain_model
from tests.backends.trees.tables import TARGETS, frame, read, with_own_effects
from tests.runs.helpers import CLINICS

PLAIN = {"model": "trees", "q": 0, "weighting": "size", "personalize": False}


def said(run, table, **options):
    return run.predict(table, **options) if run.classes is None else run.predict_proba(table, **options)


def with_split(table):
    return table.with_columns(part=pl.Series(np.resize(["train"] * 3 + ["validation", "test"], len(table))))


@pytest.mark.parametrize("target", TARGETS)
def test_trees_win_where_columns_interact_and_the_baseline_has_them_too(target):
    data = read(frame(), target)
    linear = evenfed.train(data, model="linear" if target == "amount" else "logistic", q=0, weighting="size")
    run = evenfed.train(data, q=0, weighting="size")
    summary = run.summary
    assert (summary["model"], summary["format"], summary["q"]) == ("trees", 2, 0)
    assert summary["test_loss"]["mean"] < 0.7 * linear.summary["test_loss"]["mean"]
    assert summary["baseline"] == summary["shared"]
    assert (
        f"The model is {len(run.model['trees'])} boosted trees: against the linear" in summary["verdict"][3]
    )
    assert_array_equal(run.model["weight"], linear.model["weight"])
    assert_array_equal(run.model["bias"], linear.model["bias"])
    shares = {entry["column"]: entry["share"] for entry in summary["importance"]}
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["noise"] < 0.15 < min(shares["age"], shares["dose"])


def test_on_linear_rows_the_default_is_the_linear_run_and_says_so():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 6))
    data = Federation.from_arrays(x, x.sum(axis=1) > random.logistic(size=1500), np.arange(1500) % 5)
    run, linear = evenfed.train(data), evenfed.train(data, model="logistic")
    for client in (*run.summary["clients"], *linear.summary["clients"]):
        del client["alone"]  # by default a client may grow trees, whatever the federation chose
    for key in ("model", "format", "clients", "test", "baseline", "settings", "reasons", "importance"):
        assert run.summary[key] == linear.summary[key]
    assert set(run.model) == {"weight", "bias"}
    assert "neither boosted trees nor a blend was clearly better" in run.summary["verdict"][3]
    assert {entry["model"] for entry in run.summary["candidates"]} == {"logistic", "trees", "blend"}


def test_a_blend_wins_where_a_bend_sits_on_many_slopes():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 20))
    y = x[:, 1:].sum(axis=1) / 2 + 2 * np.abs(x[:, 0]) + random.normal(size=2000) / 2
    data = Federation.from_arrays(x, y, np.arange(2000) % 3)
    blend, *others = (evenfed.train(data, model=model).summary for model in ("auto", "trees", "linear"))
    assert blend["model"] == "blend"
    assert f"a blend, {blend['settings']['tree_share']:.0%} from" in blend["verdict"][3]
    assert blend["test"]["mean"] < min(other["test"]["mean"] for other in others)


@pytest.mark.parametrize("settings", [{}, {"trees": 12, "depth": 4, "bins": 20}], ids=["chosen", "fixed"])
@pytest.mark.parametrize("target", TARGETS)
def test_many_clients_give_the_same_trees_as_one(target, settings):
    table = with_split(frame(600, clients=9).with_columns(twin=pl.col("age") * 2))  # every split on age ties
    many, one = (
        evenfed.train(read(rows, target, split_column="part"), set=settings, **PLAIN)
        for rows in (table, table.with_columns(site=pl.lit("all")))
    )
    assert many.model["trees"] == one.model["trees"]
    assert len(many.model["trees"]) == settings.get("trees", many.summary["settings"]["trees"]) > 10


@pytest.mark.parametrize("model", ["auto", "trees"])
def test_test_rows_steer_nothing(model):
    table = with_split(with_own_effects())
    spoilt = table.with_columns(
        pl.when(pl.col("part") == "test").then(other).otherwise(pl.col(name)).alias(name)
        for name, other in {
            "age": 1e4,
            "dose": None,
            "ward": pl.lit("z"),
            "amount": -pl.col("amount"),
        }.items()
    )
    first, second = (
        evenfed.train(read(rows, "amount", split_column="part"), model=model) for rows in (table, spoilt)
    )
    assert first.summary["personalized"]
    assert first.summary["candidates"] == second.summary["candidates"]
    assert_array_equal(first.predict(table), second.predict(table))


def test_all_candidates_of_trees_take_at_most_150_exchanges(monkeypatch):
    monkeypatch.setattr("evenfed.search.tree_stopping.PATIENCE", 1000)
    monkeypatch.setattr("evenfed.search.tree_stopping._MOST_TRAILING", 1000)
    monkeypatch.setattr(
        "evenfed.search.choice.Candidate.criterion", lambda self, power=8: -self.fit.own_trees - 1.0
    )
    summary = evenfed.train(read(with_own_effects(400), "amount"), model="trees").summary
    assert any(entry["settings"].get("own_trees") == 100 for entry in summary["candidates"])
    # A deployed run also describes its rows, asks for their curvature, scores them and delivers the model.
    assert 140 < summary["rounds"] + 4 <= 150


def test_a_fixed_number_of_trees_is_the_same_model_once_its_challengers_have_lost(monkeypatch):
    monkeypatch.setattr("evenfed.search.choice.Candidate.uneven", False)
    data, fixed = read(frame()), {"trees": 100, "depth": 3}
    contested = evenfed.train(data, model="trees", personalize=False, set=fixed)
    given = evenfed.train(data, set=fixed, **PLAIN)
    assert contested.model["trees"] == given.model["trees"]
    # Five more boosters, for 20 trees and 3 levels each and a round to notice, at four clients.
    assert contested.summary["client_updates"] <= given.summary["client_updates"] + 5 * 24 * 4


def test_panels_choose_trees_and_personal_models_for_everyone(monkeypatch):
    for name, value in {"_SHARED_ROWS": 1100, "_PERSONAL_ROWS": 800, "_FEWEST_ON_PANEL": 2}.items():
        monkeypatch.setattr(tree_search, name, value)
    run = evenfed.train(read(with_own_effects(2400, clients=8), "amount"))
    assert len(run._stored.personal.clients) == 8
    assert run.summary["test"]["worst"] < 0.75 * run.summary["baseline"]["mean"]


def minority(seed=0):
    """One small client in ten follows a rule of its own, in a range where the others have few rows."""
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(10), [400] * 9 + [200])
    x = random.normal(size=(len(owners), 2)) + np.outer(owners == 9, [1.5, 0])
    y = np.where(owners == 9, -2, 1) * np.sin(2 * x[:, 1]) + random.normal(size=len(x)) / 3
    return Federation.from_arrays(x, y, owners)


def test_a_larger_q_serves_the_worst_client_better():
    worst = [evenfed.train(minority(), **PLAIN | {"q": q}).summary["test"]["worst"] for q in (0, 1, 3)]
    assert worst[0] > 1.1 * worst[1] > 1.1**2 * worst[2]


@pytest.mark.parametrize("model", ["auto", "trees"])
def test_q_is_chosen_only_within_max_drop(model):
    strict, lenient = (
        evenfed.train(minority(), model=model, personalize=False, max_drop=drop).summary for drop in (0, 60)
    )
    assert lenient["q"] > strict["q"] == 0
    assert lenient["test"]["worst"] < 0.9 * lenient["baseline"]["worst"]
    assert any("--max-drop 0" in reason for reason in strict["reasons"])


@pytest.mark.parametrize("target", ["yes", "amount"])
def test_personal_trees_serve_clients_that_differ_and_newcomers_get_the_shared_ones(target, tmp_path):
    table = with_own_effects()
    run = evenfed.train(read(table, target), out=tmp_path / "run", report=False)
    summary, loaded = run.summary, evenfed.load(tmp_path / "run")
    assert summary["personalized"]
    assert {"leaf_l2", "own_trees"} & summary["settings"].keys()
    better = np.less if target == "amount" else np.greater
    assert better(summary["test"]["mean"], summary["baseline"]["mean"])
    assert_array_equal(said(loaded, table), said(run, table))
    assert_array_equal(said(run, table, clients="newcomer"), said(run, table, shared=True))
    assert np.abs(said(run, table) - said(run, table, shared=True)).mean() > 0.05


def test_predictions_give_the_scores_of_the_summary():
    table = with_split(with_own_effects())
    run = evenfed.train(read(table, "amount", split_column="part"))
    test = table.filter(part="test")
    errors = (
        test.with_columns(error=(pl.col("amount") - run.predict(test)) ** 2)
        .group_by("site")
        .agg(pl.mean("error"))
        .sort("site")
    )
    assert_allclose(errors["error"].sqrt(), [client["score"] for client in run.summary["clients"]], rtol=1e-6)


def test_where_leaves_would_not_fit_in_memory_clients_get_intercepts(monkeypatch):
    monkeypatch.setattr(tree_search, "MOST_PERSONAL_BYTES", 1000)
    table = frame().with_columns(pl.col("amount") + 15 * pl.col("site").str.tail(1).cast(int))
    run = evenfed.train(read(table, "amount"), model="trees")
    assert run._stored.personal.tables.keys() == {"intercepts"}
    assert run.summary["test"]["mean"] < 0.75 * run.summary["baseline"]["mean"]


@pytest.mark.parametrize("standardize", [True, False])
def test_the_trees_that_a_program_reads_give_the_predictions(standardize):
    table = frame(500)
    run = evenfed.train(read(table), set={"trees": 9}, standardize=standardize, **PLAIN)

    def leaf(tree, row):
        node = tree[0]
        while "value" not in node:
            if (cell := row[node["column"]]) is None:
                node = tree[node["missing"]]
            else:
                is_left = cell <= node["threshold"] if "threshold" in node else cell in node["categories"]
                node = tree[node["left" if is_left else "right"]]
        return node["value"][0]

    odds = np.exp(
        [sum(leaf(tree, row) for tree in run.model["trees"]) for row in table.iter_rows(named=True)]
    )
    assert_allclose(run.predict_proba(table)[:, 1], odds / (1 + odds), atol=1e-5)


@pytest.mark.parametrize("model", ["auto", "trees"])
def test_odd_columns_and_classes_train_and_predict(model):
    rows = 6000
    table = frame(rows).with_columns(
        code=pl.Series([f"k{one}" for one in np.random.default_rng(1).integers(2000, size=rows)]),
        constant=1.5,
        kind=pl.when(pl.col("site") == "site 0", pl.col("noise") > 0.8)
        .then(pl.lit("rare"))
        .otherwise("kind"),
    )
    run = evenfed.train(read(table, "kind", categorical="code"), model=model, rounds=40)
    assert run.summary["test"]["mean"] > 75
    unseen = run.predict_proba(table.with_columns(code=pl.lit("new"), ward=pl.lit("new"), constant=9))
    blank = run.predict_proba(table.with_columns(code=pl.lit(None, str), ward=pl.lit(None, str)))
    assert_array_equal(unseen, blank)
    assert (run.predict(table.filter(kind="rare")) == "rare").mean() > 0.5


@pytest.mark.parametrize("columns", [["ward"], ["age"]], ids=str)
def test_one_column_of_either_kind_is_enough(columns):
    table = frame().with_columns(
        amount=pl.col("ward").is_in(["b", "d"]) * 10.5 if "ward" in columns else pl.col("age") // 10 + 0.5
    )
    summary = evenfed.train(
        read(table.select("site", "amount", *columns), "amount", task="regression"), model="trees"
    ).summary
    assert summary["test"]["mean"] < 0.2


def test_with_too_few_validation_rows_trees_are_grown_only_when_named():
    data = read(frame(80))
    default, named = (evenfed.train(data, model=model).summary for model in (None, "trees"))
    assert (default["model"], named["model"], named["settings"]["trees"]) == ("logistic", "trees", 50)
    assert "trees were not tried: there are too few validation rows" in default["verdict"][3]


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "fedavg", "rounds": 2},
        {"algorithm": "afl", "model": "auto", "rounds": 2},
        {"clients_per_round": 2, "rounds": 5},
    ],
    ids=str,
)
def test_the_model_stays_linear_where_trees_cannot_serve(options):
    assert evenfed.train(read(frame(300)), **options).summary["model"] == "logistic"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"model": "trees", "algorithm": "qfedavg"},
            "qfedavg takes local steps, and trees have none. Leave out",
        ),
        ({"model": "trees", "hidden": "8"}, "Leave out --hidden"),
        ({"set": {"depht": 3}}, 'no setting "depht". Did you mean "depth"?'),
        ({"set": {"depth": 11}}, "--set depth must be at most 10"),
        ({"set": {"trees": "many"}}, "--set trees must be a whole number"),
        ({"set": {"bins": 1}}, "--set bins must be at least 2"),
        ({"model": "logistic", "set": {"trees": 5}}, "--set trees is for trees, and the model is logistic"),
    ],
    ids=str,
)
def test_options_that_trees_cannot_honour_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evenfed.train(read(frame(200)), **options)


@pytest.mark.parametrize("shape", [(1, 4, 4), (784,)], ids=str)
def test_images_are_refused_by_name_and_stay_linear_by_default(shape):
    random = np.random.default_rng(0)
    data = Federation.from_arrays(
        random.normal(size=(200, *shape)), np.arange(200) % 2, np.arange(200) // 100
    )
    with pytest.raises(InputError, match=r"--model trees is for tables.*Use --model logistic, mlp or cnn"):
        evenfed.train(data, model="trees")
    assert {entry["model"] for entry in evenfed.train(data, rounds=3).summary["candidates"]} == {"logistic"}


def test_rounds_only_cap_a_forest_and_a_cap_that_bites_is_a_warning():
    data = read(frame(), "amount")
    free, roomy, tight = (evenfed.train(data, rounds=rounds).summary for rounds in (None, 1000, 12))
    assert (roomy["test"], roomy["settings"], roomy["warnings"]) == (free["test"], free["settings"], [])
    assert "--rounds ended boosting at 9 trees, while it still gained. Raise it." in tight["warnings"]


def test_settings_of_trees_that_were_not_grown_are_not_dropped_in_silence():
    data = read(frame(300))
    summary = evenfed.train(data, set={"depth": 3}, clients_per_round=2, rounds=5).summary
    assert any(warning.startswith("--set was not used") for warning in summary["warnings"])
    with pytest.raises(InputError, match="--set depth is for trees"):
        evenfed.compare(data, model="logistic", set={"depth": 3})


@pytest.mark.parametrize(("rows", "share"), [(2, 1.0), (200, 0.0)])
def test_only_clients_with_enough_rows_can_show_that_trees_hurt_the_worst(rows, share):
    def candidate(losses, share):
        shifts, squares = (losses - 0.69) ** 2, losses**2 + 0.01
        tally = Tally("loss", np.full(200, rows), losses, losses, loss_shifts=shifts, loss_squares=squares)
        return Candidate(Objective(), np.zeros(1), tally, fit=LocalFit(share=share))

    linear = candidate(np.resize([0.5, 0.88], 200), 0.0)
    trees = candidate(np.where(np.arange(200) % 20 == 1, 3.0, 0.1), 1.0)
    chosen = choose_blend(linear, [trees], 1.0)
    assert chosen.fit.share == share
    assert ("but hurt the worst served" in explain_model("logistic", chosen, linear, [trees], 9)) == (
        not share
    )


@pytest.mark.parametrize(("rows", "share"), [(15, 0.0), (50, 0.5)])
def test_a_gain_of_a_few_rows_loss_does_not_buy_trees(rows, share):
    """A sure 5% is the loss of 3.75 rows among 75, and of 12.5 among 250."""

    def candidate(loss, share):
        losses = np.full(5, loss)
        tally = Tally("loss", np.full(5, rows), losses, losses, loss_shifts=(losses - 0.6) ** 2)
        return Candidate(Objective(), np.zeros(1), tally, fit=LocalFit(share=share))

    assert choose_blend(candidate(0.6, 0.0), [candidate(0.57, 0.5)], 1.0).fit.share == share


def test_histograms_past_the_limit_are_refused_before_any_work():
    random = np.random.default_rng(0)
    data = Federation.from_arrays(random.normal(size=(3000, 400)), np.arange(3000) % 50, np.arange(3000) % 3)
    with pytest.raises(InputError, match=r"would need .* GB of histograms a round, and the limit is 1 GB"):
        evenfed.train(data, model="trees", set={"depth": 10, "bins": 255})


def test_contribute_says_that_trees_cannot_be_valued():
    with pytest.raises(InputError, match="--model trees takes no local steps"):
        evenfed.contribute(read(frame(200)), model="trees")


def test_the_estimators_use_trees_and_keep_their_attributes():
    x = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    y = np.where(x[:, 0] * x[:, 1] > 0, "same", "other")
    fitted = evenfed.FairClassifier().fit(x[:900], y[:900], clients=np.arange(900) % 3)
    assert fitted.score(x[900:], y[900:]) > 0.95
    assert (fitted.classes_.tolist(), fitted.n_features_in_, fitted.run_.model["weight"].shape) == (
        ["other", "same"],
        2,
        (2, 2),
    )


def test_compare_gives_trees_to_auto_and_its_references_and_says_that_rivals_lack_them():
    data, quick = read(frame()), {"seeds": 1, "trials": 1, "rounds": 50, "threads": 1, "set": {"depth": 4}}
    summary = evenfed.compare(data, algorithms="auto,fedavg", **quick).summary
    runs = {method["algorithm"]: method["runs"][0] for method in summary["methods"]}
    assert runs.pop("fedavg")["model"] == summary["model"] == "logistic"
    assert all(run["model"] in ("trees", "blend") and run["test"]["mean"] > 80 for run in runs.values())
    assert runs["auto"]["test"] == evenfed.train(data, rounds=50, set={"depth": 4}).summary["test"]
    assert "Pass --model logistic to compare the methods alone" in summary["verdict"][-1]
    only_trees = evenfed.compare(data, model="trees", **quick).summary
    assert [one["runs"][0]["model"] for one in only_trees["methods"]] == ["trees", "trees", "blend", "trees"]
    assert "named methods" not in only_trees["verdict"][-1]


def test_a_blend_is_listed_under_its_linear_parts_q_where_the_trees_have_none():
    summary = evenfed.train(CLINICS, client="clinic", target="readmitted", drop="patient").summary
    assert summary["model"] == "logistic" and summary["q"] > 0
    assert {one["q"] for one in summary["candidates"] if one["model"] == "blend"} == {summary["q"]}
