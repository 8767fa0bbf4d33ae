"""What a site's module keeps to itself: its local layers, and its frozen base."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import evenfed
from evenfed.exchange import Train
from evenfed.learners.early_stopping import EarlyStopper
from evenfed.sites.messages import Ask
from evenfed.sites.site import Site
from tests.backends.torch.cases import mlp
from tests.backends.torch.test_frozen_base import adapted
from tests.backends.torch.test_local_layers import CLIENTS, DATA, USUAL, X, normed
from tests.sites.fakes import hand_over, rehearse
from tests.sites.wiretap import arrays_in


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "scaffold", "clients_per_round": 2},
        {"algorithm": "superquantile", "secure": True},
        {"rounds": 3},
    ],
    ids=str,
)
def test_sites_give_the_same_and_no_message_holds_a_local_value(options, tmp_path):
    heard, options = [], USUAL | {"local_layers": "batchnorm,3"} | options
    run = rehearse(DATA, tmp_path, meddle=lambda *said: heard.append(said[2:]), model=normed(), **options)
    here = evenfed.train(DATA, model=normed(), **options)
    np.testing.assert_allclose(run.predict_proba(X, CLIENTS), here.predict_proba(X, CLIENTS), atol=1e-4)
    asked = [request for call, _ in heard if isinstance(call, Ask) for request, _ in call.orders]
    assert {request.model.shape for request in asked if isinstance(request, Train)} == {(5 * 6 + 6,)}
    sent = b"".join(one.astype(np.float32).tobytes() for one in arrays_in(heard) if one.dtype.kind == "f")
    untrained, trained = normed()[3].weight.detach().numpy().ravel(), run._stored.personal.values
    assert normed()[0].weight.detach().numpy().tobytes() in sent  # as a shared layer does
    for secret in (untrained, *trained, *(untrained - trained[:, 12:30])):
        assert not any(pair.tobytes() in sent for pair in sliding_window_view(secret, 2) if pair.all())


@pytest.mark.parametrize(
    "options", [{"rounds": 3}, {"algorithm": "scaffold", "rounds": 1, "clients_per_round": 2}], ids=str
)
def test_local_layers_train_once_though_calls_come_again(options, tmp_path, monkeypatch):
    heard, really = {}, Site.reply

    def with_the_last_calls_again(site, call):  # as from a server that resumes
        calls = heard.setdefault(site.name, [])
        calls.append(call)
        return [really(site, one) for one in (call, *calls[-3:])][-1]

    monkeypatch.setattr(Site, "reply", with_the_last_calls_again)
    options = USUAL | {"local_layers": "batchnorm,3"} | options
    run = rehearse(DATA, tmp_path, model=normed(), **options)
    here = evenfed.train(DATA, model=normed(), **options)
    np.testing.assert_allclose(run._stored.personal.values, here._stored.personal.values, atol=1e-5)


def test_sites_give_the_same_after_an_early_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(EarlyStopper, "validated", lambda self, *_: setattr(self, "done", self.round == 2))
    options = USUAL | {"local_layers": "batchnorm,3", "rounds": 8, "eval_every": 1}
    run, here = (
        rehearse(DATA, tmp_path, model=normed(), **options),
        evenfed.train(DATA, model=normed(), **options),
    )
    assert "after round 2" in here.summary["reasons"][1]
    np.testing.assert_allclose(run._stored.personal.values, here._stored.personal.values, atol=1e-5)


def test_a_site_with_another_base_is_named(tmp_path, monkeypatch):
    def with_another_base(folder, rows, own, policy):
        hand_over(folder, rows, own | {"model": adapted(int(rows.clients == ("c001",)))}, policy)

    monkeypatch.setattr("tests.sites.fakes.hand_over", with_another_base)
    run = rehearse(DATA, tmp_path, model=adapted(), algorithm="fedavg", **USUAL)
    assert {(fault["client"], "frozen weights" in fault["reason"]) for fault in run.summary["faults"]} == {
        ("c001", True)
    }


@pytest.mark.long
def test_secure_gradients_give_the_same_and_sites_raise_their_rows_to_min_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("evenfed.search.warm_start.probe_step", lambda *_: 1e-5)  # so that gradients win
    options = {"model": mlp(outputs=2), "rounds": 40, "q": 1, "weighting": "size", "personalize": False}
    monkeypatch.setattr("evenfed.search.steps_or_gradients.ROWS_A_GRADIENT", 3)
    x = np.random.default_rng(0).normal(size=(3000, 5))
    data = evenfed.Federation.from_arrays(x, x[:, 0] > 0, np.arange(3000) % 3)
    here = evenfed.train(data, threads=1, **options)
    monkeypatch.setattr("evenfed.search.steps_or_gradients.ROWS_A_GRADIENT", 1)
    (policy := tmp_path / "policy.toml").write_text("min_rows = 3")
    run = rehearse(data, tmp_path, secure=True, policy=policy, **options)
    assert run.summary["settings"]["gradient_rows"] == 1
    np.testing.assert_allclose(run.predict_proba(x), here.predict_proba(x), atol=1e-3)
