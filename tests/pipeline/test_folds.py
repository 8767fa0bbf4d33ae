"""Folds, held-out clients and ids: who is tested by which model, and what the figures are made of."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

import evenfed
from evenfed.data.parts import TEST, Fold
from evenfed.data.split import assign_folds, assign_parts
from tests.pipeline.test_resumable import assert_resumes_to_the_same_bits

ROLES = {"client": "site", "target": "y"}
PLAIN = {"model": "logistic", "q": 0, "l2": 0.01, "weighting": "size", "personalize": False}


def table(seed=0, sizes=(40, 70, 90, 60), classes=2):
    """Each site has an intercept of its own, so personal models pay."""
    draw, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    draw.shuffle(site)
    a, b = draw.normal(size=(2, len(site))).round(4)
    ward = draw.choice(["north", "south", "east"], len(site))
    y = 1.5 * a - b + (ward == "east") + 1.5 * (site % 2 - 0.5) + draw.logistic(size=len(site)) / 2
    if classes:
        y = np.array(["low", "high", "top"])[np.digitize(y, [0, 2][: classes - 1])]
    frame = pd.DataFrame({"site": [f"s{one}" for one in site], "a": a, "b": b, "ward": ward, "y": y})
    return frame.assign(b=frame["b"].mask(draw.random(len(site)) < 0.1))


@pytest.fixture
def train(tmp_path):
    def run(data, **options):
        roles = ROLES if isinstance(data, pd.DataFrame) else {}
        saving = {"out": tmp_path / "run", "overwrite": True, "report": False, "save_predictions": True}
        made = evenfed.train(data, threads=1, **roles, **saving | options)
        return made, pd.read_csv(tmp_path / "run/predictions.csv", index_col="row")

    return run


def folds_of(frame, count, seed=0, **reading):
    return assign_folds(evenfed.read(frame, **ROLES, **reading)._in(Fold(count)), seed)


SCORES = {
    "accuracy": lambda rows: 100 * metrics.accuracy_score(rows.target, rows.prediction),
    "balanced-accuracy": lambda rows: 100 * metrics.balanced_accuracy_score(rows.target, rows.prediction),
    "auc": lambda rows: 100 * metrics.roc_auc_score(rows.target == "low", rows.p_low),
    "rmse": lambda rows: metrics.root_mean_squared_error(rows.target, rows.prediction),
}


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"folds": 3, "subgroup": "ward"}),
        (2, {"folds": 2, "subgroup": "ward", "fair_over": "subgroup", "q": 2, "model": "logistic"}),
        (2, {"folds": 3, "metric": "auc", "model": "logistic", "secure": True}),
        (3, {"folds": 2, "metric": "balanced-accuracy", "algorithm": "ditto", "rounds": 20}),
        (0, {"folds": 3, "model": "linear"}),
        (0, {"folds": "clients", "model": "linear"}),
        (2, {"folds": 2, "model": "mlp", "hidden": "4", "rounds": 5}),
        (2, {"holdout_clients": "s1,s2", "subgroup": "ward", "model": "logistic"}),
        (0, {"holdout_clients": "s1", "folds": "clients", "model": "trees"}),
    ],
    ids=str,
)
def test_the_figures_can_be_recomputed_from_the_predictions(train, classes, options):
    frame = table(classes=classes)
    frame.loc[3, "y"] = None  # later rows keep their numbers
    run, rows = train(frame, **options)
    summary, score = run.summary, SCORES[run.summary["metric"]]
    assert rows.client.equals(frame.site[rows.index].rename("client").rename_axis("row"))
    assert rows.target.tolist() == pytest.approx(frame.y[rows.index].tolist())
    if "folds" in options:
        assert rows.index.tolist() == frame.index.drop(3).tolist()
    for part in filter(None, (summary, summary["unseen"])):
        own = {one["client"]: rows[rows.client == one["client"]] for one in part["clients"]}
        assert [one["test"] for one in part["clients"]] == list(map(len, own.values()))
        assert [one["score"] for one in part["clients"]] == pytest.approx(list(map(score, own.values())))
        assert part["test"]["mean"] == pytest.approx(np.mean(list(map(score, own.values()))))
        both = pd.concat(own.values())
        assert part["test"]["pooled"] == pytest.approx(
            score(both), abs=0.05 * (summary["metric"] == "auc") + 1e-5
        )
        if "subgroup" in options:
            groups = {ward: pytest.approx(score(own)) for ward, own in both.groupby(frame.ward)}
            assert {one["value"]: one["score"] for one in part["subgroups"]} == groups
        if classes == 2:
            brier = metrics.brier_score_loss(both.target == "low", both.p_low)
            assert part["evaluation"]["brier"] == pytest.approx(brier)


@pytest.mark.parametrize("classes", [2, 0])
def test_a_folds_targets_do_not_move_its_predictions(train, classes):
    frame = table(classes=classes)
    frame = pd.concat([frame, frame[:40]], ignore_index=True)  # copies, whose targets will come to differ
    fold = folds_of(frame, 3) == 1
    changed = frame.copy()
    draw = np.random.default_rng(1)
    changed.loc[fold, "y"] = (
        draw.choice(["low", "high"], fold.sum()) if classes else draw.normal(50, 9, fold.sum())
    )
    before, after = (train(one, folds=3)[1]["p_low" if classes else "prediction"] for one in (frame, changed))
    assert after[fold].tolist() == pytest.approx(before[fold].tolist(), abs=1e-12 if classes else 1e-4)
    assert np.abs(after - before)[~fold].mean() > 0.02


def test_each_fold_is_predicted_by_a_run_on_the_other_folds(train):
    frame = table()
    frame.loc[0, "a"] = 5.0  # it would move the scale, if its own fold's encoder saw it
    run, rows = train(frame, folds=3, **PLAIN)
    for fold in folds_of(frame, 3) == np.arange(3)[:, None]:
        other = evenfed.train(frame[~fold], **ROLES, split="100/0/0", **PLAIN)
        assert rows.p_low[fold].to_numpy() == pytest.approx(other.predict_proba(frame[fold])[:, 1], abs=1e-4)
    whole = evenfed.train(frame, **ROLES, split="100/0/0", **PLAIN)
    assert run.predict_proba(frame) == pytest.approx(whole.predict_proba(frame), abs=1e-4)


def test_a_named_method_learns_from_all_rows_outside_the_fold(train):
    options, frame = {"algorithm": "fedavg", "rounds": 10}, table()
    whole = evenfed.train(frame, **ROLES, split="100/0/0", **options)
    assert np.array_equal(
        train(frame, folds=2, **options)[0].predict_proba(frame), whole.predict_proba(frame)
    )


def test_a_left_out_client_gets_the_shared_model_of_a_run_without_it(train):
    frame = table()
    _, rows = train(frame, folds="clients", model="logistic")
    for _, own in frame.groupby("site"):
        other = evenfed.train(frame.drop(own.index), **ROLES, split="100/0/0", model="logistic")
        assert rows.p_low[own.index].to_numpy() == pytest.approx(other.predict_proba(own)[:, 1], abs=1e-6)


def test_held_out_clients_change_nothing_of_the_run(train):
    frame = table(sizes=(150, 70, 150, 150))
    held = frame.site == "s1"
    frame.loc[frame.index[held][:3], ["y", "ward"]] = "odd", "annex"
    run, rows = train(frame, holdout_clients="S1")
    other = evenfed.train(frame[~held], **ROLES, threads=1)
    assert run.summary["personalized"]
    assert run.summary["clients"] == other.summary["clients"]
    assert np.array_equal(run.predict_proba(frame), other.predict_proba(frame))
    (unseen,) = run.summary["unseen"]["clients"]
    assert (unseen["client"], unseen["train"], unseen["test"]) == ("s1", 0, held.sum())
    assert unseen["score"] == pytest.approx(100 * np.mean(other.predict(frame[held]) == frame.y[held]))
    assert unseen["no_skill"] == pytest.approx(100 * frame.y[held].value_counts(normalize=True).max())
    assert (rows.target == "odd").sum() == 3


def test_a_held_out_clients_odd_units_and_categories_are_named():
    def warnings(rows):
        run = evenfed.train(rows, **ROLES, holdout_clients="s1,s2", algorithm="fedavg", rounds=1)
        return " ".join(run.summary["warnings"])

    frame = table(classes=0)
    frame["a"], held = 70 + 8 * frame.a, frame.site == "s1"
    assert warnings(frame) == ""
    frame.loc[held, "a"] *= 2.2
    frame.loc[held, "ward"] = frame.ward[held].str[0]
    assert 'At "s1", column "a" is about 2.2 times as large' in warnings(frame)
    assert 'Column "ward" has values that no training row had' in warnings(frame)


def test_the_verdict_sets_shared_models_side_by_side_and_says_what_it_did_not_test():
    frame, options = table(sizes=(150, 70, 150, 150)), {"model": "logistic", "holdout_clients": "s1"}
    summary = evenfed.train(frame, **ROLES, **options).summary
    assert summary["shared"]["mean"] < summary["test"]["mean"] - 1
    assert f"{summary['shared']['mean']:.1f}% for those that trained" in summary["verdict"][-1]
    verdict = evenfed.train(frame, **ROLES, folds="clients", **options).summary["verdict"]
    assert "has personal models, which --folds 5 would test" in verdict[-2]


def test_a_class_that_a_fold_never_saw_counts_as_wrong(train):
    frame = table()
    frame.loc[5, "y"] = "lone"
    run, rows = train(frame, folds=2, model="logistic")
    assert run.classes.tolist() == ["high", "lone", "low"]
    assert rows.p_lone[5] < 1e-8 and rows.prediction[5] != "lone"
    assert np.mean(rows.target == rows.prediction) > 0.8  # the other classes kept their columns


def test_a_clients_interval_is_that_of_four_fifths_of_its_rows(train):
    for one in train(table(), folds=2, **PLAIN)[0].summary["clients"]:
        rows = 0.8 * one["test"]
        limits = proportion_confint(rows * one["score"] / 100, rows, method="agresti_coull")
        assert [one["low"], one["high"]] == pytest.approx(100 * np.array(limits), abs=0.25)


def test_guessing_ranks_no_rows_though_the_folds_base_rates_differ(train):
    run, _ = train(table(), folds=4, metric="auc", **PLAIN)
    assert [one["no_skill"] for one in run.summary["clients"]] == [50] * 4


def test_guessing_is_out_of_fold_too(train):
    frame = table(classes=0)
    run, _ = train(frame, folds=3, algorithm="fedavg", rounds=1)
    own, folds = (frame.site == "s0").to_numpy(), folds_of(frame, 3)
    errors = [frame.y[own & (folds == one)] - frame.y[own & (folds != one)].mean() for one in range(3)]
    assert run.summary["clients"][0]["no_skill"] == pytest.approx(
        np.sqrt(np.mean(pd.concat(errors) ** 2)), 1e-5
    )


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=5),
    st.integers(2, 7),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_folds_are_even_within_a_client_and_keep_groups_whole(sizes, count, per_group, seed):
    clients = np.repeat(np.arange(len(sizes)), np.array(sizes) * per_group)
    groups, X = np.arange(len(clients)) // per_group, np.arange(len(clients), dtype=float)[:, None]
    rows = evenfed.Federation.from_arrays(X, X[:, 0] + 0.5, clients, groups=groups, task="regression")
    tested = np.array([assign_parts(rows._in(Fold(count, one)), seed) == TEST for one in range(count)])
    assert (tested.sum(axis=0) == 1).all()
    folds = tested.argmax(axis=0)
    assert (np.ptp(folds.reshape(-1, per_group), axis=1) == 0).all()
    for client in range(len(sizes)):
        assert np.ptp(np.bincount(folds[clients == client], minlength=count)) <= per_group


def test_a_client_with_fewer_rows_than_folds_is_still_tested(train):
    run, rows = train(table(sizes=(1, 3, 60, 60)), folds=5, model="logistic")
    assert [one["test"] for one in run.summary["clients"]] == [1, 3, 60, 60] and len(rows) == 124
    assert any(
        one.startswith("2 clients have fewer rows than there are folds") for one in run.summary["warnings"]
    )


def test_a_share_of_clients_follows_from_the_seed():
    def unseen(share, seed):
        run = evenfed.train(frame, **ROLES, algorithm="fedavg", rounds=1, holdout_clients=share, seed=seed)
        return [one["client"] for one in run.summary["unseen"]["clients"]]

    frame = table(sizes=[12] * 20)
    assert len(unseen(0.25, 0)) == 5 and unseen("25%", 0) == unseen(0.25, 0) != unseen(0.25, 1)


@pytest.mark.parametrize("options", [{"folds": 2}, {"folds": "clients", "holdout_clients": "s0"}], ids=str)
def test_folds_resume_to_the_same_bits(tmp_path, monkeypatch, options):
    data, options = evenfed.read(table(), **ROLES), {"model": "logistic", "save_predictions": True, **options}
    assert_resumes_to_the_same_bits(data, tmp_path, same_work=False, **options)
    assert (tmp_path / "broken/predictions.csv").read_bytes() == (
        tmp_path / "whole/predictions.csv"
    ).read_bytes()


def sides(frame, seed=0, fold=None, **reading):
    rows = evenfed.read(frame, **ROLES, id="id", **reading)
    return pd.Series(assign_parts(rows._in(fold) if fold else rows, seed, need_validation=True), frame.key)


@pytest.mark.parametrize("fold", [None, Fold(5, 2)])
def test_a_rows_side_follows_from_its_id_and_the_seed_alone(fold):
    frame = table(sizes=[1000] * 4).assign(id=np.arange(4000), key=np.arange(4000))
    whole = sides(frame, fold=fold, drop="key")
    assert np.bincount(whole) / 4000 == pytest.approx([0.6, 0.2, 0.2], abs=0.03)
    some = frame.sample(500, random_state=0)
    some = some.assign(y=some.y.to_numpy()[::-1], site="other", id=some.id.map("{:06}".format))
    assert sides(some, fold=fold, drop="key").equals(whole[some.key])
    grouped = some.assign(id=some.key.map("{:_}".format).str.replace("_", " "))
    assert sides(grouped, fold=fold, drop="key").equals(whole[some.key])
    assert 0.35 < np.mean(sides(frame, 1, fold, drop="key") == whole) < 0.55


def test_with_ids_a_group_stays_on_its_side_as_it_grows():
    frame = table(sizes=[300]).assign(id=np.arange(300), key=np.arange(300) % 100)
    first, grown = sides(frame[:100], group="key"), sides(frame, group="key")
    assert grown.tolist() == first.tolist() * 3 and first.nunique() == 3


def test_predictions_stay_with_their_run_and_a_users_own_file_is_left(train, cli, tmp_path):
    quick, file = {"algorithm": "fedavg", "rounds": 1}, tmp_path / "run/predictions.csv"
    train(table(), **quick)
    table().to_csv(tmp_path / "rows.csv", index=False)
    assert cli("predict", file.parent, "rows.csv", "--out", file).status == 2
    evenfed.load(tmp_path / "run").save(tmp_path / "copy")
    assert (tmp_path / "copy/predictions.csv").read_bytes() == file.read_bytes()
    evenfed.train(table(), **ROLES, **quick, out=file.parent, overwrite=True)
    assert not file.exists()
    file.write_text("prediction\nlow\n")
    evenfed.train(table(), **ROLES, **quick, out=file.parent, overwrite=True)
    assert file.read_text() == "prediction\nlow\n"


def test_a_held_out_client_is_exported_with_the_shared_model(train, tmp_path):
    run, _ = train(table(), holdout_clients="s1", algorithm="ditto", rounds=2)
    own, shared = (
        evenfed.export(run, tmp_path / "a.onnx", client="s1"),
        evenfed.export(run, tmp_path / "b.onnx"),
    )
    assert own.read_bytes() == shared.read_bytes()


def test_adapting_says_that_it_can_undo_fairness_over_subgroups():
    frame = table(sizes=(150, 150, 150, 150))
    new, fair = frame.site == "s1", {"subgroup": "ward", "fair_over": "subgroup"}
    run = evenfed.train(frame[frame.site.isin(["s0", "s2"])], **ROLES, **fair, **PLAIN | {"q": 1})
    summary = evenfed.adapt(run, frame[new]).summary
    assert "a personal model can undo that" in summary["verdict"][1]
    assert "the shared model's" in summary["coefficients"]["notes"][-1]


def test_the_page_draws_forest_plots(cli, tmp_path):
    table().replace("s1", "<b>=1").to_csv("rows.csv", index=False)
    flags = "--client site --target y --folds 2 --holdout-clients s0 --model logistic --out run"
    done = cli("train", "rows.csv", *flags.split())
    assert (
        done.status == 0
        and "out of fold, in 2 folds" in done.out
        and "Clients that never trained" in done.out
    )
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;=1 (70)</text>" in page and "s0 (40)</text>" in page and "<b>=1" not in page
    assert page.count(">mean client</text>") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--folds 1", "--folds must be a whole number from 2 to 100, or clients, not '1'"),
        ("--folds sites", "or clients, not 'sites'"),
        ("--folds 50", "too few rows for --folds 50"),
        ("--folds 3 --split 80/20", "takes the place of --split"),
        ("--folds clients --secure", "would undo --secure"),
        ("--folds clients --holdout-clients s0,s1", "needs two clients or more"),
        ("--holdout-clients s9", 'names "s9", which is no client'),
        ("--holdout-clients 20", "a share such as 0.2 or 20%"),
        ("--holdout-clients 0.99", "leaves none of 3 clients to train"),
        (
            "--id twice",
            'line 31: "r0" in column "twice" is also the id of the same client\'s row at rows.csv, line 2',
        ),
        ("--id gap", 'line 4: the empty cell in column "gap" names no row'),
        ("--id y", "--target and --id both name"),
        ("--folds 2 --epsilon 1 --schema s.toml", "does not cover --folds"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, flags, message):
    frame = table(sizes=(10, 10, 10)).assign(site=["s0", "s1", "s2"] * 9 + ["s1", "s2", "s0"])
    ids = pd.Series([f"r{row}" for row in range(30)])
    frame.assign(twice=ids.replace("r29", "r0"), gap=ids.replace("r2", "")).to_csv("rows.csv", index=False)
    done = cli("train", "rows.csv", "--client", "site", "--target", "y", *flags.split())
    assert done.status == 2 and message in done.err.splitlines()[-1]
    assert not (tmp_path / "runs").exists()


def test_noise_does_not_beat_guessing_though_a_balanced_clients_guess_falls_below_chance():
    for seed in range(4):
        draw = np.random.default_rng(seed)
        data = evenfed.Federation.from_arrays(
            draw.normal(size=(384, 3)), np.arange(384) % 2, np.arange(384) // 32
        )
        summary = evenfed.train(data, folds=5, seed=seed, threads=1, **PLAIN).summary
        assert summary["no_skill"]["mean"] < 45
        assert "is clearly better than guessing" not in summary["verdict"][0]


def test_the_reasons_are_said_to_be_the_saved_models_and_fixed_folds_choose_nothing(cli, tmp_path):
    table().to_csv("rows.csv", index=False)
    flags = (
        "--client site --target y --folds 2 --model logistic --q 0 --l2 0 --weighting size --no-personalize"
    )
    out = " ".join(cli("train", "rows.csv", *flags.split(), "--out", "run").out.split())
    assert "What auto chose for the saved model, and why" in out
    assert "The 2 folds were fitted separately: logistic in 2; q = 0; personal models in none." in out
    assert "are those of the saved model" in (tmp_path / "run/report.html").read_text()
