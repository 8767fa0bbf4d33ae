"""The strategy for existing Flower apps."""

import logging

import numpy as np
import pytest

import evenfed
from tests.sites.fakes import FakeGrid

pytest.importorskip("flwr")

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp.mod import fixedclipping_mod
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping as ClientAdaptive,
    DifferentialPrivacyClientSideFixedClipping as ClientFixed,
    DifferentialPrivacyServerSideAdaptiveClipping as ServerAdaptive,
    DifferentialPrivacyServerSideFixedClipping as ServerFixed,
    FedAvg,
    Strategy,
)

from evenfed.flower import FairStrategy
from evenfed.rules import fedavg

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
        "fedlf",
        "fedadam",
        "fedyogi",
        "median",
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


class Forwarding(Strategy):
    """A user's own wrapper, which changes nothing."""

    def __init__(self, inner):
        self.inner = inner

    def configure_train(self, *arguments):
        yield from self.inner.configure_train(*arguments)

    def aggregate_train(self, *arguments):
        return self.inner.aggregate_train(*arguments)

    def configure_evaluate(self, *arguments):
        return []

    def aggregate_evaluate(self, *arguments):
        return None

    def summary(self):
        pass


def mover(step, rows=10, order=list, mod=None):
    """A client that adds `step` to every array."""

    def reply(message, _=None):
        given = message.content["arrays"]
        arrays = record(**{name: given[name].numpy() + step for name in order(given)})
        metrics = MetricRecord({"train_loss": 1.0, "num-examples": rows})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return (lambda message: mod(message, None, reply)) if mod else reply


def one_round(strategy, clients, **start):
    result = strategy.start(FakeGrid(dict(zip("abc", clients, strict=False))), record(**start), 1)
    return {name: array.numpy() for name, array in result.arrays.items()}


def private(wrapper, strategy, noise=0.0, clients=3):
    norm = "clipping_norm" if wrapper in (ServerFixed, ClientFixed) else "initial_clipping_norm"
    return wrapper(strategy, noise_multiplier=noise, num_sampled_clients=clients, **{norm: 1.0})


def even():
    return fair("fedavg", weighting="uniform")


class OwnMean(fedavg.FedAvg):
    pass


@pytest.mark.parametrize("wrapper", [ServerFixed, ClientFixed, ServerAdaptive])
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: fair("fedavg"), "FedAvg weighs them by the sizes"),
        (lambda: fair(q=1, weighting="uniform"), "QFedAvg weighs them by what they send"),
        (lambda: fair(OwnMean(), weighting="uniform"), "OwnMean weighs"),
        (lambda: Forwarding(fair("afl", weighting="uniform")), "AFL weighs"),
    ],
)
def test_unequal_weights_are_refused_in_a_privacy_wrapper_before_anyone_trains(wrapper, make, reason):
    asked = []
    with pytest.raises(evenfed.InputError, match=f'{reason}.*weighting="uniform"'):
        one_round(private(wrapper, make()), [asked.append] * 3, w=np.zeros(1))
    assert not asked


def test_the_wrapper_whose_noise_may_not_match_its_clipping_is_refused():
    asked = []
    with pytest.raises(evenfed.InputError, match="next round's clipping norm"):
        one_round(private(ClientAdaptive, even()), [asked.append] * 3, w=np.zeros(1))
    assert not asked


@pytest.mark.parametrize(("wrapper", "mod"), [(ServerFixed, None), (ClientFixed, fixedclipping_mod)])
@pytest.mark.parametrize("keywords", [{"algorithm": "fedavg"}, {"q": 0}])
def test_an_equal_mean_in_a_privacy_wrapper_is_flowers_own_on_clients_of_one_size(wrapper, mod, keywords):
    def trained(strategy, sizes):
        np.random.seed(0)  # noqa: NPY002 (Flower draws its noise there)
        clients = [mover(step, rows, mod=mod) for step, rows in zip((0.1, -0.3, 9), sizes, strict=True)]
        return one_round(private(wrapper, strategy, noise=0.5), clients, w=np.zeros(4))["w"]

    ours = trained(fair(weighting="uniform", **keywords), (1, 10, 1000))
    np.testing.assert_allclose(ours, trained(FedAvg(fraction_evaluate=0.0), (5, 5, 5)), atol=1e-12)
    assert np.ptp(ours) > 0


