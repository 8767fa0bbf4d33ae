import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenfed
from evenfed.data.parts import TEST, TRAIN
from evenfed.data.split import assign_parts
from evenfed.rules.registry import RULES
from tests.rules.federations import made, one_unlike, three_classes, train, training_losses
from tests.runs.helpers import TRAIN as COMMAND, refused

GIVEN = {"alpha-fedavg": {"alpha": 0.5}}


@pytest.mark.parametrize("name", RULES)
def test_a_named_method_runs_exactly_the_rounds_and_the_step_that_were_given(name):
    summary = train(three_classes(), name, rounds=7, lr=0.123, set=GIVEN.get(name)).summary
    assert (summary["rounds"], summary["client_updates"], summary["lr"]) == (7, 7 * 4, 0.123)
    assert summary["baseline"] is None
    assert summary["personalized"] == (name == "ditto")


@pytest.mark.parametrize("name", RULES)
def test_validation_and_test_rows_have_no_say_in_a_named_method(name):
    one = three_classes()
    y = np.where(one.parts == "train", one.y, (one.y + 1) % 3)
    other = evenfed.Federation.from_arrays(one.X, y, one.owners, split=one.parts)
    runs = [evenfed.train(data, algorithm=name, rounds=6, set=GIVEN.get(name)) for data in (one.data, other)]
    assert_array_equal(*(run.predict_proba(one.X, clients=one.owners) for run in runs))


def test_qmaml_gives_personal_models_only_when_asked():
    federation = one_unlike()
    shared, adapted = (train(federation, "qmaml", rounds=30, personalize=asked) for asked in (None, True))
    assert (shared.summary["personalized"], adapted.summary["personalized"]) == (False, True)
    assert_array_equal(shared.predict_proba(federation.X), adapted.predict_proba(federation.X))
    assert training_losses(federation, adapted)[-1] < 0.8 * training_losses(federation, shared)[-1]


def test_ditto_without_personal_models_is_fedavg():
    federation = three_classes()
    runs = [train(federation, name, rounds=5, lr=0.1, personalize=False) for name in ("ditto", "fedavg")]
    assert_array_equal(*(run.predict_proba(federation.X, clients=federation.owners) for run in runs))


def test_ditto_serves_a_client_that_was_never_sampled_with_the_trained_model():
    federation = made([50] * 8, [(3, -3)] * 8)
    run = train(federation, "ditto", rounds=2, clients_per_round=1, lr=0.5)
    assert training_losses(federation, run).max() < 0.6


def test_alpha_is_chosen_by_pilots_that_count_as_work_and_then_stays_fixed():
    federation = one_unlike()
    chosen = train(federation, "alpha-fedavg", rounds=40)
    alpha = chosen.summary["settings"]["alpha"]
    given = train(federation, "alpha-fedavg", rounds=40, set={"alpha": alpha})
    assert f"α = {alpha:g}" in chosen.summary["reasons"][0]
    pilot_rounds = int(re.search(r"pilots of (\d+) rounds", chosen.summary["reasons"][0])[1])
    rounds, updates = (chosen.summary[key] - given.summary[key] for key in ("rounds", "client_updates"))
    assert pilot_rounds <= rounds < 2 * pilot_rounds  # the pilots share their rounds
    assert updates >= 2 * pilot_rounds * len(federation.training)
    assert_array_equal(chosen.predict_proba(federation.X), given.predict_proba(federation.X))


def test_alpha_falls_back_to_the_published_one_without_enough_validation_rows():
    summary = train(made([20, 20], [(1, 1)] * 2), "alpha-fedavg", rounds=5).summary
    assert (summary["settings"], summary["rounds"]) == ({"alpha": 0.5}, 5)


def test_propfairs_default_step_is_safe_on_a_regression():
    federation = one_unlike(classes=0)
    ours, plain = (train(federation, name).summary["test"] for name in ("propfair", "fedavg"))
    assert ours["worst"] < plain["worst"]
    assert ours["mean"] < 1.1 * plain["mean"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"algorithm": "qfedavg", "q": 50, "lr": 1, "local_epochs": 5}, ["step collapsed", "Lower --q"]),
        ({"algorithm": "fedavg", "lr": 1e-7}, ["stalled", "--lr (1e-07) is too small"]),
        ({"algorithm": "fedavg", "lr": 300}, ["loss rose", "Lower --lr (it was 300)"]),
        (
            {"algorithm": "fedsgd", "batch_size": 5, "local_epochs": 2},
            ["not use --batch-size and --local-epochs"],
        ),
    ],
)
def test_a_run_that_went_wrong_says_why(options, words):
    (warning,) = train(one_unlike(), rounds=20, **options).summary["warnings"]
    assert all(word in warning for word in words)


def test_a_tiny_effective_step_that_learns_well_is_no_stall():
    run = train(made([200] * 3, [(30, -30)] * 3), "qfedsgd", lr=1e5, rounds=30)
    assert run.history[1]["effective_step"] < 0.01
    assert run.summary["warnings"] == []


