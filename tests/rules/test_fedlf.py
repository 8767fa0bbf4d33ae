"""FedLF against a plain loop that keeps every gradient, with SciPy for the shortest vector."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from evenfed.errors import InputError
from evenfed.rules.fedlf import FedLF
from tests.rules.federations import made, train
from tests.rules.table import reports_of, started, steps_of, unit


def shortest(vectors):
    shares = nnls(np.vstack([vectors.T, np.ones(len(vectors))]), np.eye(vectors.shape[1] + 1)[-1])[0]
    found = shares @ vectors / shares.sum()
    assert (vectors @ found >= found @ found - 1e-12).all()  # which proves it the shortest
    return found * (np.linalg.norm(found) > 1e-5)


def plain_fedlf(rounds, sizes, most_rounds=np.inf):
    last = {}
    for now, reports in enumerate(rounds):
        gradients, count = reports.updates / reports.lr, len(reports.clients)
        tau = min(len(last) // count, most_rounds) if len(last) > count else 0
        absent = [g for k, (then, g) in last.items() if now - then <= tau and k not in reports.clients]
        even = unit(np.ones(count))
        h = (even @ unit(reports.losses)) * unit(reports.losses) - even
        parts = []
        for tensor in np.hsplit(np.vstack([gradients, *absent]), np.cumsum(sizes)[:-1]):
            directions = np.array([unit(gradient) for gradient in tensor])
            hull = np.vstack([directions, unit(h @ directions[:count])])
            parts.append(np.linalg.norm(tensor[:count], axis=1).mean() * shortest(hull))
        last |= {k: (now, g) for k, g in zip(reports.clients, gradients, strict=True)}
        step = np.concatenate(parts)
        yield reports.lr * np.linalg.norm(gradients.mean(axis=0)) * (unit(step) if step.any() else step)


def sampled_rounds(seed, clients, count, sizes, scale=1.0):
    """With a step that decays, and tensors whose gradients differ a hundredfold."""
    random = np.random.default_rng(seed)
    scales = scale * np.repeat(np.geomspace(1, 0.01, len(sizes)), sizes)
    for now in range(12):
        lr, ones = 0.5 * 0.7**now, np.ones(count)
        updates = lr * scales * random.normal(0.3, 1, (count, sum(sizes)))
        cohort = random.permutation(clients)[:count]
        yield replace(reports_of(cohort, ones, random.uniform(0.2, 2, count), updates, ones), lr=lr)


@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize(
    ("clients", "count", "sizes", "tau"),
    [(20, 4, (60, 3, 25, 1), None), (20, 4, (60, 8), 1), (5, 5, (9, 4), None), (90, 12, (30, 200, 10), None)],
)
def test_fedlf_matches_a_plain_loop_under_sampling_and_a_decaying_step(clients, count, sizes, tau, scale):
    rounds = list(sampled_rounds(clients, clients, count, sizes, scale))
    steps = steps_of("fedlf", {"tau": tau}, rounds, np.full(clients, 1 / clients), count, sizes)
    wanted = np.array(list(plain_fedlf(rounds, sizes, tau or np.inf)))
    lengths = np.linalg.norm(wanted, axis=1, keepdims=True)
    assert_allclose(steps / lengths, wanted / lengths, atol=1e-7)


def test_fedlf_trains_a_module_as_a_plain_pytorch_loop_does():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 12), torch.nn.Tanh(), torch.nn.Linear(12, 3)).double()
    federation, cohorts = made([40] * 7, np.random.default_rng(1).normal(0.3, 1, (7, 3, 3)), classes=3), []

    class Watched(FedLF):
        def step(self, state, reports):
            cohorts.append(reports.clients)
            return super().step(state, reports)

    run = train(federation, Watched(), model=module, lr=0.5, rounds=8, clients_per_round=3, standardize=False)
    parameters, flat = list(module.parameters()), torch.nn.utils.parameters_to_vector

    def rounds():
        for cohort in cohorts:
            rows = [map(torch.tensor, federation.training[k]) for k in cohort]
            losses = [torch.nn.functional.cross_entropy(module(X), y) for X, y in rows]
            updates = [0.5 * flat(torch.autograd.grad(loss, parameters)).numpy() for loss in losses]
            yield reports_of(cohort, losses=[loss.item() for loss in losses], updates=updates)

    start = flat(parameters).detach().clone()
    for step in plain_fedlf(rounds(), [tensor.numel() for tensor in parameters]):
        torch.nn.utils.vector_to_parameters(flat(parameters).detach() - torch.tensor(step), parameters)
    assert (flat(parameters) - start).abs().max() > 0.05
    assert_allclose(flat(run.model.parameters()).detach(), flat(parameters).detach(), atol=1e-5)


def test_fedlf_stays_where_no_direction_serves_everyone():
    assert not steps_of("fedlf", {}, [reports_of(updates=[(1, 0), (-1, 2), (-1, -1)])]).any()


def test_fedlf_keeps_no_more_updates_than_there_are_clients():
    rule, state = started("fedlf", {}, np.full(20, 0.05), 4, (30,))
    for reports in sampled_rounds(0, 20, 4, (30,)):
        state = rule.step(state, reports)[1]
        assert sum(len(updates) for *_, updates in state["recent"]) <= 20 + 4


@pytest.mark.parametrize(
    ("clients", "size", "tau"), [(100, 200_000, 10), (100, 5_000_000, 4), (100, 10**9, 0), (50_000, 10, 99)]
)
def test_fedlf_looks_back_only_as_far_as_memory_allows(clients, size, tau):
    assert started("fedlf", {}, np.full(clients, 1 / clients), 10, (size,))[1]["tau"] == tau


def test_fedlf_refuses_more_clients_a_round_than_it_can_compare():
    with pytest.raises(InputError, match="--clients-per-round to 1,000 or fewer"):
        started("fedlf", {}, np.full(1001, 1 / 1001))
