"""The probe, the server's step, the stopping figure and the budget of auto for networks."""

from types import SimpleNamespace

import numpy as np
import pytest
from torch import nn

import evenfed
from evenfed.engine.loop import Engine
from evenfed.exchange import Roster, Work
from evenfed.learners.adaptive_adam import AdaptiveAdam
from evenfed.learners.early_stopping import stopping_criterion
from evenfed.metrics.tallies import Tally
from evenfed.options import TrainOptions
from evenfed.search.network_budget import plan_budget
from evenfed.search.step_probe import probe_step
from tests.backends.torch.cases import backend_for, mlp, seeded


def probed(scales, rows=20):
    """The step for least squares, and the largest that is stable: 2 over the largest curvature."""
    random = np.random.default_rng(0)
    x = random.normal(size=(len(scales), rows, 5)) * np.reshape(scales, (-1, 1, 1))
    clients, split = np.repeat(np.arange(len(scales)), rows), ["train"] * (rows * len(scales))
    data = evenfed.Federation.from_arrays(x.reshape(-1, 5), x.sum(axis=2).ravel(), clients, split=split)
    engine = Engine(backend_for(seeded(lambda: nn.Linear(5, 1, bias=False)), data), 0)
    step = probe_step(engine, Work(1.0, epochs=5))
    assert not engine.log.faults
    return step, 2 / max(np.linalg.eigvalsh(one.T @ one / rows).max() for one in x)


@pytest.mark.parametrize("scale", [1, 30, 255])
def test_the_probed_step_is_stable_and_near_the_edge_at_any_scale_of_the_inputs(scale):
    step, edge = probed([scale] * 4)
    assert edge / 40 < step < edge


def test_the_probe_allows_for_one_steep_client_among_many():
    step, edge = probed([1] * 39 + [20])
    assert step < 2 * edge


@pytest.mark.parametrize("pull", [1, 30])
def test_the_probed_step_suits_personal_models_too(pull):
    """Alone, these separable rows would take the largest step, which overshoots the pull."""
    x = np.random.default_rng(0).normal(size=(400, 5))
    data = evenfed.Federation.from_arrays(x, x[:, 0] > 0, np.arange(400) % 4)
    ditto = {"algorithm": "ditto", "set": {"lambda": pull}, "rounds": 80, "threads": 1}
    summary = evenfed.train(data, model=seeded(lambda: nn.Linear(5, 2)), **ditto).summary
    assert summary["lr"] * pull <= 0.5
    assert summary["test"]["mean"] > 85


def test_the_probe_leaves_no_personal_model_behind():
    backend = backend_for(mlp())
    probe_step(Engine(backend, 0), Work(1.0, batch_size=2, personal_pull=1.0))
    assert backend.personal is None


def descend(optimiser, curvatures, rounds, scale=1.0):
    point, state, path = np.full(len(curvatures), scale), None, []
    for round_ in range(rounds):
        point, state = optimiser.apply(state, point, curvatures * point, round_ / rounds)
        path.append((np.abs(point).max() / scale, state["gain"]))
    return np.array(path).T


@pytest.mark.parametrize("share", [0.003, 0.03, 1.0])
def test_the_servers_step_converges_whatever_share_of_the_way_clients_go(share):
    distances, _ = descend(AdaptiveAdam(), share * np.array([1.0, 0.5, 0.3]), 100)
    assert distances[-1] < 0.01  # at the smallest share, plain averaging would still be at 0.91


def test_the_servers_step_does_not_depend_on_the_scale_of_the_weights():
    paths = (descend(AdaptiveAdam(), np.array([0.1, 0.01]), 30, scale) for scale in (2.0**-20, 2.0**20))
    np.testing.assert_allclose(*paths)


def test_a_settling_gain_stays_under_its_cosine():
    _, gains = descend(AdaptiveAdam(settles_from=8.0), np.array([1e-4]), 4)
    np.testing.assert_allclose(gains, [8, 4 + 8**0.5, 4, 4 - 8**0.5])


def test_a_gain_that_does_not_fade_stays_at_its_ceiling():
    _, gains = descend(AdaptiveAdam(settles_from=8.0, fades=False), np.array([1e-4]), 4)
    assert gains.tolist() == [8, 8, 8, 8]


def test_updates_of_zero_move_nothing():
    distances, _ = descend(AdaptiveAdam(), np.zeros(2), 3)
    assert distances.tolist() == [1, 1, 1]


def test_the_shortfall_joins_loss_and_error_and_skips_clients_without_rows():
    counts, losses = np.array([50, 0, 50]), np.array([0.4, np.nan, 0.6])
    scores = np.array([90, np.nan, 70])
    assert stopping_criterion(Tally("accuracy", counts, scores, losses)) == pytest.approx(
        0.5 * (20 + 10) ** 2
    )
    assert stopping_criterion(Tally("rmse", counts, scores, losses)) == pytest.approx(0.5)
    assert stopping_criterion(Tally("rmse", counts, scores, losses * np.nan)) == np.inf


@pytest.mark.parametrize(
    ("clients", "rows", "size", "expected"),
    [
        (16, 100, 1000, (10, 16, 200)),
        (30, 2000, 1000, (50, 5, 50)),
        (10_000, 20, 1000, (10, 100, 200)),
        (10_000, 20, 2**23, (10, 16, 200)),
    ],
)
def test_the_default_batch_clients_and_rounds_bound_work_and_memory(clients, rows, size, expected):
    roster = Roster(tuple(map(str, range(clients))), np.full((clients, 3), rows))
    engine = SimpleNamespace(roster=roster, model=SimpleNamespace(size=size, spec={"name": "module"}))
    budget = plan_budget(engine, TrainOptions())
    assert (budget.work.batch_size, budget.per_round, budget.rounds) == expected
