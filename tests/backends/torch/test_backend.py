from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from evenfed.backends.torch.rows import Rows
from evenfed.data.federation import Federation
from evenfed.exchange import LOSS_FLOOR, Evaluate, Personalize, Work
from tests.backends.torch.cases import (
    SIZES,
    Tied,
    Wrapped,
    arrays,
    backend_for,
    federation,
    flat,
    mlp,
    one_round,
    rows_of,
    seeded,
)

PATHS = {
    "stacked": mlp,
    "plain": lambda: mlp(nn.LayerNorm(6, elementwise_affine=False), nn.ReLU()),
}
both_paths = pytest.mark.parametrize("make", PATHS.values(), ids=PATHS)


def reference(module, x, y, lr=0.1, epochs=1, l2=0, pull=0, loss_bound=None, loss_margin=0, **others):
    """Full-batch descent on the penalised loss, by PyTorch's optimiser."""
    local, anchor = deepcopy(module), deepcopy(others.get("anchor", module))
    optimiser = torch.optim.SGD([p for p in local.parameters() if p.requires_grad], lr)
    for _ in range(epochs):
        optimiser.zero_grad()
        total = others.get("loss", F.cross_entropy)(local(x), y)
        if loss_bound is not None:
            total = total / max(loss_bound - total.item(), loss_margin)
        for (name, own), shared in zip(local.named_parameters(), anchor.parameters(), strict=True):
            total = total + pull / 2 * (own - shared).square().sum()
            total = total + l2 / 2 * own.square().sum() * name.endswith("weight")
        total.backward()
        optimiser.step()
    return local


@both_paths
@pytest.mark.parametrize(
    "work",
    [
        {},
        {"epochs": 3, "l2": 0.3},
        {"epochs": 3, "pull": 0.7},
        {"epochs": 2, "loss_bound": 1.4, "loss_margin": 0.3},
    ],
    ids=str,
)
def test_local_work_matches_pytorchs_optimiser(make, work):
    module = make()
    backend = backend_for(module)
    assert (backend.stacked is None) == (make is PATHS["plain"])
    reports = one_round(backend, report_accuracy=True, **work)
    for client in range(len(SIZES)):
        x, y = rows_of(backend, client)
        expected = flat(module) - flat(reference(module, x, y, **work))
        np.testing.assert_allclose(reports.updates[client], expected, atol=1e-6)
        assert reports.losses[client] == pytest.approx(F.cross_entropy(module(x), y).item(), rel=1e-5)
        assert reports.accuracies[client] == pytest.approx((module(x).argmax(1) == y).float().mean().item())


CHAINS = {
    "functions": lambda m, x: m.last(F.relu(m.first(x.view(x.size(0), -1)))),
    "methods": lambda m, x: m.last(m.first(x.flatten(1)).tanh()),
    "keywords": lambda m, x: m.last(F.leaky_relu(m.first(x), negative_slope=0.3, inplace=True)),
    "log-softmax": lambda m, x: F.log_softmax(m.last(F.gelu(m.first(x))), dim=1),
    "activation first": lambda m, x: m.last(m.first(torch.sigmoid(x))),
}
NOT_CHAINS = {
    "branches on values": lambda m, x: m.last(m.first(x) if x.sum() > 0 else -m.first(x)),
    "branches on mode": lambda m, x: m.last(m.first(x).relu() if m.training else m.first(x)),
    "residual": lambda m, x: m.last(m.first(x).relu() + m.first(x)),
    "mixes rows": lambda m, x: m.last(m.first(x).softmax(dim=0)),
    "scales": lambda m, x: m.last(m.first(x)) * 2,
    "dropout function": lambda m, x: m.last(F.dropout(m.first(x), 0.0, m.training)),
    "unused layer": lambda m, x: m.first(x)[:, :3],
}


@pytest.mark.parametrize("forward", CHAINS.values(), ids=CHAINS)
def test_a_chain_however_written_is_stacked_and_trains_as_on_the_plain_path(forward):
    backend = backend_for(Wrapped(forward))
    assert backend.stacked is not None
    work = {"batch_size": 4, "epochs": 2, "l2": 0.1, "pull": 0.2}
    stacked = one_round(backend, **work)
    backend.stacked = None
    np.testing.assert_allclose(stacked.updates, one_round(backend, **work).updates, atol=2e-6)


