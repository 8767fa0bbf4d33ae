"""Runs that protect whole clients."""

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.exchange import Reports, Work
from evenfed.metrics import summarize
from evenfed.privacy.client_release import Updates
from evenfed.studies.adapt.candidates import _epochs
from tests.privacy.cases import COST, ILL, phones

CLIENT = {"privacy_unit": "client", "threads": 1}


def by_client(run, frame):
    said = frame.with_columns(said=run.predict(frame))
    if run.classes is None:
        return (
            said.group_by("site")
            .agg(((pl.col("said") - pl.col("cost")) ** 2).mean().sqrt())["said"]
            .to_numpy()
        )
    return 100 * said.group_by("site").agg((pl.col("said") == pl.col("ill")).mean())["said"].to_numpy()


def test_an_update_is_clipped_before_q_weighs_it():
    class Backend:
        def answer(self, requests):
            updates = np.array([[30.0, 40.0], [30.0, 40.0], [0.6, 0.8], [np.nan, 0]])
            return [Reports(np.arange(4), np.array([4.0, 1.0, 1.0, 4.0]), updates)]

    statistic = Updates(np.zeros(2), Work(0.1), 0, clip=2.0, q=2.0, reference=2.0)
    vectors = statistic.of(Backend(), np.arange(4))
    expected = [[0.6, 0.8, 1, 1, 1], [0.15, 0.2, 0.25, 1, -1], [0.075, 0.1, 0.25, -1, -1], [0, 0, 1, -1, 1]]
    assert vectors / statistic.scales[[0, 0, 1, 2, 3]] == pytest.approx(np.array(expected))
    assert np.linalg.norm(vectors[0]) == pytest.approx(1)


@pytest.mark.parametrize("model", [None, "mlp"])
def test_it_learns_nearly_what_it_does_without_privacy(model, schema):
    if model:
        pytest.importorskip("torch")
    frame, fresh = phones(500), phones(500, seed=1)
    options = {"model": model, "hidden": "8" if model else None, "rounds": 30, "threads": 1, **ILL}
    plain = evenfed.train(frame, algorithm="fedavg", lr=0.2, **options)
    private = evenfed.train(
        frame, epsilon=5, schema=schema, privacy_unit="client", clients_per_round=150, **options
    )
    assert by_client(private, fresh).mean() > by_client(plain, fresh).mean() - 2 > 70
    assert private.summary["privacy"]["releases"][3]["sampling"] == pytest.approx(0.3, rel=0.06)


def test_q_helps_the_worst_tenth_through_the_noise(schema):
    frame, fresh = phones(1000), phones(1000, 50, seed=1)
    runs = (evenfed.train(frame, epsilon=3, schema=schema, q=q, rounds=40, **COST, **CLIENT) for q in (0, 3))
    plain, fair = (summarize(by_client(run, fresh), metric="rmse")["worst10"] for run in runs)
    assert fair < 0.85 * plain


@pytest.mark.parametrize(("roles", "metric", "within"), [(ILL, "accuracy", 0.3), (COST, "rmse", 0.3)])
def test_without_noise_the_figures_are_those_of_clients_test_rows(roles, metric, within, schema):
    frame = phones(200, 60)
    run = evenfed.train(frame, epsilon=1e9, schema=schema, split_column="part", rounds=10, **roles, **CLIENT)
    true, summary = summarize(by_client(run, frame.filter(part="test")), metric=metric), run.summary
    assert summary["test"]["mean"] == pytest.approx(true["mean"], abs=0.01)
    for key in ("worst10", "best10"):
        low, high = summary["uncertainty"]["test"][key]
        assert summary["test"][key] == pytest.approx(true[key], abs=within) and low < true[key] < high
    assert (summary["clients"], summary["data"]["clients"], summary["data"]["rows"]) == ([], 200, None)


def test_a_stored_run_opens_predicts_and_reports(cli, schema, tmp_path):
    frame = phones()
    run = evenfed.train(frame, epsilon=5, schema=schema, rounds=5, out=tmp_path / "run", **ILL, **CLIENT)
    assert np.array_equal(evenfed.load(tmp_path / "run").predict_proba(frame), run.predict_proba(frame))
    assert cli("report", "run").status == 0
    assert "one client with all its rows" in (tmp_path / "run/report.html").read_text()


