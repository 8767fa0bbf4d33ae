"""Single gradients under Muon, and their race with local steps."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import evenfed
from evenfed.backends.torch import TorchBackend
from evenfed.learners.muon import Muon
from evenfed.search import warm_start
from tests.backends.torch.cases import seeded
from tests.runs.helpers import bits, interrupted_after

SHAPES = ((6, 4), (6,), (2, 3, 5), (3, 2), ())
SIZES = [24, 6, 30, 6, 1]
QUICK = {"rounds": 40, "clients_per_round": 4, "q": 0, "weighting": "size", "threads": 1}


def by_singular_values(matrix):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize(("decays", "fades"), [(True, False), (False, True)])
def test_muon_follows_its_equation(decays, fades):
    random = np.random.default_rng(0)
    # A matrix, a vector of ones, a convolution, a matrix of zeros and a scalar.
    tensors = [random.choice([-0.2, 0.2], 24), np.ones(6), np.full(30, 0.5), np.zeros(6), np.ones(1)]
    model, state, means = np.concatenate(tensors), None, [0.0] * 5
    muon = replace(Muon.starting_at(model, SHAPES, 1200, decays), fades=fades)
    for count in range(1, 5):
        step = random.normal(size=len(model)) * 1e-6
        model, state = muon.apply(state, model, step, (count - 1) / 4)
        rate = 0.05 * (1 - 0.9**count) * ((5 - count) / 4 if fades else 1)
        for place, own in enumerate(np.split(step, np.cumsum(SIZES)[:-1])):
            means[place] = 0.9 * means[place] + own
            matrix = (own + 0.9 * means[place]).reshape([6, 6, 2, 3, 1][place], -1)
            size = [0.2, 0.2, 0.5, 0.2, 0.2][place] * max(matrix.shape) ** 0.5
            kept = 1 - 0.05 * rate * (decays and place in (0, 2, 3))
            tensors[place] = kept * tensors[place] - rate * size * by_singular_values(matrix).ravel()
    np.testing.assert_allclose(model, np.concatenate(tensors), atol=1e-5)


def test_muon_needs_a_matrix_to_take_its_scale_from():
    assert Muon.starting_at(np.r_[np.zeros(4), 1.0, 1.0], [(2, 2), (2,)], 100, True) is None


def digits():
    """Twenty clients, each with one digit but for a few rows."""
    x, y = load_digits(return_X_y=True)
    clients = np.argsort(np.argsort(y, kind="stable")) * 20 // len(y)
    return evenfed.Federation.from_arrays(x.astype(np.float32) / 16, y, clients)


def network(*middle):
    return seeded(lambda: nn.Sequential(nn.Linear(64, 16), *middle, nn.ReLU(), nn.Linear(16, 10)))


def test_where_clients_labels_differ_gradients_are_chosen_and_beat_local_steps(monkeypatch):
    chosen = evenfed.train(digits(), model=network(), personalize=False, **QUICK).summary
    monkeypatch.setattr(warm_start, "by_gradients", lambda *_: None)
    local = evenfed.train(digits(), model=network(), personalize=False, **QUICK).summary
    assert "single gradients" in chosen["reasons"][0]
    assert chosen["settings"]["gradient_rows"] == 200
    assert chosen["test"]["mean"] > max(local["test"]["mean"] + 10, 80)


def test_a_weight_whose_gradient_is_masked_stays_as_it_was(monkeypatch):
    monkeypatch.setattr(warm_start, "probe_step", lambda *_: 1e-4)  # so that gradients would win
    module = network()
    module[0].weight.register_hook(lambda gradient: gradient * (torch.arange(64) >= 32))
    trained = evenfed.train(digits(), model=module, personalize=False, **QUICK).model
    moved = (trained[0].weight != module[0].weight).any(dim=0)
    assert not moved[:32].any()
    assert moved[32:].any()


def test_personal_models_take_local_steps_from_a_model_of_gradients():
    summary = evenfed.train(digits(), model=network(), **QUICK).summary
    assert "gradient_rows" in summary["settings"]
    assert summary["test"]["mean"] > summary["shared"]["mean"] + 2


def test_a_race_that_local_steps_win_leaves_their_model_as_it_would_have_been(monkeypatch):
    monkeypatch.setattr(warm_start, "probe_step", lambda *_: 0.1)
    x = np.random.default_rng(0).normal(size=(400, 64)).astype(np.float32)
    data = evenfed.Federation.from_arrays(x, x[:, :10].argmax(axis=1), np.arange(400) % 4)
    raced = evenfed.train(data, model=network(), personalize=False, **QUICK)
    monkeypatch.setattr(warm_start, "by_gradients", lambda *_: None)
    unraced = evenfed.train(data, model=network(), personalize=False, **QUICK)
    np.testing.assert_array_equal(raced.predict_proba(x), unraced.predict_proba(x))
    assert raced.summary["client_updates"] == unraced.summary["client_updates"] + 15 * 4


@pytest.mark.parametrize(
    "given",
    [
        {"lr": 0.1},
        {"batch_size": 10},
        {"local_epochs": 1},
        {"optimizer": "adamw"},
        {"momentum": 0.0},
        {"lr_decay": 1.0},
    ],
    ids=lambda given: next(iter(given)),
)
def test_local_steps_that_the_options_describe_are_not_replaced(monkeypatch, given):
    def train(backend, request):
        raise KeyboardInterrupt(request.work)

    monkeypatch.setattr(warm_start, "probe_step", lambda *_: 0.1)
    monkeypatch.setattr(warm_start, "race", None)  # a race would fail here, before any training
    monkeypatch.setattr(TorchBackend, "train", train)
    with pytest.raises(KeyboardInterrupt) as stop:
        evenfed.train(digits(), model=network(), **QUICK, **given)
    assert (stop.value.args[0].batch_size, stop.value.args[0].sample) == (10, 0)


def test_a_run_interrupted_in_the_race_or_after_it_resumes_to_the_same_bits(tmp_path, monkeypatch):
    def train(folder, **more):
        module = network(nn.LayerNorm(16), nn.Dropout(0.1))
        options = QUICK | {"personalize": False, "report": False, "out": tmp_path / folder}
        return evenfed.train(digits(), model=module, **options, **more).summary

    monkeypatch.setattr(warm_start, "probe_step", lambda *_: 0.01)
    assert "gradient_rows" in train("whole")["settings"]
    for attempt, exchanges in enumerate((8, 12)):
        with pytest.raises(KeyboardInterrupt), interrupted_after(exchanges):
            train("broken", resume=attempt > 0)
    train("broken", resume=True)
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")
