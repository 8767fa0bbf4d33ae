"""Private runs on sites: what leaves them, and what they count."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import evenfed
from evenfed.exchange import Evaluate
from evenfed.exchange.aggregator import Plain
from evenfed.exchange.checks import Refusal
from evenfed.exchange.masks import MaskedTerm
from evenfed.packing import pack, records_in
from evenfed.privacy import noise
from evenfed.privacy.accountant import budget, epsilon_of
from evenfed.privacy.release import Noisy
from evenfed.privacy.statistics import RowGradients
from evenfed.sites.ledger import read_spent, total_spent
from evenfed.sites.messages import AddUp, Ask, Open, read_message
from tests.sites.fakes import NAMES, SILENT

SCHEMA = """\
columns.age = { min = 20, max = 100 }
columns.dose = { min = 0, max = 10 }
columns.ward.values = ["a", "b"]
columns.ill.values = ["no", "yes"]
"""


@pytest.fixture
def private(hospitals):
    (schema := hospitals.folder / "schema.toml").write_text(SCHEMA)
    return {"epsilon": 1, "schema": schema, "rounds": 3}


def spent(hospitals, name="east"):
    return epsilon_of(total_spent(read_spent(hospitals.folder / name)), 1e-5)


def is_gradient(call, number):
    request = call.orders[0][0] if isinstance(call, Ask) else None
    return request is not None and isinstance(request.statistic, RowGradients) and request.number == number


def stopped_in_round(hospitals, number, **options):
    """A run whose server stops once all sites have answered that round. Returns what passed."""
    answered = set()

    def meddle(name, round_, call, reply):
        answered.update([name] * is_gradient(call, number))
        if len(answered) == len(NAMES):
            federated.calls.append((name, pack(call)))
            federated.replies.append((name, pack(reply)))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hospitals.train(federated := hospitals.connect(meddle), **options)
    return federated


def last(federated, name="east"):
    """The site's last call and reply."""
    return (read_message(dict(pairs)[name]) for pairs in (federated.calls, federated.replies))


@pytest.mark.parametrize("options", [{"q": 2}, {"q": 2, "secure": True}, {"metric": "auc"}])
def test_but_for_the_noise_sites_give_the_results_of_one_process(options, hospitals, private, monkeypatch):
    monkeypatch.setattr(noise, "_normal", np.zeros)
    options = private | options | {"epsilon": 10}
    there, here = (
        hospitals.train(**options),
        evenfed.train(hospitals.whole, client="site", target="ill", **options),
    )
    assert there.model["weight"] == pytest.approx(here.model["weight"], abs=1e-5)
    assert there.summary["test"] == pytest.approx(here.summary["test"]) and here.summary["test"]["mean"] > 50
    assert there.summary["privacy"] == here.summary["privacy"]
    own = evenfed.load(hospitals.folder / "east/runs/run")
    assert np.array_equal(own.predict_proba(hospitals.whole), there.predict_proba(hospitals.whole))
    assert [one["client"] for one in own.summary["clients"]] == ["east"]
    assert (
        own.summary["privacy"] == here.summary["privacy"]
        and own.summary["verdict"][-1] == here.summary["verdict"][-1]
    )


@pytest.mark.parametrize("secure", [False, True])
def test_a_category_of_one_row_is_in_no_message_file_or_line(secure, hospitals, private):
    rows = hospitals.of("east")
    rows[0]["ward"] = rows[1]["ill"] = rows[2]["age"] = "leprosy"
    hospitals.write("east", rows)
    hospitals.train(federated := hospitals.connect(), secure=secure, report=True, **private)
    files = [path for path in hospitals.folder.rglob("*") if path.is_file() and path.name != "east.csv"]
    everything = [
        *(payload for _, payload in federated.calls + federated.replies),
        *(path.read_bytes() for path in files),
    ]
    assert len(files) > 30 and not any(b"leprosy" in one for one in everything)
    assert "leprosy" not in " ".join(hospitals.said)
    replies = [read_message(payload) for _, payload in federated.replies]
    assert bool(records_in(replies, MaskedTerm)) == secure
    widest = max(one.sums.size for one in records_in(replies, Noisy) if isinstance(one.sums, np.ndarray))
    assert widest == (4 if secure else 14)


