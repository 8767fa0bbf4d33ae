"""A site's policy and its record, in whole runs."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import evenfed
from evenfed.exchange.boosting import CountCells
from evenfed.exchange.checks import Refusal
from evenfed.metrics.histogram import Histogram
from evenfed.metrics.strata import Strata
from evenfed.packing import pack, records_in
from evenfed.sites.messages import Ask, Columns, Deliver, Description, read_message, read_sums
from tests.sites.fakes import Hospitals, hospital_rows, rehearse
from tests.sites.wiretap import assert_record_matches

NAMED = {"algorithm": "qfedavg", "rounds": 2, "lr": 0.1, "eval_every": 0}


def sent_by(federated, site):
    return [payload for name, payload in federated.replies if name == site]


@pytest.mark.parametrize(
    ("line", "options", "forbidden"),
    [
        ('targets = ["age"]', {}, 'the target "ill"'),
        ('columns = ["age", "dose"]', {}, 'the target "ill"'),
        ('columns = ["age", "Dose", "ward", "ill"]', {}, 'the use of "pulse"'),
        ('columns = ["age", "dose", "ward", "ill"]', {"group": "pulse"}, 'the use of "pulse"'),
        ("min_rows = 60", {}, "training on as few rows"),
        ("require_secure = true", {}, "a run without --secure"),
        ("trees_require_secure = true", {"algorithm": "auto", "model": "trees"}, "boosted trees"),
    ],
)
def test_a_forbidden_run_is_refused_before_any_figure_leaves_and_both_sides_get_the_line(
    hospitals, line, options, forbidden
):
    hospitals.set_policy("trees_require_secure = false")
    hospitals.set_policy(f"# Ours\n\n{line}\n", "east")
    federated, said = (
        hospitals.connect(),
        f"forbids {forbidden}.*{re.escape(f'(policy.toml, line 3: {line})')}",
    )
    with pytest.raises(evenfed.InputError, match=f'cannot start: "east" {said}'):
        hospitals.train(federated, **NAMED | options)
    assert re.search(f"This site {said}", " ".join(hospitals.said))
    *names, refusal = map(read_message, sent_by(federated, "east"))
    assert isinstance(refusal, Refusal)
    assert names in ([], [Columns(("age", "dose", "ward"))])
    assert (
        assert_record_matches(hospitals.folder / "east", sent_by(federated, "east"))[-1]["kind"] == "refusal"
    )


@pytest.mark.parametrize("secure", [False, True])
def test_columns_that_are_dropped_or_not_allowed_are_not_even_named(tmp_path, secure):
    rows = [
        row | {"hiv_status": "?!" if place == 9 else place % 2, "record_number": f"P{place}", "remark": ""}
        for place, row in enumerate(hospital_rows())
    ]
    hospitals = Hospitals(tmp_path, rows=rows)
    hospitals.set_policy(
        'columns = ["age", "dose", "ward", "pulse", "record_number", "remark"]\ntargets = ["ill"]'
    )
    federated = hospitals.connect()
    run = hospitals.train(federated, drop="pulse", secure=secure, **NAMED)
    assert run._stored.encoder.schema.features == ("age", "dose", "ward")
    assert not re.search(
        rb"hiv_status|record_number|remark", b"".join(payload for _, payload in federated.replies)
    )


@pytest.fixture
def sparse(tmp_path):
    """At "east", a ward, a column and a class that few rows have. "north" has that ward often."""
    rows = [
        row | {"split": ("train", "validation", "test", "train")[place % 4]}
        for place, row in enumerate(hospital_rows(rows=120))
    ]
    for place, row in enumerate(rows[:120]):
        row |= {
            "ward": {0: "secret", 4: "north"}.get(place, "a"),
            "ill": "yes" if place in (2, 6, 8, 12) else "no",
        }
        row["pulse"] = "123.456" if place == 16 else ""
    hospitals = Hospitals(tmp_path, rows=rows)
    hospitals.set_policy("min_rows = 5")
    return hospitals


@pytest.mark.parametrize("metric", ["auc", "balanced-accuracy"])
def test_no_figure_over_fewer_rows_than_the_policy_allows(sparse, metric):
    federated = sparse.connect()
    run = sparse.train(federated, split_column="split", metric=metric, **NAMED)
    replies = [read_message(payload) for _, payload in federated.replies]
    for sums in map(read_sums, records_in(replies, Description)):
        counts = [*sums.numbers.count, *sums.classes.values(), *sums.levels["ward"].values()]
        assert min(filter(None, counts)) >= 5
        assert 123.456 not in sums.numbers.mean
    assert min(min(one.positives + one.negatives) for one in records_in(replies, Histogram)) >= 5
    assert min(min(one.sums[:, 0], default=5) for one in records_in(replies, Strata)) >= 5
    assert b"secret" not in b"".join(sent_by(federated, "east"))

    # The one row of a ward that others name must not show in that ward's weights.
    encoder, (reports,) = run._stored.encoder, read_message(sent_by(federated, "east")[1]).replies
    by_ward = reports.updates.reshape(-1, 2)[-len(encoder.categories[0]) :]
    assert [ward for ward, own in zip(encoder.categories[0], by_ward, strict=True) if own.any()] == ["a"]

    east, *others = run.summary["clients"]
    assert (east["score"], east["evaluation"]["sensitivity"], east["evaluation"]["auc"]) == (None, None, None)
    rates, events = ([one["evaluation"][key] for one in others] for key in ("sensitivity", "events"))
    assert run.summary["evaluation"]["sensitivity"] == pytest.approx(np.average(rates, weights=events))
    assert "as many as the site's policy asks for" in " ".join(run.summary["verdict"])
    own = evenfed.load(sparse.folder / "east" / "runs" / "run").summary["warnings"]
    for warnings in (run.summary["warnings"], own):
        assert sum(one.startswith('"east"') and "line 1: min_rows = 5" in one for one in warnings) == 3


def test_no_weights_gradient_is_that_of_a_few_rows(tmp_path):
    rows = [row | {"split": "train", "smokes": place % 2} for place, row in enumerate(hospital_rows())]
    for place, row in enumerate(rows[:70]):
        row["smokes"] = int(place == 20)
    rows[10]["ill"] = "Hepatitis"
    hospitals = Hospitals(tmp_path, rows=rows)
    hospitals.set_policy("min_rows = 5")
    options = {"split_column": "split", "algorithm": "fedsgd", "rounds": 1, "lr": 1.0}
    run = hospitals.train(federated := hospitals.connect(), **options)
    assert b"hepatitis" not in b"".join(sent_by(federated, "east")).lower()
    assert any("biases the model" in warning for warning in run.summary["warnings"])
    encoder, (reports,) = run._stored.encoder, read_message(sent_by(federated, "east")[1]).replies
    intercept, *_, smokes, dose_is_missing = reports.updates.reshape(-1, 2)[:6, 0]
    assert encoder.flagged == (1,)
    assert dose_is_missing == 0
    assert smokes == pytest.approx(
        intercept * -encoder.mean[3] * encoder.gain[3], rel=1e-4
    )  # as if nobody did
    assert reports.updates.reshape(-1, 2)[6:, 0].sum() == pytest.approx(
        intercept, rel=1e-4
    )  # all have a ward

    with pytest.raises(
        evenfed.InputError, match='fewer training rows of the class "Hepatitis" than the policy of "east"'
    ):
        hospitals.train(secure=True, overwrite=True, **options)
    hospitals.write(
        "west", [row | {"ill": "Hepatitis"} for row in hospitals.of("west")[:4]] + hospitals.of("west")
    )
    secure = hospitals.train(secure=True, overwrite=True, **options)
    assert secure.summary["clients"][0]["train"] == 70
    assert 'three sites have the cells, or some categories, of "ward"' in secure.summary["warnings"][0]


def test_validation_and_test_rows_that_are_too_few_are_not_used(tmp_path):
    rows = list(hospital_rows())
    hospitals = Hospitals(tmp_path, rows=rows[:18] + rows[70:])
    hospitals.set_policy("min_rows = 5")
    east = hospitals.train(rounds=3).summary["clients"][0]
    assert (east["train"] >= 5, east["validation"], east["test"], east["score"]) == (True, 0, 0, None)
    assert {line["rows"] for line in map(json.loads, (tmp_path / "east/sent.jsonl").open())} == {
        0,
        east["train"],
    }


def test_sums_that_are_sent_again_under_wider_bounds_do_not_give_away_the_cell_between(tmp_path):
    rows = [
        row | {"pulse": float(row["pulse"]) ** (1 + 2 * (row["site"] == "west"))} for row in hospital_rows()
    ]
    for place in (0, 1):
        rows[place]["pulse"] = 99_000 + place
    counts = {}
    for fewest in (1, 5):
        (tmp_path / str(fewest)).mkdir()
        hospitals = Hospitals(tmp_path / str(fewest), rows=rows)
        hospitals.set_policy(f"min_rows = {fewest}")
        hospitals.train(federated := hospitals.connect(), split="90/0/10", **NAMED)
        told = records_in(list(map(read_message, sent_by(federated, "east"))), Description)
        counts[fewest] = [read_sums(one).numbers.count[2] for one in told]
    assert counts[1][1] > counts[1][0]
    assert counts[5] == [counts[1][0]] * 2


def test_a_site_holds_the_server_to_its_policy_in_every_message(hospitals):
    hospitals.set_policy("min_rows = 5")
    hospitals.train(federated := hospitals.connect(), **NAMED)
    describe, ask, *_ = (read_message(payload) for name, payload in federated.calls if name == "east")

    def send(call):
        return read_message(hospitals.site("east").reply(pack(call)))

    other_header = replace(describe.job, reading=describe.job.reading | {"header": 3, "allowed": ()})
    assert read_sums(send(replace(describe, job=other_header))).schema.features[0] == "age"
    trees = replace(ask.agreement, model="trees", family="trees")
    count = CountCells(np.array([0]), np.zeros((3, 4), np.float32))
    assert "forbids boosted trees" in send(Ask(ask.run, trees, [(count, ask.orders[0][1])])).reason
    assert send(ask).replies
    hospitals.set_policy('columns = ["age", "ill"]')
    assert "forbids the use of" in send(ask).reason
    hospitals.set_policy("min_row = 5")
    assert "cannot read its policy" in send(ask).reason


def test_each_run_waits_for_its_own_approval(hospitals, cli):
    def refused(**options):
        with pytest.raises(evenfed.InputError, match='"west" needs a person there to approve') as error:
            hospitals.train(**NAMED | options)
        return re.search(r"code (\w+) \(policy.toml, line 1", str(error.value))[1]

    hospitals.set_policy("require_approval = true", "west")
    code = refused()
    assert f"evenfed deploy approve {hospitals.folder / 'west'} {code}" in " ".join(hospitals.said)
    wrong = cli("deploy", "approve", hospitals.folder / "west", "../waiting")
    assert (wrong.status, code in wrong.err) == (2, True)
    assert "--target ill" in cli("deploy", "approve", hospitals.folder / "west", code).err
    other = refused(target="age")
    assert code not in (other, refused(rounds=3))
    cli("deploy", "approve", hospitals.folder / "west", other)
    assert hospitals.train(**NAMED).summary["faults"] == []
    assert hospitals.train(target="age", overwrite=True, **NAMED).summary["faults"] == []
    assert refused(overwrite=True) == code


def test_a_site_sees_only_the_sites_that_allow_it(hospitals):
    hospitals.set_policy("share_scores = true", "north")
    run = hospitals.train(federated := hospitals.connect(), drop="ward", report=True, **NAMED)
    own = evenfed.load(hospitals.folder / "east" / "runs" / "run").summary
    assert own["clients"] == run.summary["clients"][:2]
    assert own["test"] == run.summary["test"]
    told = [payload for name, payload in federated.calls if name == "east"]
    assert isinstance(read_message(told[-1]), Deliver)
    assert not re.search(rb"south|west", b"".join(told))


@pytest.mark.parametrize("secure", [False, True])
def test_the_record_matches_the_messages_one_for_one(hospitals, secure):
    hospitals.train(federated := hospitals.connect(), secure=secure, **NAMED)
    lines = assert_record_matches(hospitals.folder / "east", sent_by(federated, "east"))
    assert len({line["run"] for line in lines}) == 1
    kinds = [(line["kind"], line["rows"]) for line in lines if line["kind"] != "seeds of masks"]
    assert kinds[1 + secure :] == [("update", 42)] * 2 + [("scores", 14)] * 2 + [("receipt", 0)]


def test_a_site_that_cannot_write_its_record_sends_nothing(hospitals):
    (hospitals.folder / "east" / "sent.jsonl").mkdir()
    federated = hospitals.connect()
    with pytest.raises(evenfed.TrainingError, match=r"sent.jsonl cannot be written.*sends nothing"):
        hospitals.train(federated, **NAMED)
    assert sent_by(federated, "east") == []


def test_a_rehearsal_keeps_to_a_policy_only_if_it_is_given_one(sparse):
    data = evenfed.read(sparse.whole, client="site", target="ill", split_column="split")
    policy = sparse.folder / "east" / "policy.toml"
    free, kept = (
        rehearse(data, sparse.folder / str(bool(one)), policy=one, **NAMED) for one in (None, policy)
    )
    assert "secret" in free._stored.encoder.categories[0]
    deployed = sparse.train(split_column="split", **NAMED)
    assert_allclose(kept.predict_proba(sparse.whole), deployed.predict_proba(sparse.whole), atol=1e-6)
    assert any("min_rows" in warning for warning in kept.summary["warnings"])
    policy.write_text('targets = ["age"]')
    with pytest.raises(evenfed.InputError, match='forbids the target "ill"'):
        rehearse(data, sparse.folder / "third", policy=policy, **NAMED)
    with pytest.raises(evenfed.InputError, match="--backend flower"):
        evenfed.train(data, policy=policy)
