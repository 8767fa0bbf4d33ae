import numpy as np
import pytest
from scipy.optimize import minimize

from evenfed.backends.compiled.personal_solver import INTERCEPT_SHRINKAGE
from evenfed.exchange import Curvature, Evaluate, Gradient, Personalize, Train, Work
from tests.backends.compiled import twin

MODELS = [
    ("logistic", 2, 1),
    ("logistic", 10, 60),
    ("logistic", 16, 17),
    ("logistic", 37, 4),
    ("svm", 2, 7),
    ("svm", 19, 7),
    ("linear", 0, 14),
    ("linear", 0, 0),
]
WORK = [
    Work(0.1),
    Work(0.02, batch_size=10),
    Work(0.02, epochs=3, batch_size=7, l2=0.3, pull=0.5),
    Work(0.05, epochs=2, batch_size=100),
    Work(0.05, epochs=2, l2=0.1),
    Work(0.01, batch_size=4, loss_bound=3.0, loss_margin=0.2),
    Work(0.05, adapt=True),
]
EVERYONE = np.arange(4)


def some_model(backend, size=0.2):
    return np.random.default_rng(1).normal(0, size, backend.model.size)


@pytest.mark.parametrize("shape", MODELS, ids=str)
def test_local_training_matches_the_numpy_twin(shape):
    backend = twin.backend(*shape)
    model = some_model(backend)
    for work in WORK:
        reports = backend.train(Train(model, EVERYONE, work, 5))
        losses, updates = zip(*(twin.train(backend, model, k, work, 5) for k in EVERYONE), strict=True)
        np.testing.assert_allclose(reports.losses, losses, rtol=1e-4, atol=1e-6, err_msg=str(work))
        np.testing.assert_allclose(reports.updates, updates, atol=2e-5, err_msg=str(work))


@pytest.mark.parametrize("classes", [3, 20])
@pytest.mark.parametrize("scale", [8, 300])
def test_softmax_holds_when_the_model_is_sure_and_wrong(classes, scale):
    backend = twin.backend(classes=classes, scale=scale)
    model = some_model(backend, 1.0)
    reports = backend.train(Train(model, EVERYONE, Work(1 / scale), 0))
    losses, updates = zip(*(twin.train(backend, model, k, Work(1 / scale), 0) for k in EVERYONE), strict=True)
    np.testing.assert_allclose(reports.losses, losses, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(reports.updates, updates, atol=1e-4)


def test_a_shuffle_puts_every_row_everywhere_alike():
    places = np.array([next(twin.orders(12345, round_, 5)) for round_ in range(3000)])
    shares = (places[:, :, None] == np.arange(5)).mean(axis=0)
    np.testing.assert_allclose(shares, 0.2, atol=0.03)


@pytest.mark.parametrize("shape", MODELS, ids=str)
@pytest.mark.parametrize(("q", "uniform"), [(0, False), (2, True), (500, False)])
def test_the_gradient_is_the_tilted_mean_of_clients_gradients(shape, q, uniform):
    backend = twin.backend(*shape, levels=30)
    model = some_model(backend)
    found = [twin.loss_and_gradient(shape[0], model, *twin.client_rows(backend, k)) for k in EVERYONE]
    losses, gradients = map(np.array, zip(*found, strict=True))
    weights = (losses / losses.max()) ** q * (1 if uniform else backend.roster.rows("train"))
    reply = backend.gradient(Gradient(model, EVERYONE, q, uniform))
    np.testing.assert_allclose(reply.losses, losses, rtol=1e-4)
    np.testing.assert_allclose(reply.gradient, weights @ gradients / weights.sum(), atol=1e-4)
    np.testing.assert_allclose(backend.evaluate(Evaluate(model, "train")).losses, losses, rtol=1e-4)


@pytest.mark.parametrize("shape", [("logistic", 3, 5), ("linear", 0, 5)], ids=str)
def test_personal_models_reach_scipys_minimum(shape):
    backend, pull = twin.backend(*shape), 2.0
    model = some_model(backend)
    backend.personalize(Personalize(model, (30.0, pull), score_on="train", keep=True))
    pulls = pull * np.where(np.arange(len(model)) < backend.model.width, INTERCEPT_SHRINKAGE, 1)
    for client in EVERYONE:
        x, y = twin.client_rows(backend, client)

        def objective(own, x=x, y=y):
            loss, gradient = twin.loss_and_gradient(shape[0], own, x, y)
            return len(y) * loss + pulls @ (own - model) ** 2 / 2, len(y) * gradient + pulls * (own - model)

        least = minimize(objective, model, jac=True, method="L-BFGS-B").fun
        assert objective(backend.personal.values[client])[0] == pytest.approx(least, rel=1e-3)


def test_a_kept_model_starts_from_the_shared_one_and_carries_on():
    backend, work = twin.backend(), Work(0.05, batch_size=10, personal_pull=0.5)
    first, own = some_model(backend), Work(0.05, batch_size=10, pull=0.5)
    backend.train(Train(first, np.array([2]), work, 0))
    backend.train(Train(2 * first, np.array([1, 2]), work, 1))
    before = first - twin.train(backend, first, 2, own, 0)[1]
    expected = [
        2 * first - twin.train(backend, 2 * first, k, own, 1, start)[1]
        for k, start in ((1, None), (2, before))
    ]
    assert backend.personal.clients.tolist() == [1, 2]
    np.testing.assert_allclose(backend.personal.values, expected, atol=1e-5)


def test_curvature_bounds_every_client_and_moments_are_those_of_the_rows():
    backend = twin.backend("linear", 0, 6, sizes=range(1, 30))
    moments, inputs = (
        backend.curvature(Curvature(backend.roster.everyone, 0)),
        [twin.client_rows(backend, k)[0] for k in range(29)],
    )
    smoothness = max(np.linalg.eigvalsh(x.T @ x / len(x))[-1] for x in inputs)
    assert 0.99 * smoothness <= moments.smoothness.max() <= smoothness + 2.1
    np.testing.assert_allclose(moments.gram, sum(x.T @ x for x in inputs), atol=1e-6)


def test_threads_change_no_bit():
    def results(threads):
        backend = twin.backend(classes=10, numbers=60, sizes=[700] * 40, threads=threads)
        model, clients = some_model(backend), np.arange(40)
        updates = backend.train(Train(model, clients, Work(0.1, batch_size=10), 0)).updates
        gradient = backend.gradient(Gradient(model, clients, 1.0)).gradient
        backend.personalize(Personalize(model, (100.0,), score_on="train", keep=True))
        assert len(backend._workers.workspaces) == threads
        backend.close()
        return updates.tobytes(), gradient.tobytes(), backend.personal.values.tobytes()

    assert results(1) == results(3)