@pytest.mark.parametrize("wrapper", [ServerFixed, ClientFixed, ServerAdaptive])
@pytest.mark.parametrize("start", [np.zeros(1), np.float64(0)], ids=["array", "scalar"])
@pytest.mark.parametrize("others", [[1e-12, 1e-12], [np.nan, np.nan], [1e-12]], ids=["all", "unsound", "few"])
def test_no_client_moves_the_model_by_more_than_the_noise_is_sized_for(wrapper, start, others):
    wrapped = private(wrapper, even())
    moved = one_round(wrapped, [mover(50.0, rows=10**6), *map(mover, others)], w=start)["w"]
    assert moved == pytest.approx(min(wrapped.clipping_norm, 1 if start.ndim else np.inf) / 3)


def test_an_integer_array_gets_its_noise_too():
    steps = one_round(private(ClientFixed, even(), noise=0.01), [mover(0)] * 3, steps=np.zeros(5, int))[
        "steps"
    ]
    assert np.all(steps != 0) and np.all(abs(steps) < 0.1)


def test_arrays_that_a_privacy_wrapper_would_clip_against_the_wrong_ones_are_refused():
    clients = [mover(0.1), mover(0.1), mover(0.1, order=sorted)]
    with pytest.raises(evenfed.TrainingError, match="in the same order"):
        one_round(private(ServerFixed, even()), clients, w=np.ones(2), b=np.zeros(2))


def test_a_wrapper_of_ones_own_changes_nothing():
    np.testing.assert_array_equal(train(Forwarding(fair(q=2)))["weight"], train(fair(q=2))["weight"])


@pytest.mark.parametrize("algorithm", ["afl", "fedmgda"])
def test_a_rule_that_needs_start_still_runs_without_it_and_says_so_once(algorithm, caplog):
    with caplog.at_level(logging.WARNING, "flwr"):
        train(fair(algorithm))
        assert train(Forwarding(fair(algorithm)))["weight"].any()
    assert caplog.text.count("needs FairStrategy.start") == 1


def in_two_records(name, **again):
    """`client`, with its arrays and its metrics spread over two records each. It evaluates alike."""

    def reply(message):
        content = client(name)(message).content
        arrays, metrics = dict(content["arrays"]), dict(content["metrics"])
        head = {"bias": arrays.pop("bias"), "weight": arrays["weight"]}
        if "weight" in again:
            head["weight"] = Array(np.full((2, 3), again["weight"]))
        first = {"train_loss": metrics["train_loss"], "size": SIZES[name]}
        second = metrics | {key: value for key, value in again.items() if key != "weight"}
        records = {"body": ArrayRecord(arrays), "head": ArrayRecord(head)}
        records |= {"first": MetricRecord(first), "second": MetricRecord(second)}
        return Message(RecordDict(records), reply_to=message)

    return reply


def result_of(clients, **keywords):
    start = record(weight=np.zeros((2, 3)), bias=np.zeros(2), running_mean=np.zeros(3), steps=0)
    return fair(fraction_evaluate=1.0, **keywords).start(FakeGrid(clients), start, 2)


def test_replies_in_two_records_count_as_those_in_one():
    whole = result_of({name: client(name) for name in SIZES})
    parted = result_of({name: in_two_records(name) for name in SIZES})
    np.testing.assert_array_equal(parted.arrays["weight"].numpy(), whole.arrays["weight"].numpy())
    for kind in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        expected = dict(getattr(whole, kind)[2]) | {"size": 11500 / 170}
        assert dict(getattr(parted, kind)[2]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "homes"), [("weight", '"body" and "head"'), ("train_loss", '"first" and "second"')]
)
def test_a_name_with_two_values_is_refused(name, homes):
    with pytest.raises(evenfed.TrainingError, match=f'"{name}" in both {homes} with different values'):
        result_of({one: in_two_records(one, **{name: 7.0}) for one in SIZES})


def test_one_ambiguous_reply_is_left_out_of_training_and_of_evaluation(caplog):
    with caplog.at_level(logging.WARNING, "flwr"):
        result = result_of({name: in_two_records(name) for name in "ab"} | {"c": in_two_records("c", size=1)})
    assert caplog.text.count('"size" in both') == 4
    for metrics in (result.train_metrics_clientapp, result.evaluate_metrics_clientapp):
        assert metrics[2]["size"] == pytest.approx(3400 / 80)


def test_a_function_of_ones_own_gets_the_records_as_they_were_sent():
    def sizes(contents, _):
        return MetricRecord(
            {home: sum(one[home]["size"] for one in contents) for home in ("first", "second")}
        )

    clients = {name: in_two_records(name, size=1) for name in SIZES}
    result = result_of(clients, train_metrics_aggr_fn=sizes, evaluate_metrics_aggr_fn=sizes)
    for metrics in (result.train_metrics_clientapp, result.evaluate_metrics_clientapp):
        assert dict(metrics[2]) == {"first": 170, "second": 3}