@pytest.mark.parametrize("forward", NOT_CHAINS.values(), ids=NOT_CHAINS)
def test_any_other_module_takes_the_plain_path_by_itself(forward):
    module = Wrapped(forward)
    backend = backend_for(module)
    assert backend.stacked is None
    expected = flat(module) - flat(reference(module, *rows_of(backend, 0)))
    np.testing.assert_allclose(one_round(backend).updates[0], expected, atol=1e-6)


def test_dropout_batchnorm_hooks_and_ties_are_not_stacked():
    hooked = mlp()
    hooked[0].register_forward_hook(lambda layer, inputs, output: output * 2)
    for module in (mlp(nn.Dropout(0.5)), mlp(nn.BatchNorm1d(6)), hooked, seeded(Tied)):
        assert backend_for(module).stacked is None


@pytest.mark.parametrize("make", [mlp, lambda: mlp(nn.Dropout(0.5), nn.BatchNorm1d(6))])
def test_a_clients_result_depends_on_its_name_and_the_round_but_not_on_the_others(make):
    X, y, clients, split = arrays()
    own = clients == "c001"
    site = Federation.from_arrays(X[own], y[own], clients[own], split=split[own], classes=[0, 1, 2])
    everyone = backend_for(make())
    together = one_round(everyone, [3, 1, 0], batch_size=2, round=5).updates[1]
    alone = one_round(backend_for(make(), site), batch_size=2, round=5).updates[0]
    np.testing.assert_allclose(together, alone, atol=1e-6)
    assert np.abs(one_round(everyone, [1], batch_size=2, round=6).updates[0] - alone).max() > 1e-3