def test_a_mean_given_up_for_the_worst_client_is_not_blamed_on_the_step():
    federation = made([500, 500, 50], [(1, 0), (1, 0), (-5, 0)], classes=0)
    (warning,) = train(federation, "afl").summary["warnings"]
    assert "the worst client's fell" in warning
    assert "--lr" not in warning


@pytest.mark.parametrize("name", RULES)
def test_a_healthy_run_has_no_warning(name):
    assert train(made([100] * 3, [(2, -2)] * 3), name, rounds=100).summary["warnings"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--algorithm", "fedprix"], ['Did you mean "fedprox"?', *RULES]),
        (["--algorithm", "fedfv", "--set", "tua=2"], ['no setting "tua"', "alpha, tau"]),
        (["--algorithm", "aaggff", "--q", "1"], ["It has no settings"]),
        (["--algorithm", "fedavg", "--q", "1"], ["Use --algorithm qfedavg"]),
        (["--algorithm", "superquantile", "--set", "theta=0"], ["--set theta must be above 0"]),
        (["--algorithm", "ditto", "--set", "lambda=much"], ["--set lambda must be a finite number"]),
        (["--algorithm", "afl", "--clients-per-round", "2"], ["needs every client in every round"]),
        (
            ["--algorithm", "alpha-fedavg", "--task", "regression", "--target", "age"],
            ["a regression has none"],
        ),
        (["--algorithm", "term", "--personalize"], ["one shared model"]),
    ],
)
def test_a_request_that_a_method_cannot_serve_is_refused_with_the_reason(cli, tmp_path, arguments, words):
    refused(cli(*COMMAND, *arguments), *words)
    assert not list(tmp_path.iterdir())


def test_settings_from_the_command_reach_the_rule_and_the_summary(cli):
    done = cli(
        *COMMAND, "--algorithm", "ditto", "--set", "lambda=0.25", "--rounds", 2, "--json", "--no-report"
    )
    assert json.loads(done.out)["settings"] == {"lambda": 0.25}


@dataclass
class Tilt(evenfed.Rule):
    t: float = 1.0

    def weigh(self, state, reports):
        weights = reports.weights * np.exp(self.t * reports.losses)
        return weights / weights.sum(), state


def test_a_users_rule_trains_like_the_method_that_it_restates():
    federation = three_classes()
    own, named = train(federation, Tilt(t=2), rounds=10), train(federation, "term", set={"t": 2}, rounds=10)
    assert (own.summary["algorithm"], own.summary["settings"]) == ("Tilt", {"t": 2})
    assert_allclose(own.predict_proba(federation.X), named.predict_proba(federation.X), atol=1e-6)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "must define weigh or step"),
        ({"weigh": lambda self, state, reports: reports.weights}, r"must return \(coefficients, state\)"),
        ({"weigh": lambda self, state, reports: ([1.0], state)}, "each of the round's 4 clients"),
        ({"step": lambda self, state, reports: (reports.updates, state)}, "one number for each parameter"),
    ],
)
def test_a_rule_that_returns_the_wrong_thing_is_told_what_to_return(methods, message):
    with pytest.raises(evenfed.InputError, match=message):
        train(three_classes(), type("Mine", (evenfed.Rule,), methods)(), rounds=2)


REAL = {
    "heart/heart.csv": {"client": "hospital", "target": "disease"},
    "wisdm/wisdm.csv": {"client": "user", "target": "activity"},
    "parkinsons/parkinsons_updrs.data": {
        "client": "subject#",
        "target": "total_UPDRS",
        "drop": "motor_UPDRS",
    },
}


def shortfalls(shared, file, names, seed=0):
    """How far each method is behind scikit-learn on the pooled rows: in points, or in percent of its RMSE."""
    data = evenfed.read(shared / file, **REAL[file])
    parts, X, y = assign_parts(data, seed), data.features.values, data.target
    last = LogisticRegression(max_iter=1000) if data.classes else LinearRegression()
    model = make_pipeline(SimpleImputer(), StandardScaler(), last).fit(X[parts == TRAIN], y[parts == TRAIN])
    errors = model.predict(X[parts == TEST]) - y[parts == TEST]
    for name in names:
        if data.classes or name != "alpha-fedavg":
            ours = evenfed.train(data, algorithm=name, seed=seed, threads=1, eval_every=0).summary["test"][
                "pooled"
            ]
            yield (
                name,
                100 * np.mean(errors == 0) - ours
                if data.classes
                else 100 * (ours / np.sqrt(np.mean(errors**2)) - 1),
            )


@pytest.mark.parametrize("file", REAL)
def test_fedavg_and_qfedavg_at_their_defaults_come_close_to_a_pooled_model(shared, file):
    behind = dict(shortfalls(shared, file, ["fedavg", "qfedavg"]))
    assert max(behind.values()) < (10 if "parkinsons" in file else 5), behind


@pytest.mark.long
@pytest.mark.parametrize("file", REAL)
def test_every_method_at_its_defaults_learns_the_real_files(shared, file):
    behind = dict(
        shortfalls(shared, file, RULES)
    )  # those that favour the worst client pay for it in the mean
    assert behind.pop("fedlf") < 25  # it takes no step that would harm any client
    assert max(behind.values()) < (25 if "parkinsons" in file else 8), behind
