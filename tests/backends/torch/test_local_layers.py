"""Layers that stay at their client: FedPer and FedBN."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import evenfed
from evenfed.report.redaction import Reader
from evenfed.training import fit
from tests.backends.torch.cases import arrays, mlp
from tests.backends.torch.reference import federated
from tests.pipeline.test_resumable import assert_resumes_to_the_same_bits

X, Y, CLIENTS, SPLIT = arrays(sizes=(24, 12, 8, 16))
DATA = evenfed.Federation.from_arrays(X, Y, CLIENTS, split=SPLIT)
USUAL = {"rounds": 4, "lr": 0.1, "batch_size": 4}


def normed():
    return mlp(nn.BatchNorm1d(6), nn.ReLU())


@pytest.mark.parametrize(
    ("make", "pattern", "prefix", "options"),
    [
        (mlp, "2", "2.", {}),
        (mlp, "0.w*", "0.weight", {"mu": 0.5, "clients_per_round": 3}),
        (mlp, "2.*", "2.", {"scaffold": True, "clients_per_round": 3}),
        (normed, "batchnorm", "1.", {"momentum": 0.5}),
        (normed, "3", "3.", {"mu": 0.5}),
    ],
)
def test_each_clients_model_equals_a_plain_loops(make, pattern, prefix, options, tmp_path):
    options = USUAL | options
    _, expected = federated(make(), DATA, local=(prefix,), **options)
    method = {"algorithm": "scaffold" if options.pop("scaffold", False) else "fedavg"}
    if "mu" in options:
        method = {"algorithm": "fedprox", "set": {"mu": options.pop("mu")}}
    run = evenfed.train(
        DATA, model=make(), local_layers=pattern, out=tmp_path, report=False, **method, **options
    )
    loaded = evenfed.load(tmp_path, model=make())
    assert run.summary["personalized"] and not loaded._stored.personal.tables
    for name, entry, own in zip(DATA.clients, run.summary["clients"], expected, strict=True):
        chances = own(torch.tensor(X)).softmax(dim=1).detach().numpy()
        np.testing.assert_allclose(loaded.predict_proba(X, name), chances, atol=1e-5)
        tested = (name == CLIENTS) & (SPLIT == "test")
        assert entry["score"] == pytest.approx(100 * np.mean(chances.argmax(axis=1)[tested] == Y[tested]))


@pytest.mark.parametrize(
    "options", [{"algorithm": "scaffold", "lr": 0.1, "clients_per_round": 2}, {}], ids=str
)
def test_local_layers_resume_to_the_same_bits(options, tmp_path):
    assert_resumes_to_the_same_bits(DATA, tmp_path, model=mlp(), local_layers="2", rounds=8, **options)


def test_a_client_that_was_never_sampled_still_fits_its_layers():
    options = USUAL | {"rounds": 1, "clients_per_round": 1}
    run = evenfed.train(DATA, model=mlp(), algorithm="fedavg", local_layers="2.bias", **options)
    assert (run._stored.personal.values != mlp()[2].bias.detach().numpy()).any(axis=1).tolist() == [True] * 4


def test_shifted_inputs_point_to_local_batch_norm_which_cures_them():
    def summary(shift, **options):
        random, clients = np.random.default_rng(0), np.repeat(np.arange(4), 100)
        alike = random.normal(size=(400, 5))
        rows = alike + shift * random.normal(size=(4, 5))[clients]
        data = evenfed.Federation.from_arrays(rows, alike[:, :3].argmax(axis=1), clients, split="60/0/40")
        steps = {"rounds": 6, "lr": 0.1, "batch_size": 15, "local_epochs": 4}
        found = evenfed.train(data, model=normed(), algorithm="fedavg", **steps, **options).summary
        told = map(Reader(found, "0", ["0"]).warning, found["warnings"])  # as a site reads them
        return found["test"]["mean"], " ".join(filter(None, told))

    (failed, warnings), (cured, after) = summary(4), summary(4, local_layers="batchnorm")
    assert "--local-layers batchnorm" in warnings and "--lr" not in warnings
    assert cured > failed + 20
    assert "BatchNorm" not in after + summary(0)[1]


def test_a_refit_that_diverged_is_still_reported_beside_batch_norm(monkeypatch):
    said = ["Training stalled: lower --lr.", "The refit diverged, so the model is an older one. Lower --lr."]
    really = fit._fit
    monkeypatch.setattr(fit, "_fit", lambda *given: replace(really(*given), warnings=list(said)))
    data = evenfed.Federation.from_arrays(X + 9 * (CLIENTS == "c000")[:, None], X[:, 0] > 0, CLIENTS)
    module = mlp(nn.BatchNorm1d(6), nn.ReLU(), outputs=2)
    run = evenfed.train(data, model=module, algorithm="fedavg", **USUAL | {"local_epochs": 5})
    assert [one for one in run.summary["warnings"] if "--lr" in one] == said[1:]


def test_a_rule_sees_the_sizes_of_the_shared_tensors_only():
    class Noting(evenfed.Rule):
        def start(self, context):
            assert context.tensor_sizes == (30, 6, 18, 3)
            raise StopIteration

    with pytest.raises(StopIteration):
        evenfed.train(DATA, model=normed(), algorithm=Noting(), local_layers="batchnorm", **USUAL)


@pytest.mark.parametrize("local", [(), "batchnorm"])
def test_batch_norm_serves_targets_of_any_shape(local):
    data = evenfed.Federation.from_arrays(
        X + 9 * (CLIENTS == "c000")[:, None], X[:, :3], CLIENTS, split=SPLIT
    )
    options = {"algorithm": "fedavg", "rounds": 10, "lr": 0.1, "batch_size": 4, "local_epochs": 2}
    run = evenfed.train(data, model=normed(), loss=nn.MSELoss(), local_layers=local, **options)
    tested = SPLIT == "test"
    errors = run.predict(data.features.values[tested], CLIENTS[tested]) - X[tested, :3]
    assert run.summary["test"]["mean"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert any("--local-layers batchnorm" in warning for warning in run.summary["warnings"]) == (not local)


def test_rows_of_an_unknown_client_get_a_warning(caplog):
    run = evenfed.train(DATA, model=mlp(), algorithm="fedavg", local_layers="2", **USUAL)
    run.predict(X, CLIENTS)
    assert "untrained" not in caplog.text
    run.predict(X, "stranger")
    assert "get them untrained" in caplog.text
    with pytest.raises(evenfed.InputError, match="no whole shared model"):
        evenfed.adapt(run, evenfed.Federation.from_arrays(X, Y, ["new"] * len(Y)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local_layers": "head"}, 'matches nothing that trains.*layers are "0".* "2"'),
        ({"local_layers": "batchnorm"}, "matches nothing"),
        ({"local_layers": "*"}, "would share nothing"),
        ({"algorithm": "ditto"}, "personal models of its own"),
        ({"algorithm": "alpha-fedavg"}, "--set alpha"),
        ({"personalize": False}, "--no-personalize"),
        ({"folds": "clients"}, "never trains"),
        ({"holdout_clients": "c000"}, "never trains"),
    ],
)
def test_what_local_layers_cannot_serve_is_refused(options, message):
    with pytest.raises(evenfed.InputError, match=message):
        evenfed.train(DATA, model=mlp(), **{"local_layers": "2"} | options)


def test_a_linear_models_untrained_layer_is_neither_exported_nor_given_as_a_coefficient(tmp_path):
    run = evenfed.train(DATA, model="logistic", local_layers="*bias", algorithm="fedavg", **USUAL)
    assert run.summary["coefficients"] is None
    for client in (None, CLIENTS[0]):
        with pytest.raises(evenfed.InputError, match="--local-layers, which export lacks"):
            evenfed.export(run, tmp_path / "model.onnx", client=client)