def test_too_few_clients_get_no_figures_and_a_warning(schema):
    summary = evenfed.train(phones(5), epsilon=1, schema=schema, rounds=2, **ILL, **CLIENT).summary
    assert summary["test"]["mean"] is None and "has no score" in summary["verdict"][0]
    assert summary["warnings"][0].startswith("There are too few clients to count through the noise")


def test_a_delta_above_one_over_the_clients_is_refused(schema):
    with pytest.raises(evenfed.InputError, match=r"too large for about \d+ clients"):
        evenfed.train(phones(), epsilon=1, delta=0.01, schema=schema, **ILL, **CLIENT)


def test_a_module_of_your_own_is_covered_but_for_running_statistics(tmp_path):
    nn = pytest.importorskip("torch").nn
    (schema := tmp_path / "s.toml").write_text("columns.y.values = [0, 1]")
    X = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
    data = evenfed.Federation.from_arrays(X, (X[:, 0] > 0) * 1, np.arange(2000) // 10)
    options = {"epsilon": 10, "schema": schema, "rounds": 20, **CLIENT}
    assert np.mean(evenfed.train(data, model=nn.Linear(3, 2), **options).predict(X) == (X[:, 0] > 0)) > 0.9
    with pytest.raises(evenfed.InputError, match="Use GroupNorm or LayerNorm"):
        evenfed.train(data, model=nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), **options)


def test_text_has_the_schemas_words_and_no_others(tmp_path):
    (schema := tmp_path / "s.toml").write_text(
        'columns.x.values = ["good", "bad"]\ncolumns.y.values = [0, 1]'
    )
    texts = ["good leprosy", *["bad day", "good day"] * 1000]
    data = evenfed.Federation.from_arrays(texts, np.arange(1, 2002) % 2, np.arange(2001) // 10)
    run = evenfed.train(
        data, epsilon=10, schema=schema, model="logistic", rounds=10, out=tmp_path / "run", **CLIENT
    )
    assert list(run.predict(["bad", "good"])) == [0, 1]
    assert b"leprosy" not in (tmp_path / "run/model.safetensors").read_bytes()
    with pytest.raises(evenfed.InputError, match="does not cover text"):
        evenfed.train(data, epsilon=10, schema=schema)


def test_no_client_is_scored_in_a_batch_with_another_and_buffers_and_ranges_hold(tmp_path):
    torch, batches = pytest.importorskip("torch"), []

    class Watching(torch.nn.Linear):
        def forward(self, rows):
            batches.append(rows.numpy().copy())
            return super().forward(rows) + self.constant

    (module := Watching(2, 2)).register_buffer("constant", torch.ones(2))
    (schema := tmp_path / "s.toml").write_text("columns.y.values = [0, 1]\ncolumns.x = { min = 0, max = 50 }")
    X = np.column_stack([np.arange(400) // 20, np.full(400, 77)]).astype(np.float32)
    data = evenfed.Federation.from_arrays(X, np.arange(400) % 2, X[:, 0])
    run = evenfed.train(data, model=module, epsilon=1, schema=schema, rounds=2, **CLIENT)
    assert all(np.ptp(rows[:, 0]) == 0 and (rows[:, 1] == 50).all() for rows in batches) and len(batches) > 60
    assert run.model.constant.tolist() == [1, 1]


def test_adapting_takes_the_runs_optimiser_and_not_the_clip_of_its_guarantee(schema):
    pytest.importorskip("torch")
    options = {"model": "mlp", "hidden": "4", "rounds": 1, "optimizer": "adamw", "lr": 0.01}
    run = evenfed.train(phones(50), epsilon=8, schema=schema, **options, **CLIENT, **ILL)
    work = _epochs(run)[0][0].request.work
    assert (work.optimizer, work.lr, work.clip) == ("adamw", 0.01, None)
