"""The strategy for existing Flower apps."""

import logging

import numpy as np
import pytest

import evenfed
from tests.sites.fakes import FakeGrid

pytest.importorskip("flwr")

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from evenfed.flower import FairStrategy

LR = 0.2
SIZES = {"a": 30, "b": 50, "c": 90}
RANDOM = np.random.default_rng(0)
X = {name: RANDOM.normal(size=(size, 3)).astype(np.float32) for name, size in SIZES.items()}
Y = {name: (x @ RANDOM.normal(size=3) > 0).astype(int) for name, x in X.items()}


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def client(name, spoil=lambda arrays, metrics: None):
    """One full-batch step of softmax regression. It sends its arrays in another order than it got them."""

    def train(message):
        given = {key: array.numpy() for key, array in message.content["arrays"].items()}
        shares = np.exp(X[name] @ given["weight"].T + given["bias"])
        shares /= shares.sum(axis=1, keepdims=True)
        errors = (shares - np.eye(2)[Y[name]]) / SIZES[name]
        arrays = {"steps": given["steps"] + SIZES[name], "running_mean": X[name].mean(axis=0)}
        arrays |= {
            "bias": given["bias"] - LR * errors.sum(axis=0),
            "weight": given["weight"] - LR * errors.T @ X[name],
        }
        loss = -np.log(shares[np.arange(SIZES[name]), Y[name]]).mean()
        metrics = {"train_loss": round(float(loss), 12), "num-examples": SIZES[name]}
        spoil(arrays, metrics)
        return Message(
            RecordDict({"arrays": record(**arrays), "metrics": MetricRecord(metrics)}), reply_to=message
        )

    return train


def train(strategy, clients=None, rounds=5):
    start = record(weight=np.zeros((2, 3)), bias=np.zeros(2), running_mean=np.zeros(3, np.float32), steps=0)
    grid = FakeGrid(clients or {name: client(name) for name in SIZES})
    return {name: array.numpy() for name, array in strategy.start(grid, start, rounds).arrays.items()}


def fair(*arguments, **keywords):
    return FairStrategy(*arguments, **{"lr": LR, "fraction_evaluate": 0.0} | keywords)


@pytest.mark.parametrize(
    "algorithm",
    [
        "fedavg",
        "fedsgd",
        "qfedavg",
        "qfedsgd",
        "afl",
        "drfl",
        "term",
        "fedmgda",
        "fedfv",
        "superquantile",
        "aaggff",
    ],
)
def test_the_strategy_trains_the_model_that_evenfed_trains(algorithm):
    rows = (
        np.concatenate(list(X.values())),
        np.concatenate(list(Y.values())),
        np.repeat(list(SIZES), list(SIZES.values())),
    )
    data = evenfed.Federation.from_arrays(*rows, split=["train"] * len(rows[0]))
    expected = evenfed.train(
        data, algorithm=algorithm, rounds=5, lr=LR, batch_size=0, standardize=False
    ).model
    trained = train(fair(algorithm))
    for name in ("weight", "bias"):
        np.testing.assert_allclose(trained[name], expected[name], atol=1e-5)


def test_q_of_zero_is_flowers_own_fedavg():
    ours, theirs = train(fair(q=0)), train(FedAvg(fraction_evaluate=0.0))
    np.testing.assert_allclose(ours["weight"], theirs["weight"], atol=1e-12)


def test_buffers_get_a_mean_by_size_and_keep_their_types():
    trained = train(fair(q=5), rounds=1)
    np.testing.assert_allclose(
        trained["running_mean"], np.concatenate(list(X.values())).mean(axis=0), atol=1e-6
    )
    assert trained["running_mean"].dtype == np.float32
    assert (trained["steps"], trained["steps"].dtype, trained["steps"].shape) == (
        68,
        np.int64,
        (),
    )  # 11500 / 170


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda arrays, _: arrays["bias"].fill(np.nan), "not finite"),
        (
            lambda arrays, _: arrays.update(weight=arrays["weight"].T),
            '"weight" with shape (3, 2), not (2, 3)',
        ),
        (lambda arrays, _: arrays.pop("bias"), 'no array "bias"'),
        (lambda _, metrics: metrics.update(train_loss=-1.0), "negative loss"),
        (lambda _, metrics: metrics.update({"num-examples": -4}), "wrong count"),
    ],
)
def test_an_unsound_reply_is_left_out_and_logged(spoil, reason, caplog):
    others = {name: client(name) for name in "ab"}
    with caplog.at_level(logging.WARNING, "flwr"):
        trained = train(fair(), others | {"c": client("c", spoil)})
    np.testing.assert_allclose(trained["weight"], train(fair(), others)["weight"], atol=1e-12)
    assert reason in caplog.text


def test_clients_that_send_no_loss_stop_the_run_with_the_key():
    with pytest.raises(evenfed.TrainingError, match='no number "loss" in a MetricRecord'):
        train(fair(loss_key="loss"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *(
            ({"algorithm": name}, "needs more of clients")
            for name in ("ditto", "fedprox", "propfair", "qmaml")
        ),
        ({"algorithm": "alpha-fedavg", "set": {"alpha": 0.5}}, "needs more of clients"),
        ({"algorithm": "auto"}, "evenfed deploy"),
        ({"lr": None}, "lr="),
        ({"algorithm": "afl", "fraction_train": 0.5}, "every client"),
        ({"algorithm": "qfedavgg"}, 'Did you mean "qfedavg"'),
    ],
)
def test_a_rule_that_the_strategy_cannot_serve_is_refused(keywords, message):
    with pytest.raises(evenfed.InputError, match=message):
        fair(**keywords)