def test_a_shuffle_keeps_each_clients_rows_and_is_uniform():
    rows = Rows.of_spans(np.array([[0, 3], [3, 3], [7, 9]]), np.array([1, 2, 3], np.uint64))
    orders = np.array([rows.shuffled(draw).index for draw in range(1200)])
    assert (np.sort(orders) == [0, 1, 2, 7, 8]).all()
    counts = np.unique(orders[:, :3], axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert np.abs(counts - 200).max() < 50


@both_paths
def test_adapting_reports_the_other_halfs_loss_and_gradient_at_the_adapted_model(make):
    module = make()
    backend = backend_for(module, federation(sizes=(2, 1, 20)))
    reports = one_round(backend, adapt=True, batch_size=1)

    def outcome(client, support, query):
        x, y = rows_of(backend, client)
        adapted = reference(module, x[[support]], y[[support]])
        update = flat(adapted) - flat(reference(adapted, x[[query]], y[[query]]))
        return np.append(update, F.cross_entropy(adapted(x[[query]]), y[[query]]).item())

    reported = np.column_stack([reports.updates, reports.losses])
    assert any(np.allclose(reported[0], outcome(0, *halves), atol=1e-6) for halves in [(0, 1), (1, 0)])
    np.testing.assert_allclose(reported[1], outcome(1, 0, 0), atol=1e-6)


@both_paths
def test_personal_models_continue_across_rounds_with_a_proximal_term(make):
    module = make()
    backend = backend_for(module)
    one_round(backend, [3], personal_pull=0.5)
    reports = one_round(backend, [0, 3], personal_pull=0.5)
    assert backend.personal.clients.tolist() == [0, 3]
    for place, (client, epochs) in enumerate([(0, 1), (3, 2)]):
        expected = reference(module, *rows_of(backend, client), epochs=epochs, pull=0.5)
        np.testing.assert_allclose(backend.personal.values[place], flat(expected), atol=1e-6)
    np.testing.assert_allclose(reports.updates, one_round(backend, [0, 3]).updates, atol=1e-7)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("make", [*PATHS.values(), lambda: Wrapped(NOT_CHAINS["scales"])])
def test_fine_tuning_trains_the_last_layer_or_all_and_keeps_only_that(make, whole):
    module = make()
    backend = backend_for(module, federation(sizes=(23, 0, 9)))
    model = backend.model.initial()
    [tallies] = backend.exchange([Personalize(model, (0, 1, 3), Work(0.1), whole=whole, keep=True)])
    for parameter in list(module.parameters())[:-2]:
        parameter.requires_grad_(whole)
    assert backend.personal.clients.tolist() == [0, 2]
    assert len(backend.personal.entries) == (57 if whole else 21)
    for client in range(3):
        x, y = rows_of(backend, client, "validation")
        for tally, epochs in zip(tallies, (0, 1, 3), strict=True):
            tuned = reference(module, *rows_of(backend, client), epochs=epochs * (client != 1))
            assert tally.losses[client] == pytest.approx(F.cross_entropy(tuned(x), y).item(), rel=1e-5)
    np.testing.assert_allclose(backend.personal.values[1], flat(tuned), atol=1e-6)
    [served] = backend.exchange([Evaluate(model, personal=True)])
    np.testing.assert_allclose(served.losses, tallies[-1].losses, rtol=1e-5)


def test_a_client_whose_fine_tuning_diverges_keeps_the_shared_model():
    backend = backend_for(mlp(outputs=1), federation(classes=0))
    model = backend.model.initial()
    tuned, shared = backend.exchange([Personalize(model, (30,), Work(1e6), keep=True), Evaluate(model)])
    np.testing.assert_allclose(tuned[0].losses, shared.losses, rtol=1e-5)


@both_paths
def test_clients_without_rows_are_harmless(make):
    backend = backend_for(make(), federation(sizes=(20, 0, 5), held_out=1))
    reports = one_round(backend, [1], batch_size=3, personal_pull=1.0)
    assert reports.losses.tolist() == [LOSS_FLOOR]
    assert not reports.updates.any()
    backend = backend_for(make(), federation(held_out=0))
    model = backend.model.initial()
    tally, [tuned] = backend.exchange([Evaluate(model), Personalize(model, (1,), Work(0.1))])
    assert np.isnan(tally.scores).all()
    assert np.isnan(tuned.scores).all()


def test_a_full_batch_too_large_for_one_pass_gives_the_same_step():
    module = seeded(lambda: nn.Sequential(nn.Linear(5, 20_000), nn.ReLU(), nn.Linear(20_000, 3)))
    backend = backend_for(module, federation(sizes=(300,)))
    assert 4 * backend.model.traits.rows_at_once < 300
    expected = flat(module) - flat(reference(module, *rows_of(backend, 0)))
    np.testing.assert_allclose(one_round(backend).updates[0], expected, atol=1e-6)


def logit(outputs, target):
    return F.binary_cross_entropy_with_logits(outputs.flatten(), target.flatten().float())


def branching(outputs, target):
    return F.cross_entropy(outputs, target) * (2 if outputs.sum().item() < 1e9 else 1)


def squeezed(m, x):
    return m.last(m.first(x).relu()).squeeze()


LOSSES = {
    "one logit": (2, lambda: mlp(outputs=1), None, logit),
    "one logit, flat": (2, lambda: Wrapped(squeezed, 1), nn.BCEWithLogitsLoss(), logit),
    "one logit, column": (2, lambda: mlp(outputs=1), nn.BCEWithLogitsLoss(), logit),
    "sigmoid": (2, lambda: mlp(outputs=1).append(nn.Sigmoid()), None, lambda p, y: logit(p.logit(), y)),
    "BCE": (2, lambda: mlp(outputs=1).append(nn.Sigmoid()), nn.BCELoss(), lambda p, y: logit(p.logit(), y)),
    "softmax": (3, lambda: mlp().append(nn.Softmax(1)), None, lambda p, y: F.nll_loss(p.log(), y)),
    "NLL": (3, lambda: mlp().append(nn.LogSoftmax(1)), nn.NLLLoss(), F.nll_loss),
    "smoothed": (3, mlp, nn.CrossEntropyLoss(label_smoothing=0.2), nn.CrossEntropyLoss(label_smoothing=0.2)),
    "branching": (3, mlp, branching, branching),
    "regression": (0, lambda: mlp(outputs=1), None, lambda p, y: F.mse_loss(p[:, 0], y) / 2),
    "regression, flat": (0, lambda: Wrapped(squeezed, 1), None, lambda p, y: ((p - y) ** 2).mean() / 2),
    "L1": (0, lambda: mlp(outputs=1), nn.L1Loss(), lambda p, y: F.l1_loss(p[:, 0], y)),
    "squeezing BCE": (
        2,
        lambda: mlp(outputs=1),
        lambda p, y: F.binary_cross_entropy_with_logits(p.squeeze(), y.float()),
        logit,
    ),
    "squeezing square": (
        0,
        lambda: mlp(outputs=1),
        lambda p, y: ((p.squeeze(-1) - y) ** 2).mean() / 2,
        lambda p, y: F.mse_loss(p[:, 0], y) / 2,
    ),
    "unsqueezing L1": (
        0,
        lambda: mlp(outputs=1),
        lambda p, y: F.l1_loss(p, y.unsqueeze(1)),
        lambda p, y: F.l1_loss(p[:, 0], y),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stack", [True, False])
@pytest.mark.parametrize(("classes", "make", "given", "meant"), LOSSES.values(), ids=LOSSES)
def test_each_kind_of_output_and_loss_trains_and_scores_as_meant(classes, make, given, meant, stack):
    module = make()
    backend = backend_for(module, federation(classes=classes), loss=given)
    backend.stacked = backend.stacked if stack else None
    reports = one_round(backend, epochs=2)
    [tally] = backend.exchange([Evaluate(backend.model.initial(), "train")])
    for client in range(len(SIZES)):
        x, y = rows_of(backend, client)
        expected = flat(module) - flat(reference(module, x, y, epochs=2, loss=meant))
        np.testing.assert_allclose(reports.updates[client], expected, atol=2e-6)
        assert reports.losses[client] == pytest.approx(meant(module(x), y).item(), rel=1e-4)
    np.testing.assert_allclose(tally.losses, reports.losses, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "classes", "loss"), [("logistic", 3, 34.5388), ("svm", 3, 3), ("svm", 2, 1)]
)
def test_a_class_that_the_model_does_not_know_has_a_fixed_loss(name, classes, loss):
    backend = backend_for(name, federation(classes=classes))
    losses = backend.row_losses(np.zeros((1, classes), np.float32), np.array([-1], np.int32))
    assert losses == pytest.approx([loss], rel=1e-5)


@pytest.mark.parametrize(("name", "classes"), [("logistic", 3), ("svm", 2), ("linear", 0)])
def test_a_loss_written_only_in_numpy_trains_as_its_torch_version_does(name, classes, monkeypatch):
    data, work = federation(classes=classes), {"epochs": 3, "batch_size": 4}
    expected = one_round(backend_for(name, data), **work)
    monkeypatch.setattr("evenfed.backends.torch.losses._IN_TORCH", {})
    reports = one_round(backend_for(name, data), **work)
    np.testing.assert_allclose(reports.updates, expected.updates, atol=1e-5)
    np.testing.assert_allclose(reports.losses, expected.losses, rtol=1e-5)


class ViewingCnn(nn.Module):
    def __init__(self, *between):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3), *between, nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.body(x).view(len(x), -1))


