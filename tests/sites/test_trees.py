"""Trees across sites."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import evenfed
from evenfed.exchange.boosting import Histograms
from tests.backends.trees.tables import TARGETS, read, with_own_effects
from tests.sites.fakes import Hospitals, rehearse

TABLE = with_own_effects(800)
QUICK = {"model": "trees", "rounds": 20, "set": {"depth": 4}}


@pytest.fixture
def sites(tmp_path):
    rows = TABLE.drop("kind", "amount").rename({"yes": "ill"}).to_dicts()
    hospitals = Hospitals(tmp_path, tuple(sorted(set(TABLE["site"]))), rows)
    hospitals.set_policy("min_rows = 1\ntrees_require_secure = false")
    return hospitals


@pytest.mark.parametrize(
    ("target", "model"), [*((target, "trees") for target in TARGETS), ("amount", "auto")]
)
def test_a_rehearsal_gives_the_predictions_of_one_process(target, model, tmp_path):
    data, options = read(TABLE, target), QUICK | {"model": model}
    here, there = evenfed.train(data, **options), rehearse(data, tmp_path, **options)
    assert there.summary["model"] in ("trees", "blend")
    assert there.summary["personalized"] or target == "kind"
    predict = evenfed.Run.predict if target == "amount" else evenfed.Run.predict_proba
    assert_allclose(predict(there, TABLE), predict(here, TABLE), atol=1e-4)


def test_sites_send_histograms_only_when_trees_are_asked_for(sites):
    federated = sites.connect()
    assert sites.train(federated, rounds=3).summary["model"] == "logistic"
    assert not any(b"Grow" in payload or b"CountCells" in payload for _, payload in federated.calls)


def test_personal_trees_stay_in_each_sites_own_folder(sites):
    federated = sites.connect()
    run, here = sites.train(federated, **QUICK), evenfed.train(read(TABLE), **QUICK)
    assert run.summary["personalized"]
    assert run._stored.personal is None
    assert not any(b'Personal"' in payload for _, payload in federated.replies)
    assert federated.link.rounds == run.summary["rounds"] + 4
    for name in sites.names:
        own, rows = evenfed.load(sites.folder / name / "runs" / "run"), TABLE.filter(site=name)
        assert_allclose(own.predict_proba(rows), here.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize("back", [14, 1000])
def test_a_site_may_drop_out_and_come_back(sites, back):
    from flwr.app import Error

    def meddle(name, round_, call, reply):
        return Error(0, "gone") if name == "site 2" and 9 <= round_ < back else None

    summary = sites.train(sites.connect(meddle), **QUICK).summary
    assert {fault["client"] for fault in summary["faults"]} == {"site 2"}
    assert summary["settings"]["trees"] == 16
    scores = [client["score"] for client in summary["clients"]]
    assert (scores[2] is None) == (back == 1000)
    assert min(score for score in scores if score is not None) > 70


@pytest.mark.parametrize(
    ("lane", "value", "reason"),
    [(0, 1e6, "a wrong count of rows"), (1, np.nan, "not finite"), (2, -1.0, "a negative second derivative")],
)
def test_an_impossible_histogram_is_left_out(sites, lane, value, reason):
    def meddle(name, round_, call, reply):
        if name == "site 1" and round_ == 10:
            assert isinstance(reply.replies[0], Histograms)
            reply.replies[0].cells[3, lane] = value
            return reply
        return None

    options = QUICK | {"rounds": 10, "q": 0, "weighting": "size", "personalize": False}
    (fault,) = sites.train(sites.connect(meddle), **options).summary["faults"]
    assert fault["client"] == "site 1"
    assert reason in fault["reason"]
