import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import evenfed
from evenfed.data.sets.synthetic import synthetic
from tests.search.federations import federation, rows, with_outsider


def pooled_objective(x, y, clients, q, weighting, l2, classes):
    sizes = np.bincount(clients)
    shares = sizes / sizes.sum() if weighting == "size" else np.full(len(sizes), 1 / len(sizes))

    def objective(flat):
        weight, bias = np.split(flat.reshape(-1, max(classes, 1)), [x.shape[1]])
        scores = x @ weight + bias
        if classes:
            losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
        else:
            losses = (scores[:, 0] - y) ** 2 / 2
        means = np.bincount(clients, losses) / sizes
        return (shares @ means ** (q + 1)) ** (1 / (q + 1)) + l2 / 2 * np.sum(weight**2)

    return objective


@pytest.mark.parametrize("q", [0, 1, 5])
@pytest.mark.parametrize(("weighting", "per_round"), [("size", 0), ("uniform", 0), ("size", 4)])
def test_the_objective_ends_at_scipys_optimum(q, weighting, per_round):
    x, y, clients, split = rows(sizes=(300, 50, 120, 80, 200, 40), spread=0.8, classes=3)
    data = evenfed.Federation.from_arrays(x, y, clients, split=split)
    options = {"weighting": weighting, "clients_per_round": per_round, "standardize": False}
    model = evenfed.train(data, q=q, l2=0.01, personalize=False, **options).model
    seen = split != "test"
    objective = pooled_objective(x[seen], y[seen], clients[seen], q, weighting, 0.01, 3)
    ours = objective(np.vstack([model["weight"].T, model["bias"]]).ravel())
    assert ours == pytest.approx(minimize(objective, np.zeros(18)).fun, rel=1e-2 if per_round else 1e-5)


def test_alike_clients_keep_the_plain_shared_model():
    summaries = [evenfed.train(federation(seed)).summary for seed in range(10)]
    plain = [summary for summary in summaries if summary["q"] == 0 and not summary["personalized"]]
    assert len(plain) >= 8
    assert all(summary["test"] == summary["baseline"] for summary in plain if summary["weighting"] == "size")
    assert "Kept q = 0" in plain[0]["reasons"][0]


def test_unlike_clients_get_personal_models_that_serve_everyone():
    summary = evenfed.train(federation(spread=2.0, sizes=(400,) * 6)).summary
    assert summary["personalized"]
    assert summary["test"]["worst"] > summary["baseline"]["worst"] + 10
    assert summary["test"]["best10"] >= summary["baseline"]["best10"]


def test_a_mistyped_validation_cell_does_not_switch_off_personal_models():
    x, y, clients, split = rows(spread=2.0, sizes=(400,) * 6)
    x[np.flatnonzero(split == "validation")[:2], 0] = 99_999
    summary = evenfed.train(evenfed.Federation.from_arrays(x, y, clients, split=split)).summary
    assert summary["personalized"] and summary["test"]["mean"] > summary["baseline"]["mean"] + 10


def test_a_panel_of_a_large_federation_chooses_the_pull_for_all(monkeypatch):
    data = federation(spread=2.0, sizes=(200,) * 30)
    whole = evenfed.train(data).summary
    monkeypatch.setattr("evenfed.search.linear.PANEL", 20)
    sampled = evenfed.train(data).summary
    assert sampled["client_updates"] < whole["client_updates"]
    assert sampled["test"]["mean"] == pytest.approx(whole["test"]["mean"], abs=1)
    assert sampled["test"]["worst"] > sampled["baseline"]["worst"] + 10


def test_max_drop_decides_how_far_the_shared_model_leans_to_the_outsider():
    def validation_means(summary):
        chosen = next(one for one in summary["candidates"] if one["chosen"])
        return chosen["validation"]["mean"], summary["candidates"][0]["validation"]["mean"]

    runs = {
        drop: evenfed.train(with_outsider(), model="linear", personalize=False, max_drop=drop).summary
        for drop in (0, 5, 50)
    }
    for drop, summary in runs.items():
        ours, plain = validation_means(summary)
        assert ours <= plain * (1 + drop / 100)
    assert runs[50]["test"]["worst"] < runs[5]["test"]["worst"] < runs[5]["baseline"]["worst"]