def test_once_the_releases_are_fixed_no_message_depends_on_the_rows(hospitals, private, monkeypatch):
    monkeypatch.setattr("evenfed.privacy.release.noised", lambda sums, _: sums * 0 + 40)
    hospitals.train(first := hospitals.connect(), **private)
    hospitals.write("east", [hospitals.of("east")[0] | {"dose": "", "ward": "leprosy", "ill": "dead"}])
    hospitals.write("north", [row | {"age": "1e9", "ill": "no"} for row in hospitals.of("north")])
    hospitals.train(second := hospitals.connect(), overwrite=True, **private)
    assert first.replies == second.replies


def test_a_site_counts_all_its_runs_and_refuses_the_one_that_would_pass_its_limit(hospitals, private):
    hospitals.set_policy("max_epsilon = 1.6", "east")
    with pytest.raises(evenfed.InputError, match=r"forbids a run without --epsilon \(policy.toml, line 1"):
        hospitals.train()
    hospitals.train(**private)
    assert spent(hospitals) == pytest.approx(1)
    hospitals.train(overwrite=True, **private)
    assert (
        spent(hospitals)
        == pytest.approx(epsilon_of(2 * budget(1, 1e-5), 1e-5))
        == pytest.approx(1.47, abs=0.01)
    )
    with pytest.raises(evenfed.InputError, match=r"forbids spending ε = 1.83 .* room for --epsilon 0.55 "):
        hospitals.train(overwrite=True, **private)
    assert spent(hospitals, "north") == spent(hospitals) < 1.5
    hospitals.train(overwrite=True, **private | {"epsilon": 0.55})
    assert 1.59 < spent(hospitals) <= 1.6


def test_spending_is_counted_at_the_sites_own_delta(hospitals, private):
    hospitals.set_policy("max_epsilon = 1\ndelta = 1e-6", "east")
    with pytest.raises(evenfed.InputError, match=r"forbids spending ε = 1\.1"):
        hospitals.train(**private)
    assert hospitals.train(delta=1e-6, **private).summary["privacy"]["delta"] == 1e-6


def test_an_epsilon_that_hides_nothing_is_no_way_around_min_rows(hospitals, private):
    hospitals.set_policy("min_rows = 5", "east")
    with pytest.raises(evenfed.InputError, match="forbids an --epsilon above 10"):
        hospitals.train(**private | {"epsilon": 1000})


@pytest.mark.parametrize("damage", ["", "[]", '{"a": {"train": {"b": -1}, "test": {}}}'])
def test_a_site_that_cannot_read_its_spending_serves_no_private_run(damage, hospitals, private):
    (hospitals.folder / "east/spent.json").write_text(damage)
    with pytest.raises(evenfed.InputError, match='"east" cannot read what it has spent'):
        hospitals.train(**private)


def test_a_request_sent_again_gets_the_same_reply_and_costs_nothing(hospitals, private):
    call, reply = last(stopped_in_round(hospitals, 1, q=1, **private))
    before = spent(hospitals)
    assert hospitals.site("east").reply(pack(call)) == pack(reply)
    assert 0.5 < spent(hospitals) == before < 0.95


@pytest.mark.parametrize("secure", [False, True])
def test_a_resumed_run_fits_a_limit_of_exactly_its_epsilon(secure, hospitals, private):
    hospitals.set_policy("max_epsilon = 1")
    call, reply = last(stopped_in_round(hospitals, 1, secure=secure, **private))
    run = hospitals.train(second := hospitals.connect(), resume=True, secure=secure, **private)
    assert not run.summary["faults"] and all(spent(hospitals, name) == pytest.approx(1) for name in NAMES)
    calls, replies = (
        [read_message(one) for name, one in pairs if name == "east"]
        for pairs in (second.calls, second.replies)
    )
    assert is_gradient(calls[1], 1) and (secure or pack(replies[1]) == pack(reply))
    if not secure:  # once the run has ended, nothing is drawn again
        assert (
            "will not draw its noise again" in read_message(hospitals.site("east").reply(pack(call))).reason
        )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda one: replace(one, noise=0.1), "more than the run's --epsilon allows"),
        (lambda one: replace(one, noise=float("nan")), "has a model of another size"),
        (lambda one: replace(one, weights=np.array([50.0])), "has a model of another size"),
        (lambda one: replace(one, part="train+validation"), "has a model of another size"),
        (lambda one: replace(one, statistic=replace(one.statistic, clip=np.ones((1, 1)))), "of another size"),
        (lambda one: Evaluate(one.statistic.weights.ravel(), "train"), "in a run with --epsilon"),
    ],
)
def test_a_site_keeps_to_the_guarantee_whatever_it_is_asked(change, reason, hospitals, private):
    call, _ = last(stopped_in_round(hospitals, 0, **private))
    before, asked = spent(hospitals), replace(call, orders=[(change(call.orders[0][0]), Plain())])
    assert reason in read_message(hospitals.site("east").reply(pack(asked))).reason
    assert spent(hospitals) == before


