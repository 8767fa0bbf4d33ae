import numpy as np
import pytest

import evenfed
from evenfed.learners.optimisers import Adam
from tests.search.federations import federation


def test_rounds_and_client_updates_count_the_work():
    run = evenfed.train(federation(), algorithm="qfedavg", rounds=30, clients_per_round=4)
    assert (run.summary["rounds"], run.summary["client_updates"]) == (30, 120)
    assert [row["round"] for row in run.history] == list(range(1, 31))


@pytest.mark.parametrize("options", [{}, {"clients_per_round": 3, "rounds": 20}], ids=["everyone", "sampled"])
@pytest.mark.parametrize("algorithm", ["auto", "qfedavg", "ditto"])
def test_the_same_seed_gives_the_same_bits(algorithm, options):
    def bits(seed):
        run = evenfed.train(federation(spread=1.0), algorithm=algorithm, seed=seed, **options)
        return run.model["weight"].tobytes(), run.summary["clients"]

    assert bits(3) == bits(3)
    if options:
        assert bits(3) != bits(4)


def test_validation_passes_change_no_bit():
    options = {"algorithm": "qfedavg", "rounds": 20, "clients_per_round": 3}
    quiet, watched = (evenfed.train(federation(), eval_every=every, **options) for every in (0, 5))
    assert quiet.model["weight"].tobytes() == watched.model["weight"].tobytes()
    seen = [[row["round"] for row in run.history if row["validation_mean"]] for run in (quiet, watched)]
    assert seen == [[20], [5, 10, 15, 20]]


def test_adams_first_step_is_its_rate_and_its_last_is_nothing():
    adam, start, step = Adam(0.1), np.array([1.0, 1.0]), np.array([3.0, -0.002])
    moved, state = adam.apply(None, start, step, 0.0)
    np.testing.assert_allclose(moved, [0.9, 1.1], atol=1e-5)
    np.testing.assert_allclose(adam.apply(state, moved, step, 1.0)[0], moved)