def test_given_options_are_fixed_and_not_searched():
    summary = evenfed.train(
        with_outsider(), model="linear", q=2, weighting="size", l2=0.05, personalize=False
    ).summary
    assert (summary["q"], summary["weighting"], summary["l2"]) == (2, "size", 0.05)
    assert [(one["q"], one["l2"]) for one in summary["candidates"]] == [(0, 0.05), (2, 0.05)]
    assert any("--max-drop" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("sizes", [(200,) * 4, (60,) * 20], ids=["few", "many"])
def test_test_rows_change_no_bit_of_any_model(classes, sizes):
    x, y, clients, split = rows(sizes=sizes, spread=1.5, classes=classes)
    test, probe = split == "test", x.copy()

    def outputs():
        run = evenfed.train(evenfed.Federation.from_arrays(x, y, clients, split=split))
        assert run.summary["personalized"]
        predict = run.predict_proba if classes else run.predict
        return predict(probe).tobytes(), predict(probe, clients).tobytes()

    before = outputs()
    x[test], y[test] = 100 * x[test] + 7, y[test][::-1]
    assert outputs() == before


def test_too_few_validation_rows_fall_back_to_the_shared_model():
    summary = evenfed.train(federation(sizes=(20, 20, 20), spread=2.0)).summary
    assert (summary["q"], summary["personalized"]) == (0, False)
    assert "too few validation rows" in " ".join(summary["reasons"])


def test_one_client_is_trained_and_told_that_fairness_needs_more():
    summary = evenfed.train(federation(sizes=(500,), noise=0.1)).summary
    assert summary["test"]["mean"] > 90
    assert "fairness needs at least two" in " ".join(summary["reasons"])


def test_a_client_without_validation_rows_gets_the_federations_choice():
    x, y, clients, split = rows(spread=2.0, sizes=(400,) * 6)
    split[(clients == 0) & (split == "validation")] = "train"
    summary = evenfed.train(evenfed.Federation.from_arrays(x, y, clients, split=split)).summary
    first = summary["clients"][0]
    assert first["validation"] == 0 and first["score"] > first["baseline"] + 5


def test_heart_needs_at_most_sixty_rounds(shared):
    data = evenfed.read(shared / "heart/heart.csv", client="hospital", target="disease")
    assert max(evenfed.train(data, model="logistic", seed=seed).summary["rounds"] for seed in range(3)) <= 55


def test_synthetic_is_evened_out_within_its_budget():
    summary = evenfed.train(synthetic(11, split="80/10/10", fresh_test_rows=100)).summary
    ours, shared, baseline = (summary[part] for part in ("test", "shared", "baseline"))
    assert summary["rounds"] <= 2000 and summary["client_updates"] <= 200_000
    assert summary["q"] > 0 and shared["variance"] < baseline["variance"]
    assert ours["variance"] < 0.4 * baseline["variance"] and ours["mean"] > baseline["mean"] + 3


def test_a_cox_model_from_sampled_clients_is_that_of_all_and_has_no_intercept():
    random = np.random.default_rng(0)
    x, clients = random.normal(size=(900, 4)), random.integers(0, 6, 900)
    outcome = np.column_stack([random.exponential(np.exp(-x[:, 0])), random.random(900) < 0.4])
    data = evenfed.Federation.from_arrays(x, outcome, clients, task="survival")
    options = {"model": "linear", "q": 0, "weighting": "size", "l2": 0.05, "personalize": False}
    whole = evenfed.train(data, **options)
    sampled = evenfed.train(data, clients_per_round=5, **options)
    # Folds' risks are ranked together, so an arbitrary intercept in each would lower the C-index.
    np.testing.assert_allclose(sampled.predict(x), whole.predict(x), atol=0.06)
