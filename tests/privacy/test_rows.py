"""Runs that protect rows, in one process."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import evenfed
from evenfed.data.public.rows import load_public
from evenfed.options import DataOptions, TrainOptions
from evenfed.pipeline.private import PrivateJob
from evenfed.pipeline.private_rows import local_rows
from evenfed.privacy.guarantee import guarantee_of
from evenfed.privacy.release import Release
from evenfed.privacy.statistics import RowCounts
from evenfed.progress import QUIET
from tests.privacy.cases import COST, ILL, patients, phones

NO_NOISE = {"epsilon": 1e9, "split_column": "part"}
FLAGS = ["--client", "site", "--target", "ill", "--drop", "cost", "--schema", "schema.toml"]


def inputs(frame):
    dose = frame["dose"].to_numpy()
    wards = [frame["ward"] == ward for ward in "ab"]
    return np.column_stack([frame["age"], np.nan_to_num(dose), np.isnan(dose), *wards])


def test_without_noise_the_model_is_near_the_pooled_one(schema):
    frame = patients()
    train = frame.filter(part="train")
    ours = evenfed.train(frame, schema=schema, **ILL, **NO_NOISE).predict_proba(frame)[:, 1]
    pooled = (
        LogisticRegression(C=1e6, max_iter=1000).fit(inputs(train), train["ill"]).predict_proba(inputs(frame))
    )
    assert np.abs(ours - pooled[:, 1]).mean() < 0.01
    ours = evenfed.train(frame, schema=schema, **COST, **NO_NOISE).predict(frame)
    assert (
        np.abs(ours - LinearRegression().fit(inputs(train), train["cost"]).predict(inputs(frame))).mean()
        < 0.7
    )


@pytest.mark.parametrize("options", [{}, {"secure": True}, {"weighting": "uniform"}])
def test_without_noise_q_gives_the_losses_that_it_gives_without_privacy(options, schema):
    frame, options = patients(), {"weighting": "size", "split_column": "part", **COST} | options

    def errors(**more):
        squares = (evenfed.train(frame, **options, **more).predict(frame) - frame["cost"].to_numpy()) ** 2
        own = (
            frame.with_columns(square=squares)
            .filter(part="train")
            .group_by("site")
            .agg(pl.col("square").mean())
        )
        return own.sort("site")["square"].sqrt().to_numpy()

    plain = [errors(q=q, l2=0, model="linear", personalize=False) for q in (0, 5)]
    assert plain[1][-1] < 0.85 * plain[0][-1]
    assert errors(q=5, epsilon=1e9, schema=schema) == pytest.approx(plain[1], rel=0.02)


@pytest.mark.parametrize("secure", [False, True])
def test_q_helps_the_worst_client_through_the_noise(secure, schema):
    frame, last = patients((3000, 3000, 3000, 1500)), patients((0, 0, 0, 5000), seed=1)
    runs = (
        evenfed.train(frame, q=q, epsilon=1, schema=schema, secure=secure, rounds=30, **COST) for q in (0, 3)
    )
    errors = [np.sqrt(np.mean((run.predict(last) - last["cost"].to_numpy()) ** 2)) for run in runs]
    assert errors[1] < 0.85 * errors[0]


@pytest.mark.parametrize(
    ("metric", "model", "within"),
    [("accuracy", None, 0.01), ("accuracy", "svm", 0.01), ("balanced-accuracy", None, 0.01),
     ("auc", None, 1.0), ("loss", None, 0.002), ("rmse", None, 0.01), ("mae", None, 0.01)],
)  # fmt: skip
def test_without_noise_scores_are_those_of_the_test_rows(metric, model, within, schema):
    frame, roles = patients((1200, 800, 600, 400)), COST if metric in ("rmse", "mae") else ILL
    run = evenfed.train(frame, schema=schema, metric=metric, model=model, rounds=20, **roles, **NO_NOISE)

    def score(rows):
        truth, said = rows[roles["target"]].to_numpy(), run.predict(rows)
        if roles is COST:
            return np.mean(np.abs(said - truth) ** (power := 1 + (metric == "rmse"))) ** (1 / power)
        if "accuracy" in metric:
            return 100 * (
                np.mean(said == truth) if metric == "accuracy" else balanced_accuracy_score(truth, said)
            )
        chances = run.predict_proba(rows)[:, 1]
        if metric == "auc":
            return 100 * roc_auc_score(truth, chances)
        return -np.log(np.where(truth == "yes", chances, 1 - chances)).mean()

    for entry in run.summary["clients"]:
        own = frame.filter(site=entry["client"], part="test")
        assert entry["score"] == pytest.approx(score(own), abs=within)
        assert (entry["test"], entry["train"]) == (
            len(own),
            len(frame.filter(site=entry["client"], part="train")),
        )
    assert run.summary["test"]["pooled"] == pytest.approx(score(frame.filter(part="test")), abs=within)


def test_intervals_hold_the_noise(schema):
    frame, fresh = patients((250,) * 8), patients((2000,) * 8, seed=1)
    covered, widths = [], {}
    for epsilon in [1e9] + [1] * 25:
        run = evenfed.train(frame, epsilon=epsilon, schema=schema, rounds=3, seed=len(covered), **ILL)
        right = (run.predict(fresh) == fresh["ill"].to_numpy()).reshape(8, -1).mean(axis=1) * 100
        scored = [
            (one, true) for one, true in zip(run.summary["clients"], right, strict=True) if one["score"]
        ]
        covered += [one["low"] <= true <= one["high"] for one, true in scored]
        widths[epsilon] = np.mean([one["high"] - one["low"] for one, _ in scored])
    assert np.mean(covered) > 0.92 and widths[1] > 1.3 * widths[1e9]


def test_a_client_that_the_noise_drowns_has_no_score_and_the_verdict_says_so(schema):
    summary = evenfed.train(patients((900, 900, 900, 6)), epsilon=1, schema=schema, **ILL).summary
    assert [one["score"] is None for one in summary["clients"]] == [False, False, False, True]
    assert "leave out 1 client with too few test rows" in summary["verdict"][1]
    assert "ε = 1 and δ = 1e-05, for adding or removing one row" in summary["verdict"][2]


@pytest.mark.parametrize(("secure", "total"), [(False, 4**0.5), (True, (4 / 3) ** 0.5)])
def test_sites_add_all_the_noise_or_enough_for_any_three(secure, total, schema):
    options = TrainOptions(epsilon=1, schema=schema, secure=secure)
    job = PrivateJob(options, guarantee_of(options), QUIET)
    backend = local_rows(
        load_public(patients((9, 9, 9, 9)), DataOptions(**ILL), job.guarantee.schema, 0, True), job
    ).backend
    request = Release(np.arange(4), RowCounts(), "train", 5.0, 3, 0, np.zeros((4, 0)), np.ones(4))
    sums = [reply.sums for reply in backend.exchange([request] * 300)]
    assert np.std(sums, axis=0).mean() == pytest.approx(5 * total, rel=0.07)


@pytest.mark.parametrize("unit", ["row", "client"])
def test_once_the_releases_are_fixed_the_rows_show_nowhere(unit, cli, schema, monkeypatch, tmp_path):
    """So all that is printed or saved, checkpoints too, is a function of the releases."""
    for module in ("release", "client_release"):
        monkeypatch.setattr(f"evenfed.privacy.{module}.noised", lambda sums, _: sums * 0 + 60)
    monkeypatch.setattr("evenfed.pipeline.resumable._clear", lambda _: None)
    other = patients((5, 600, 30, 1) + (7,) * (unit == "client"), seed=1).with_columns(dose=pl.lit("lots"))
    other[0, "ward"], other[1, "ill"], other[2, "age"] = "leprosy", "dead", 1e12
    found = []
    for frame in (patients(), other):
        frame.write_csv(tmp_path / "a.csv")
        done = cli(
            "train",
            "a.csv",
            *FLAGS,
            "--epsilon",
            20,
            "--q",
            1,
            "--privacy-unit",
            unit,
            "--rounds",
            3,
            "--out",
            "run",
        )
        files = {path.name: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
        found.append((done, files))
        (tmp_path / "run").rename(tmp_path / f"run-{len(found)}")
    assert [name for name, content in found[0][1].items() if content != found[1][1][name]] == []
    assert found[0] == found[1] and found[0][0].status == 0 and len(found[0][1]) > 8


@pytest.mark.parametrize("unit", ["row", "client"])
def test_a_category_of_one_row_is_in_no_file_or_line(unit, cli, schema, tmp_path):
    frame = phones()
    frame[0, "ward"], frame[1, "ill"], frame[2, "age"] = "leprosy", "leprosy", 98765.0
    frame.write_csv(tmp_path / "a.csv")
    done = cli(
        "train", "a.csv", *FLAGS, "--epsilon", 5, "--privacy-unit", unit, "--rounds", 3, "--out", "run"
    )
    everything = [
        done.out.encode(),
        done.err.encode(),
        *(path.read_bytes() for path in (tmp_path / "run").iterdir()),
    ]
    assert done.status == 0 and not any(b"leprosy" in one or b"98765." in one for one in everything)
    assert any(b"phone7" in one for one in everything) == (unit == "row")


@pytest.mark.parametrize(
    "options", [{"q": 1}, {"secure": True}, {"privacy_unit": "client", "clients_per_round": 2}]
)
def test_a_resumed_run_repeats_what_it_released(options, schema, entropy, monkeypatch, tmp_path):
    options = {"epsilon": 30, "schema": schema, "rounds": 6, "report": False, **ILL} | options
    whole, left = evenfed.train(patients(), **options), [4]

    def advance(*_):
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    entropy()
    monkeypatch.setattr(
        "evenfed.engine.loop.Engine.step",
        lambda engine, learners, step=evenfed.engine.loop.Engine.step: (advance(), step(engine, learners)),
    )
    with pytest.raises(KeyboardInterrupt):
        evenfed.train(patients(), out=tmp_path / "run", **options)
    # The noise goes on where it stopped, so one more draw anywhere would change all that follows.
    resumed = evenfed.train(patients(), out=tmp_path / "run", resume=True, **options)
    again = evenfed.train(patients(), out=tmp_path / "run", resume=True, **options)
    for run in (resumed, again):
        assert np.array_equal(run.model["weight"], whole.model["weight"])
        assert json.dumps(run.summary["test"]) == json.dumps(whole.summary["test"])


def test_a_checkpoint_of_other_steps_is_not_done_again(schema, monkeypatch, tmp_path):
    options = {"epsilon": 1, "schema": schema, "out": tmp_path / "run", **ILL}
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("evenfed.pipeline.private_rows.score_rows", lambda *_: 1 / 0)
        evenfed.train(patients(), **options)
    monkeypatch.setattr("evenfed.privacy.scaling.MEANS", 0.05)
    with pytest.raises(evenfed.InputError, match="would spend more than --epsilon"):
        evenfed.train(patients(), resume=True, **options)


def test_a_stored_run_clips_new_rows_as_training_did(schema, tmp_path):
    run = evenfed.train(patients(), epsilon=5, schema=schema, out=tmp_path / "run", **COST)
    rows = {"age": [120, 5000, 60, 60], "dose": [1, 1, 1, 1], "ward": ["a", "A", "z", None]}
    found = evenfed.load(tmp_path / "run").predict(rows)
    assert found[0] == found[1] and found[2] == found[3] and list(found) == list(run.predict(rows))
    assert (
        run.summary["format"] == 3
        and evenfed.train(patients(), algorithm="fedavg", rounds=1, **ILL).summary["privacy"] is None
    )


def test_a_schema_that_misses_a_columns_values_is_noticed_through_the_noise(schema):
    frame = patients((3000, 3000, 3000)).with_columns(ward=pl.lit("elsewhere"))
    (warning,) = evenfed.train(frame, epsilon=2, schema=schema, rounds=2, **ILL).summary["warnings"]
    assert warning.startswith('Most cells are empty or unknown to the schema in "ward".')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--delta 0.5", "too large to protect anything"),
        ("--delta 0.005", "Pass --delta 0.0001 or less"),
        ("--model trees", "does not cover trees"),
        ("--model mlp", "pass --privacy-unit client"),
        ("--algorithm afl", "does not cover afl"),
        ("--algorithm fedadam", "does not cover fedadam"),
        ("--algorithm fedavg --q 1", "Use --algorithm qfedavg"),
        ("--personalize", "does not cover personal models"),
        ("--local-epochs 2", "Leave out --local-epochs"),
        ("--clients-per-round 3", "Leave out --clients-per-round"),
        ("--no-standardize", "Leave out --no-standardize"),
        ("--task regression", "needs min and max in place of values"),
        ("--categorical age", "gives it a range"),
        ("--privacy-unit client --secure", "runs in one process"),
        ("--privacy-unit client --backend flower", "runs in one process"),
        ("--privacy-unit client --weighting size", "Leave out --weighting size"),
    ],
)
def test_what_the_guarantee_does_not_cover_gets_one_line(flags, message, cli, schema, tmp_path):
    patients().write_csv(tmp_path / "a.csv")
    done = cli("train", "a.csv", *FLAGS, "--epsilon", 1, *flags.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1) and message in done.err
    assert not (tmp_path / "runs").exists()


def test_neither_epsilon_nor_a_schema_goes_without_the_other(cli, schema):
    assert "evenfed schema DATA" in cli("train", "--epsilon", 1).err
    for flags in (["--schema", schema], ["--delta", 1e-6], ["--privacy-unit", "client"]):
        for command in ("train", "compare"):
            assert f"{flags[0]} is for differential privacy. Add --epsilon" in cli(command, *flags).err


def test_compare_scores_on_the_true_test_rows_and_says_that_it_is_not_private(cli, schema, tmp_path):
    (frame := patients()).write_csv(tmp_path / "a.csv")
    flags = [*FLAGS, "--split-column", "part", "--seeds", 3, "--threads", 1, "--rounds", 20]
    done = cli("compare", "a.csv", *flags, "--epsilon", "0.01,1e9", "--q", 2, "--out", "cost", "--json")
    methods = {(one["epsilon"], one["q"]): one["test"] for one in json.loads(done.out)["methods"]}
    assert list(methods) == [(epsilon, q) for q in (0, 2) for epsilon in (0.01, 1e9, None)]
    test, run = frame.filter(part="test"), evenfed.train(frame, schema=schema, rounds=20, **ILL, **NO_NOISE)
    assert methods[1e9, 0]["pooled"] == pytest.approx(
        100 * np.mean(run.predict(test) == test["ill"].to_numpy())
    )
    assert methods[0.01, 0]["pooled"] + 5 < methods[None, 0]["pooled"]
    page = (tmp_path / "cost/report.html").read_text()
    assert "Who pays for privacy (not private)" in page and "The worst tenth against ε" in page
    assert "is not private" in done.err and cli("report", "cost").status == 0
    assert (tmp_path / "cost/report.html").read_text() == page


@pytest.mark.parametrize(("secure", "most_lost"), [(False, 1.5), (True, 0.7)])
def test_on_stroke_epsilon_1_costs_little(secure, most_lost, shared, cli, tmp_path):
    roles = {"client": "COUNTRY", "target": "DIED", "drop": "HOSPNUM,ID14,TD"}
    cli("schema", shared / "stroke/ist.csv", "--out", "s.toml")
    frame = pl.read_csv(shared / "stroke/ist.csv", infer_schema=False)
    train, test = frame.filter(pl.int_range(len(frame)) % 5 > 0), frame.gather_every(5)
    private = {"epsilon": 1, "schema": tmp_path / "s.toml", "secure": secure, "rounds": 30}
    plain = {"q": 0, "weighting": "size", "model": "logistic", "personalize": False}
    runs = (evenfed.train(train, split="100/0/0", **roles, **one) for one in (plain, private))
    without, with_it = (100 * roc_auc_score(test["DIED"], run.predict_proba(test)[:, 1]) for run in runs)
    assert without - with_it < most_lost


def test_a_class_that_the_schema_misspells_is_noticed_through_the_noise(schema):
    frame = patients().with_columns(pl.col("ill").replace("yes", "Y"))
    (warning,) = evenfed.train(frame, epsilon=5, schema=schema, rounds=2, **ILL).summary["warnings"]
    assert warning.startswith('No rows show through the noise for the class "yes".')


def test_noise_alone_gives_none_of_many_clients_a_score(schema):
    summary = evenfed.train(
        phones(2000, 5), epsilon=1, schema=schema, rounds=1, split="100/0/0", **ILL
    ).summary
    assert summary["uncertainty"]["unscored"] == 2000


def test_balanced_accuracy_never_leaves_out_a_class_that_the_noise_hides(schema):
    schema.write_text(schema.read_text().replace('["no", "yes"]', '["no", "yes", "dead"]'))
    frame = patients((2000, 2000)).with_columns(
        ill=pl.when(pl.int_range(4000) % 200 > 0).then("ill").otherwise(pl.lit("dead"))
    )
    summary = evenfed.train(
        frame, epsilon=1, schema=schema, rounds=2, metric="balanced-accuracy", **ILL
    ).summary
    assert summary["test"]["mean"] is None


def test_a_run_is_not_resumed_on_another_file_or_other_clients(schema, tmp_path):
    options = {"epsilon": 1, "schema": schema, "rounds": 1, "out": tmp_path / "run", "resume": True, **ILL}
    patients().write_csv(tmp_path / "a.csv")
    evenfed.train(tmp_path / "a.csv", **options)
    for name, frame, differing in (("b.csv", patients(), "name"), ("a.csv", patients((9, 9)), "clients")):
        frame.write_csv(tmp_path / name)
        with pytest.raises(evenfed.InputError, match=f"the data differs in its {differing}"):
            evenfed.train(tmp_path / name, **options)


def test_an_estimator_is_refused(schema):
    with pytest.raises(evenfed.InputError, match="cannot be private"):
        evenfed.FairClassifier(options={"epsilon": 1, "schema": schema}).fit(np.eye(4), [0, 1, 0, 1])
