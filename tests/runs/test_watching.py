"""`callback` and `--track-clients`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import evenfed
from evenfed import InputError
from evenfed.backends.local import LocalBackend
from evenfed.rules.afl import AFL
from tests.runs.helpers import QUICK, TRAIN, bits, interrupted_after, listing, refused

NAMES = ["=SUM(A1)", "007", 'St. "Mary", Bern']
SIZES = np.array([50, 100, 150])
X = np.random.default_rng(0).normal(size=(300, 3))
CLIENTS = np.repeat(NAMES, SIZES)
Y = (X[:, 0] + (CLIENTS == "007") * X[:, 1] > 0).astype(int)
PARTS = np.resize(["train", "train", "train", "validation", "test"], 300)
DATA = evenfed.Federation.from_arrays(X, Y, CLIENTS, split=PARTS)
NAMED = {"algorithm": "fedavg", "rounds": 7, "eval_every": 3}
FOLDS = {"model": "logistic", "folds": 2, "q": 1, "weighting": "size", "personalize": False}


def train(data=DATA, **options):
    return evenfed.train(data, **{"threads": 1, "report": False} | options)


def by_round(run, column):
    found = {}
    for row in run.client_history:
        found.setdefault(row["round"], {})[row["client"]] = row[column]
    return found


def test_a_record_has_the_validation_figures_of_that_rounds_model():
    records = []
    run = train(**NAMED, callback=records.append, track_clients=True)
    assert [(one["round"], one["stage"], one["fold"]) for one in records] == [
        (n, "training", None) for n in (3, 6, 7)
    ]
    for record in records:
        chances = train(**NAMED | {"rounds": record["round"]}).predict_proba(X)[np.arange(300), Y]
        own = {name: chances[(name == CLIENTS) & (PARTS == "validation")] for name in NAMES}
        assert record["scores"] == pytest.approx({name: 100 * np.mean(own[name] > 0.5) for name in NAMES})
        assert record["losses"] == pytest.approx(
            {name: -np.log(own[name]).mean() for name in NAMES}, rel=1e-4
        )
        assert by_round(run, "score")[record["round"]] == record["scores"]
        assert by_round(run, "loss")[record["round"]] == record["losses"]
    assert by_round(run, "weight") == dict.fromkeys(
        (3, 6, 7), pytest.approx(dict(zip(NAMES, SIZES / 300, strict=True)))
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"model": "trees"}, {"model": "mlp", "rounds": 4}, {"algorithm": "ditto", "rounds": 4}],
    ids=["auto", "trees", "network", "ditto"],
)
def test_watching_hears_every_pass_of_the_history_and_changes_no_result(options, tmp_path):
    heard = []

    def meddle(record):
        heard.append((record["round"], record["stage"], np.mean([*record["scores"].values()])))
        record["scores"].clear()
        record.clear()

    watched = train(**options, callback=meddle, track_clients=True, out=tmp_path / "watched")
    plain = train(**options, out=tmp_path / "plain")
    passes = [row for row in plain.history if row["validation_mean"] is not None]
    assert heard and heard == [
        (one["round"], one["stage"], pytest.approx(one["validation_mean"])) for one in passes
    ]
    scored = {number for number, scores in by_round(watched, "score").items() if None not in scores.values()}
    assert scored == {row["round"] for row in passes}
    unequal = dict.fromkeys(["seconds", "job"])
    assert (watched.summary | unequal, watched.history) == (plain.summary | unequal, plain.history)
    assert np.array_equal(watched.predict_proba(X, CLIENTS), plain.predict_proba(X, CLIENTS))
    assert plain.client_history is None


@pytest.mark.parametrize("secure", [False, True])
def test_afls_weights_are_its_lambda(secure):
    losses = []

    class Spied(AFL):
        def weigh(self, state, reports):
            losses.append(reports.losses.copy())
            return super().weigh(state, reports)

    train(algorithm=Spied(gamma=0.2), rounds=5)
    run = train(
        algorithm="afl", set={"gamma": 0.2}, rounds=5, eval_every=1, secure=secure, track_clients=True
    )
    # While no weight reaches 0, projecting on the simplex only takes off the mean.
    moves = 0.2 * (losses - np.mean(losses, axis=1, keepdims=True))
    weights = [list(one.values()) for one in by_round(run, "weight").values()]
    np.testing.assert_allclose(weights, 1 / 3 + np.cumsum(moves, axis=0) - moves, atol=1e-6)
    assert np.ptp(weights[-1]) > 0.005


@pytest.mark.parametrize("algorithm", ["qfedavg", "fedadam", "scaffold"])
def test_a_client_outside_the_round_has_a_weight_of_0(algorithm):
    sampled = train(**NAMED | {"algorithm": algorithm}, clients_per_round=1, track_clients=True)
    assert [sorted(one.values()) for one in by_round(sampled, "weight").values()] == [[0, 0, 1]] * 3


def test_a_rule_without_weights_leaves_those_cells_empty():
    unweighed = train(**NAMED | {"algorithm": "median"}, track_clients=True)
    assert [row["weight"] for row in unweighed.client_history] == [None] * 9


def test_without_validation_rows_each_round_has_its_weights_and_the_callback_is_warned_of(caplog):
    data, records = evenfed.Federation.from_arrays(X, Y, CLIENTS, split="80/20"), []
    run = train(data, **NAMED, clients_per_round=2, track_clients=True, callback=records.append)
    assert [row["round"] for row in run.client_history] == sorted([*range(1, 8)] * 2)
    assert [sum(one.values()) for one in by_round(run, "weight").values()] == pytest.approx([1] * 7)
    assert {(row["score"], row["loss"]) for row in run.client_history} == {(None, None)}
    assert not records and "never called" in caplog.text


def test_folds_are_heard_by_their_numbers_and_the_saved_model_is_tracked():
    data, records = evenfed.Federation.from_arrays(X, Y, CLIENTS), []
    run = train(data, **FOLDS, callback=records.append, track_clients=True)
    assert list(dict.fromkeys(one["fold"] for one in records)) == [1, 2, None]
    assert by_round(run, "score") == {one["round"]: one["scores"] for one in records if not one["fold"]}


@pytest.mark.parametrize(
    ("options", "kind"),
    [(NAMED, InputError), (NAMED, KeyboardInterrupt), (FOLDS, InputError), (FOLDS, StopIteration)],
)
def test_a_callbacks_exception_comes_as_it_is_and_the_run_resumes_from_there(options, kind, tmp_path):
    data, error, whole, parts = evenfed.Federation.from_arrays(X, Y, CLIENTS), kind("mine"), [], []

    def stop(record):
        parts.append(record)
        if len(parts) == 2:
            raise error

    options = options | {"track_clients": True}
    train(data, **options, out=tmp_path / "whole", callback=whole.append)
    with pytest.raises(kind) as caught:
        train(data, **options, out=tmp_path / "parts", callback=stop)
    assert caught.value is error and error.__context__ is None
    train(data, **options, out=tmp_path / "parts", resume=True, callback=parts.append)
    assert parts == whole
    assert bits(tmp_path / "parts") == bits(tmp_path / "whole")


def test_a_callback_is_no_part_of_the_command_or_the_job_and_no_more_is_asked_of_clients(cli, monkeypatch):
    asked, exchange = [], LocalBackend.exchange
    monkeypatch.setattr(LocalBackend, "exchange", lambda *call: asked.append(1) or exchange(*call))
    options = {
        "client": "clinic",
        "target": "readmitted",
        "drop": "patient",
        "algorithm": "qfedavg",
        "rounds": 8,
    }
    plain = train(TRAIN[1], **options, out="plain")
    count = len(asked)
    with interrupted_after(4), pytest.raises(KeyboardInterrupt):
        train(TRAIN[1], **options, out="run", callback=len)
    assert cli(*QUICK, "--out", "run", "--resume").status == 0
    assert bits("run") == bits("plain")
    asked.clear()
    watched = train(TRAIN[1], **options, callback=len, track_clients=True)
    assert watched.summary["command"].replace(" --track-clients", "") == plain.summary["command"]
    assert len(asked) == count


def test_the_file_keeps_names_as_text_and_is_saved_again_after_loading(tmp_path):
    run = train(**NAMED, track_clients=True)
    run.save(tmp_path / "first", report=False)
    with (tmp_path / "first/client_history.csv").open() as file:
        header, *lines = csv.reader(file)
    assert header == ["round", "client", "score", "loss", "weight"]
    assert [line[:2] for line in lines[:3]] == [["3", "007"], ["3", "'=SUM(A1)"], ["3", NAMES[2]]]
    loaded = evenfed.load(tmp_path / "first")
    assert loaded.client_history == run.client_history
    loaded.save(tmp_path / "second", report=False)
    assert bits(tmp_path / "second") == bits(tmp_path / "first")
    (tmp_path / "first/client_history.csv").write_text(",".join(header) + "\nthree,a,1,1,1\n")
    with pytest.raises(InputError, match=r"client_history\.csv is damaged"):
        _ = evenfed.load(tmp_path / "first").client_history


def test_a_users_file_of_that_name_is_left_alone_and_a_stale_one_is_removed(cli):
    Path("run").mkdir()
    (path := Path("run/client_history.csv")).write_text("my notes")
    refused(cli(*QUICK, "--out", "run", "--track-clients"), "client_history.csv", "--overwrite")
    assert cli(*QUICK, "--out", "run").status == cli(*QUICK, "--out", "run", "--overwrite").status == 0
    assert path.read_text() == "my notes" and evenfed.load("run").client_history is None
    assert cli(*QUICK, "--out", "run", "--overwrite", "--track-clients").status == 0
    refused(cli("predict", "run", TRAIN[1], "--out", path), "client_history.csv")
    assert cli(*QUICK, "--out", "run", "--overwrite").status == 0
    assert path.name not in listing("run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callback": [print]}, "callback must be a function that takes one record, not list"),
        ({"callbacks": print}, 'Did you mean "callback"'),
        ({"callback": print, "epsilon": 1, "schema": "schema.toml"}, "leave out callback"),
        ({"track_clients": True, "epsilon": 1, "schema": "schema.toml"}, "does not cover --track-clients"),
    ],
)
def test_what_cannot_be_watched_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
