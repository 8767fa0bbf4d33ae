import numpy as np
import pytest

import evenfed
from evenfed.contribution.fedavg import Recipe, Round
from evenfed.exchange import Evaluate, ScoreModels, Work
from tests.contribution.cases import column, engine_for, federation, graded, rows


def test_a_coalition_takes_the_mean_of_its_updates_by_size():
    round_ = Round(
        np.array([1.0, 1.0]),
        np.array([-3.5, -4.5]),
        np.array([[4.0, 0], [0, 4], [8, 8]]),
        np.array([1, 3, 4]),
    )
    assert round_.models(np.array([[True, True, False], [False, False, True]])).tolist() == [
        [0, -2],
        [-7, -7],
    ]


def test_the_valued_run_is_fedavg_and_total_is_its_gain():
    data, settings = graded(4), {"rounds": 6, "lr": 0.2, "batch_size": 10, "local_epochs": 2}
    trained, engine = evenfed.train(data, algorithm="fedavg", **settings), engine_for(data)
    *_, last = Recipe(Work(0.2, 2, 10), 6).run(engine, np.arange(4))
    assert engine.model.export(last.end)["weight"] == pytest.approx(trained.model["weight"], abs=1e-6)
    gain = np.log(3) - engine.ask([Evaluate(last.end)])[0].losses.mean()
    found = evenfed.contribute(data, method="shapley", **settings)
    assert found.summary["total"] == pytest.approx(gain, abs=1e-6)


def test_sampled_values_add_up_and_match_the_enumerated_game_within_their_intervals():
    data, held = graded(9), []
    for seed in range(5):
        settings = {"method": "shapley", "rounds": 8, "lr": 0.3, "batch_size": 10, "seed": seed}
        whole, found = evenfed.contribute(data, **settings), evenfed.contribute(data, orders=18, **settings)
        assert (whole.summary["settings"]["orders"], found.summary["settings"]["orders"]) == (None, 18)
        assert column(found).sum() == pytest.approx(whole.summary["total"], abs=1e-9)
        assert (column(found, "high") - column(found, "low")).max() < 0.2 * np.ptp(column(whole))
        held += list((column(found, "low") <= column(whole)) & (column(whole) <= column(found, "high")))
    assert np.mean(held) >= 0.9


def test_many_clients_get_shapley_and_the_same_bits_on_any_number_of_threads():
    data = federation({f"c{k:02}": rows(k, validation=200) for k in range(16)})
    one, two = (evenfed.contribute(data, threads=threads, rounds=2).summary for threads in (1, 2))
    assert one["method"] == "shapley"
    assert one["clients"] == two["clients"]


@pytest.mark.parametrize("model", ["logistic", "svm"])
@pytest.mark.parametrize("by_loss", [True, False])
def test_an_appraisal_is_what_evaluating_each_model_gives(model, by_loss):
    engine = engine_for(federation({"a": rows(0, validation=130), "b": rows(1, validation=0)}), model=model)
    models = np.random.default_rng(0).normal(size=(3, engine.model.size))
    tallies = engine.ask([Evaluate(vector) for vector in models])
    expected = np.array([tally.losses if by_loss else tally.scores for tally in tallies])
    assert np.isnan(expected[:, 1]).all()
    assert engine.ask([ScoreModels(models, by_loss)])[0] == pytest.approx(expected, rel=1e-5, nan_ok=True)