def test_a_private_job_opens_no_other_door(hospitals, private):
    call, _ = last(stopped_in_round(hospitals, 0, secure=True, **private))
    site, (request, members) = hospitals.site("east"), call.orders[0]
    for asked, reason in (
        (
            AddUp(call.run, call.agreement.job, np.zeros(0, np.uint8), members),
            "column sums in a run with --epsilon",
        ),
        (
            replace(call, orders=[(replace(request, weights=None), Plain())]),
            "unmasked, in a run with --secure",
        ),
    ):
        assert reason in read_message(site.reply(pack(asked))).reason


def test_a_sum_that_loses_a_site_gets_more_noise_from_the_others(hospitals, private):
    hospitals.set_policy("share_noise = false", "east")
    hospitals.set_policy("max_epsilon = 5", "south")  # and it has no peers' keys
    seen = {}

    def meddle(name, round_, call, reply):
        if is_gradient(call, 1):
            seen.setdefault(name, []).append((reply.replies[0].noise[0] / call.orders[0][0].noise) ** 2)
            return SILENT if name == "west" else None
        return None

    hospitals.train(hospitals.connect(meddle), secure=True, **private)
    assert seen["north"] == pytest.approx([1 / 3, 1 / 2]) and seen["east"] == seen["south"] == [1, 1]
    assert spent(hospitals, "north") == pytest.approx(1)


def test_a_sum_that_was_opened_is_not_repeated_among_fewer(hospitals, private):
    sums = {}

    def meddle(name, round_, call, reply):
        if is_gradient(call, 1):
            sums[name] = call
        if isinstance(call, Open) and len(sums) == 4 and name == "west":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hospitals.train(hospitals.connect(meddle), secure=True, **private)
    ((request, members),) = sums["west"].orders
    fewer = replace(members, keys={name: members.keys[name] for name in NAMES[1:]}, number=99)
    reply = read_message(hospitals.site("west").reply(pack(replace(sums["west"], orders=[(request, fewer)]))))
    assert isinstance(reply, Refusal) and "repeats it only among those" in reply.reason


def test_the_policys_columns_hold_for_a_schema_too(hospitals, private):
    hospitals.set_policy('columns = ["age", "ward", "ill"]', "east")
    with pytest.raises(evenfed.InputError, match='forbids the use of "dose"'):
        hospitals.train(**private)
    hospitals.write("north", hospitals.of("north"), without=("site", "dose"))
    names = [one["name"] for one in hospitals.train(drop="dose", **private).summary["data"]["columns"]]
    assert names == ["age", "ward", "ill"]
    assert (
        json.loads((hospitals.folder / "east/sent.jsonl").read_text().splitlines()[-2])["kind"]
        == "sums with noise"
    )


def test_no_cell_decides_whether_a_site_consents(hospitals, private):
    private["schema"].write_text(SCHEMA + "columns.seen = { min = 1950-01-01, max = 2030-01-01 }")
    for name in NAMES:
        rows = [
            row | {"seen": "2020-01-01", "site": "elsewhere" if name == "east" else name}
            for row in hospitals.of(name)
        ]
        rows[0] |= {"seen": "03/04/1961", "site": "nowhere"}
        hospitals.write(name, rows, without=())
    summary = hospitals.train(client="site", **private | {"epsilon": 10}).summary
    assert [one["train"] > 30 for one in summary["clients"]] == [False, True, True, True]
    assert "begins with this site's 0 rows" in " ".join(hospitals.said)


def test_a_site_loads_no_table_reader_or_solver_to_read_a_message():
    code = "import sys, evenfed.deploy.site; print({'polars', 'scipy.special', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
