"""`secure=True` in one process gives the plain model, or an error."""

import numpy as np
import pytest

import evenfed
from evenfed.engine.checkpoint import Checkpoint
from evenfed.exchange.masks import Keyring
from evenfed.rules.fedadam import FedAdam
from evenfed.rules.qfedavg import QFedAvg
from evenfed.rules.registry import RULES

CLIENTS = np.repeat(list("abcd"), [50, 70, 90, 110])
X = np.random.default_rng(0).normal(size=(len(CLIENTS), 3))
SCORE = X @ [1.0, -2.0, 0.5] + 2 * (CLIENTS == "b") * X[:, 2] + np.random.default_rng(1).normal(size=len(X))
DATA = evenfed.Federation.from_arrays(X, SCORE > 0, CLIENTS)


def gap(data=DATA, rows=X, **options):
    plain, secure = (evenfed.train(data, threads=1, secure=mode, **options) for mode in (False, True))
    predict = evenfed.Run.predict_proba if data.classes else evenfed.Run.predict
    return np.abs(predict(plain, rows, CLIENTS) - predict(secure, rows, CLIENTS)).max()


READ_UPDATES = ["fedfv", "fedlf", "fedmgda", "median", "scaffold"]


@pytest.mark.parametrize("algorithm", sorted(RULES.keys() - READ_UPDATES))
def test_every_method_that_only_weighs_gives_its_plain_model(algorithm):
    assert gap(algorithm=algorithm, rounds=8) < 1e-6


@pytest.mark.parametrize(
    "options",
    [
        {"model": "logistic"},
        {"model": "logistic", "clients_per_round": 3, "rounds": 10},
        {"model": "trees", "rounds": 12, "q": 1},
        {"algorithm": "afl", "rounds": 8, "set": {"gamma": 50}},
        {"algorithm": "drfl", "rounds": 8, "clients_per_round": 3},
        {"algorithm": "fedyogi", "rounds": 12, "clients_per_round": 3},
    ],
    ids=["auto", "sampled", "trees", "weights of zero", "selection", "server optimiser"],
)
def test_searches_and_trees_give_their_plain_models_through_masks(options, monkeypatch):
    masked, mask = [], Keyring.mask
    monkeypatch.setattr(Keyring, "mask", lambda *given: masked.append(1) or mask(*given))
    assert gap(**options) < 1e-6
    assert len(masked) > 30


@pytest.mark.parametrize("algorithm", ["qfedavg", "auto"])
def test_a_network_with_batchnorm_gives_its_plain_model(algorithm):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 6), torch.nn.BatchNorm1d(6), torch.nn.ReLU(), torch.nn.Linear(6, 2)
    assert gap(model=torch.nn.Sequential(*layers), algorithm=algorithm, rounds=4, personalize=False) < 2e-5


@pytest.mark.parametrize("options", [{"model": "linear"}, {"algorithm": "qfedsgd", "rounds": 40}], ids=str)
def test_weights_far_below_the_last_place_of_a_fixed_point_number_still_count(options):
    nearly_exact = evenfed.Federation.from_arrays(X, X[:, 0] + SCORE / 1000, CLIENTS)
    assert gap(nearly_exact, q=30, **options) < 1e-5


def test_overflow_is_an_error():
    huge = evenfed.Federation.from_arrays(X * 1e9, SCORE > 0, CLIENTS)
    assert evenfed.train(huge, model="logistic", standardize=False).summary["test"]["mean"] > 70
    with pytest.raises(evenfed.TrainingError, match=r"overflow.*standardisation"):
        evenfed.train(huge, model="logistic", standardize=False, secure=True)
    numbers = evenfed.Federation.from_arrays(X, SCORE, CLIENTS)
    with pytest.raises(evenfed.TrainingError, match="diverged"):
        evenfed.train(numbers, algorithm="fedsgd", lr=1e21, rounds=1, secure=True)


class Contrary(QFedAvg):
    def weigh(self, state, reports):
        state["calls"] = state.get("calls", 0) + 1
        return np.where(reports.losses > np.median(reports.losses), 0.6, -0.1) / state["calls"], state


class Nosy(evenfed.Rule):
    def weigh(self, state, reports):
        return 1 / np.linalg.norm(reports.updates, axis=1), state


class NosyAdam(FedAdam):
    def step(self, state, reports):
        return reports.updates[0], state


def test_a_rule_of_ones_own_keeps_its_coefficients_even_negative_ones():
    assert gap(algorithm=Contrary(), rounds=5) < 1e-6


@pytest.mark.parametrize("algorithm", [*READ_UPDATES, Nosy(), NosyAdam()], ids=str)
def test_a_method_that_reads_single_updates_is_refused_with_the_reason(algorithm):
    with pytest.raises(evenfed.InputError, match="reads each client's own update"):
        evenfed.train(DATA, algorithm=algorithm, secure=True)


@pytest.mark.parametrize(
    ("data", "options"), [(DATA.subset(["a", "b"]), {}), (DATA, {"clients_per_round": 2})]
)
def test_fewer_than_three_clients_are_refused(data, options):
    with pytest.raises(evenfed.InputError, match="needs three sites"):
        evenfed.train(data, secure=True, **options)


def test_a_sum_that_is_nearly_one_clients_vector_is_warned_of():
    def warned(**options):
        found = evenfed.train(DATA, secure=True, rounds=5, **options).summary["warnings"]
        return any("nearly its own vector" in warning for warning in found)

    assert warned(algorithm="superquantile", set={"theta": 0.1})
    assert not warned(algorithm="fedavg")


def test_sums_that_can_be_solved_for_a_client_are_warned_of():
    def warned(data, **options):
        found = evenfed.train(data, secure=True, model="logistic", rounds=3, **options).summary["warnings"]
        return [warning for warning in found if "could solve" in warning]

    assert warned(DATA)[0].endswith('"a", "b", "c" and "d".')
    assert not warned(DATA, q=0, weighting="size")
    assert not warned(evenfed.Federation.from_arrays(X, SCORE > 0, np.arange(len(X)) % 16))


@pytest.mark.parametrize("algorithm", ["auto", "qfedavg", "superquantile"])
def test_a_resumed_run_ends_with_the_same_bits(tmp_path, monkeypatch, algorithm):
    options = {"algorithm": algorithm, "model": "logistic", "rounds": 8, "secure": True, "report": False}
    whole, left, write = evenfed.train(DATA, **options), [6], Checkpoint.write

    def write_and_stop(*given):
        write(*given)
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "due", lambda _: True)
    monkeypatch.setattr(Checkpoint, "write", write_and_stop)
    with pytest.raises(KeyboardInterrupt):
        evenfed.train(DATA, out=tmp_path, **options)
    resumed = evenfed.train(DATA, out=tmp_path, resume=True, **options)
    assert np.array_equal(resumed.model["weight"], whole.model["weight"])
    assert resumed.history == whole.history