def test_a_cnn_that_calls_view_trains_channels_last_to_the_same_step():
    module = seeded(ViewingCnn)
    backend = backend_for(module, federation(shape=(2, 6, 6)))
    assert not backend.model.module.body[0].weight.is_contiguous()
    x, y = rows_of(backend, 0)
    expected = flat(module) - flat(reference(module, x, y, epochs=2))
    np.testing.assert_allclose(one_round(backend, epochs=2).updates[0], expected, atol=1e-6)
    assert torch.equal(backend.model.export(backend.model.initial())(x), module(x))


def test_clients_on_several_threads_give_the_same_bits_unless_the_module_draws():
    data = federation(shape=(2, 6, 6))
    one, three = (backend_for(seeded(lambda: ViewingCnn(nn.BatchNorm2d(4))), data, threads=n) for n in (1, 3))
    assert (len(one.plain), len(three.plain)) == (1, 3)
    threads = torch.get_num_threads()
    alone, shared = (one_round(backend, batch_size=4, personal_pull=1.0) for backend in (one, three))
    for name in ("losses", "updates", "statistics"):
        np.testing.assert_array_equal(getattr(alone, name), getattr(shared, name))
    np.testing.assert_array_equal(one.personal.values, three.personal.values)
    assert torch.get_num_threads() == threads
    assert len(backend_for(ViewingCnn(nn.Dropout()), data, threads=3).plain) == 1


def test_a_loss_that_steers_nothing_comes_from_a_sample_and_changes_no_update():
    backend = backend_for(mlp(nn.ReLU(), nn.Dropout(0.5)), federation(sizes=(200, 9)))
    exact, sampled = one_round(backend), one_round(backend, loss_rows=64)
    np.testing.assert_array_equal(sampled.updates, exact.updates)
    assert sampled.losses[1] == exact.losses[1]
    assert 0 < abs(sampled.losses[0] - exact.losses[0]) < 0.1
