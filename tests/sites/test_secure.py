"""Secure sums across sites: their results, their messages, and sites that fail."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import evenfed
from evenfed.deploy.keys import make_site_key
from evenfed.engine.checkpoint import Checkpoint
from evenfed.exchange import Gradient, Train, Work, masks
from evenfed.exchange.aggregator import Plain
from evenfed.exchange.masks import Keyring, MaskedTerm
from evenfed.exchange.secure import PublicKey
from evenfed.packing import pack, records_in
from evenfed.sites.messages import AddUp, Ask, Describe, Open, read_message
from tests.sites.fakes import SILENT, Error, Hospitals, hospital_rows
from tests.sites.wiretap import assert_only_masked_vectors, seeds_opened, without_own_mask

NAMED = {"algorithm": "qfedavg", "rounds": 4, "lr": 0.1, "eval_every": 0}
JOBS = {
    "auto": {"rounds": 6},
    "qfedavg": NAMED | {"metric": "auc"},
    "afl": {"algorithm": "afl", "rounds": 4},
    "regression": {"algorithm": "ditto", "rounds": 2, "target": "age"},
    "trees": {"model": "trees", "rounds": 4, "set": {"depth": 2}, "q": 1, "weighting": "size"},
    "network": {"model": "mlp", "hidden": "4", **NAMED},
}


def train(hospitals, name, meddle=None, **options):
    federated = hospitals.connect(meddle)
    return hospitals.train(federated, out=hospitals.folder / name, **options), federated


def outputs(run, hospitals):
    return (run.predict if run.classes is None else run.predict_proba)(hospitals.whole)


@pytest.mark.parametrize("options", JOBS.values(), ids=JOBS)
def test_the_plain_results_from_masked_vectors_in_at_most_twice_the_exchanges(hospitals, options):
    if options.get("model") == "mlp":
        pytest.importorskip("torch")
    hospitals.set_policy("trees_require_secure = false")
    plain, clear = train(hospitals, "plain", **options)
    secure, masked = train(hospitals, "secure", secure=True, **options)
    assert_allclose(outputs(secure, hospitals), outputs(plain, hospitals), atol=1e-5)
    for key in ("test", "evaluation"):
        assert secure.summary[key] == pytest.approx(plain.summary[key], abs=1e-4)
    assert masked.link.rounds <= 2 * clear.link.rounds
    assert assert_only_masked_vectors(masked.calls, masked.replies) >= 12
    assert not list((hospitals.folder / "east" / "state").iterdir())
    with pytest.raises(AssertionError):
        assert_only_masked_vectors(clear.calls, clear.replies)


def test_the_reading_of_messages_would_notice_a_mask_that_is_used_twice(hospitals, monkeypatch):
    monkeypatch.setattr(masks, "_label", lambda number, place: bytes(16))
    _, federated = train(hospitals, "run", secure=True, **NAMED)
    with pytest.raises(AssertionError):
        assert_only_masked_vectors(federated.calls, federated.replies)


def test_set_up_sums_keep_their_precision_at_any_scale(tmp_path):
    rows = [
        row | {"time": 1.7e12 + float(row["age"]), "tiny": float(row["pulse"]) * 1e-20, "same": 0.1}
        for row in hospital_rows()
    ]
    rows[5]["pulse"] = "7000000"
    rows[-9:] = [row | {"site": "small"} for row in rows[-9:]]
    for row in rows[-9:-3]:  # too few for the site to see that they are wild
        row["age"] = "-9999" if row is rows[-8] else row["age"]
    hospitals = Hospitals(tmp_path, ("east", "north", "small", "south", "west"), rows)
    plain, secure = (
        train(hospitals, str(mode), secure=mode, **NAMED)[0]._stored.encoder for mode in (False, True)
    )
    assert_allclose(secure.mean, plain.mean, rtol=1e-14)
    assert_allclose(secure.gain, plain.gain, rtol=1e-4)
    assert secure.gain[-1] == 0
    assert 55 < secure.mean[0] < 70
    for key in ("bounds", "categories", "flagged", "task"):
        assert getattr(secure, key) == getattr(plain, key)


def test_no_mask_comes_again_after_a_resume_or_in_the_same_run_repeated(hospitals, monkeypatch):
    def kill(name, round_, call, reply):
        if (name, round_) == ("south", 8):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "due", lambda _: True)
    whole, once = train(hospitals, "whole", secure=True, **NAMED)
    begun, rest = hospitals.connect(kill), hospitals.connect()
    with pytest.raises(KeyboardInterrupt):
        hospitals.train(begun, secure=True, **NAMED)
    resumed = hospitals.train(rest, secure=True, resume=True, **NAMED)
    assert rest.link.rounds < once.link.rounds
    assert np.array_equal(resumed.model["weight"], whole.model["weight"])
    assert_only_masked_vectors(
        once.calls + begun.calls + rest.calls, once.replies + begun.replies + rest.replies
    )


def test_a_secure_run_is_not_resumed_on_other_cells(hospitals):
    with pytest.raises(evenfed.TrainingError):
        train(hospitals, "run", lambda _, round_, *__: SILENT if round_ > 5 else None, secure=True, **NAMED)
    hospitals.write("west", [row | {"age": float(row["age"]) + 0.001} for row in hospitals.of("west")])
    with pytest.raises(evenfed.InputError, match="differs in its sums over all sites"):
        hospitals.train(secure=True, resume=True, **NAMED)


def in_round(call, round_):
    return isinstance(call, Ask) and getattr(call.orders[0][0], "round", None) == round_


def test_a_sum_that_lost_a_site_is_taken_again_and_its_late_term_stays_masked(hospitals):
    late = []

    def lose(name, round_, call, reply):
        if name == "north" and in_round(call, 1):
            late.extend(records_in(reply, MaskedTerm))
            return Error(8)
        return None

    plain, _ = train(hospitals, "plain", lose, **NAMED)
    secure, federated = train(hospitals, "secure", lose, secure=True, **NAMED)
    assert_allclose(secure.model["weight"], plain.model["weight"], atol=1e-7)
    assert secure.summary["faults"] == plain.summary["faults"] != []
    (term,), opened = late, seeds_opened(federated.calls, federated.replies)
    assert not without_own_mask(term, opened)
    assert term.seeds[0].number not in {sealed.number for sealed in opened}


def test_a_site_that_dies_once_its_term_has_come_counts_in_that_sum(hospitals):
    def die(name, round_, call, reply):
        if name == "north" and in_round(call, 1):
            sent.append(call)
        elif name == "north" and sent:
            del federated.grid.nodes["north"]
            return SILENT
        return None

    runs = []
    for mode in (False, True):
        sent, federated = [], hospitals.connect(die)
        runs.append(hospitals.train(federated, out=hospitals.folder / str(mode), secure=mode, **NAMED))
    assert_allclose(runs[1].model["weight"], runs[0].model["weight"], atol=1e-7)
    assert [run.summary["client_updates"] for run in runs] == [14, 14]
    assert runs[1].summary["faults"][0] == {"client": "north", "round": 3, "reason": "was not connected"}


def test_a_site_that_is_lost_during_the_set_up_sums_is_left_out_of_them(hospitals):
    def lose(name, round_, call, reply):
        return Error(8) if name == "east" and isinstance(call, AddUp) else None

    run, _ = train(hospitals, "run", lose, secure=True, **NAMED)
    others, _ = train(hospitals, "others", sites=hospitals.names[1:], **NAMED)
    assert_allclose(run.model["weight"], others.model["weight"], atol=1e-7)
    assert 'began without "east"' in " ".join(run.summary["warnings"])


def test_with_fewer_than_three_sites_the_run_stops_and_nothing_is_opened(hospitals):
    with pytest.raises(evenfed.InputError, match="needs three sites"):
        hospitals.train(secure=True, sites=hospitals.names[:2], **NAMED)
    federated = hospitals.connect(lambda name, round_, *_: Error(8) if name < "o" and round_ > 5 else None)
    with pytest.raises(evenfed.TrainingError, match=r'"east" and "north" crashed, and --secure needs three'):
        hospitals.train(federated, secure=True, quorum=1, **NAMED)
    assert isinstance(read_message(federated.calls[-1][1]), Ask)


def test_a_wrong_seed_or_mask_stops_the_run(hospitals):
    def spoil(name, round_, call, reply):
        return ["0" * 64] * len(reply) if isinstance(call, Open) and round_ > 3 else None

    with pytest.raises(evenfed.TrainingError, match="did not cancel"):
        train(hospitals, "run", spoil, secure=True, **NAMED)


@pytest.fixture
def midway(hospitals):
    """The last call that "east" has answered in a secure run, and a way to send it others."""

    def stop(name, round_, call, reply):
        if name == "east" and in_round(call, 1):
            raise KeyboardInterrupt(call)

    with pytest.raises(KeyboardInterrupt) as stopped:
        train(hospitals, "run", stop, secure=True, **NAMED)
    return stopped.value.__context__.args[0], lambda call: read_message(
        hospitals.site("east").reply(pack(call))
    )


def test_a_repeated_call_is_answered_and_another_under_its_number_is_not(midway):
    call, send = midway
    ((request, members),) = call.orders
    first, second = (send(call).replies[0] for _ in range(2))
    assert first.losses == second.losses
    assert (first.update.words != second.update.words).all()
    other = replace(call, orders=[(replace(request, model=request.model + 1), members)])
    assert "mask a second time" in send(other).reason
    assert send(Open(call.run, [one for one in first.update.seeds if one.opener == one.sender]))[0]
    assert send(replace(call, orders=[(request, replace(members, number=members.number + 1))])).replies
    assert "given up" in send(Open(call.run, list(first.update.seeds[:1]))).reason


def test_a_site_in_a_secure_run_sends_no_vector_unmasked_or_to_a_sum_of_two(midway):
    call, send = midway
    ((request, members),) = call.orders
    fresh, own = replace(members, number=99), np.array([0])
    for order in (
        (request, Plain()),
        (Gradient(request.model, own), Plain()),
        (Train(request.model, own, Work(0.1), 0), fresh),
    ):
        assert "unmasked" in send(replace(call, orders=[order])).reason
    two = replace(fresh, keys=fresh.keys | dict.fromkeys(["south", "west"], fresh.keys["north"]))
    assert "fewer than three" in send(replace(call, orders=[(request, two)])).reason


def test_a_site_with_a_peers_folder_shares_sums_only_with_the_keys_in_it(hospitals):
    (peers := hospitals.folder / "east" / "peers").mkdir()
    for name in hospitals.names:
        (peers / f"{name}.pub").write_bytes(make_site_key(hospitals.folder / name / "site.key"))
    assert train(hospitals, "known", secure=True, **NAMED)[0].summary["faults"] == []

    def pose(name, round_, call, reply):
        if name == "west" and isinstance(call, Describe):
            return replace(reply, key=PublicKey(Keyring().public, reply.key.signature))
        return None

    with pytest.raises(evenfed.InputError, match=r'"east" was given a key for "west" that was not signed'):
        train(hospitals, "posed", pose, secure=True, **NAMED)
    (peers / "south.pub").unlink()
    with pytest.raises(evenfed.InputError, match='"east" has no key of "south"'):
        train(hospitals, "stranger", secure=True, **NAMED)
