"""Subgroups at real sites: the same figures, and what a policy keeps back."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import evenfed
from evenfed.data.subgroups import Subgroups
from evenfed.deploy.preview import preview
from evenfed.exchange.masks import MaskedTerm
from evenfed.exchange.subgroup_names import Grouping
from evenfed.exchange.suppression import reported
from evenfed.metrics.group_sums import GroupSums
from evenfed.options import DataOptions
from evenfed.options.deploy import PreviewOptions
from evenfed.packing import records_in
from evenfed.sites.messages import Deliver, read_message
from tests.sites.fakes import NAMES, Hospitals, hospital_rows

OPTIONS = {"algorithm": "qfedavg", "rounds": 3, "lr": 0.3, "eval_every": 0, "split_column": "part"}
OPTIONS |= {"subgroup": "sex", "drop": "sex,home"}


@pytest.fixture
def hospitals(tmp_path):
    """West writes in lower case. East has three rows of "X", two of them among its 100 test rows."""
    rows = list(hospital_rows(rows=200))
    for site in NAMES:
        for place, row in enumerate(row for row in rows if row["site"] == site):
            sex = "X" if site == "east" and place in (0, 1, 2) else "FMM"[place % 3]
            row |= {"sex": sex.lower() if site == "west" else sex, "home": site.upper()}
            row |= {"part": "train" if place % 2 else "test", "pulse": f"{1e5 * float(row['pulse']):.0f}"}
    made = Hospitals(tmp_path, rows=rows)
    made.set_policy("min_rows = 5")
    return made


def known(figures):
    return {key: one for key, one in figures.items() if one is not None}


def sent(federated, site, kind):
    replies = (read_message(payload) for name, payload in federated.replies if name == site)
    return [one for reply in replies for one in records_in(reply, kind)]


@pytest.mark.parametrize(
    ("secure", "more"),
    [
        (False, {"target": "ill"}),
        (True, {"target": "ill", "metric": "balanced-accuracy"}),
        (True, {"target": "pulse", "task": "regression"}),
    ],
)
def test_sites_give_the_figures_of_one_process(hospitals, secure, more):
    hospitals.set_policy("min_rows = 1")
    federated = hospitals.connect()
    theirs = hospitals.train(federated, secure=secure, **OPTIONS | more).summary["subgroups"]
    ours = evenfed.train(hospitals.whole, client="site", threads=1, **OPTIONS | more).summary["subgroups"]
    assert [one["value"] for one in theirs] == ["F", "M", "X"]
    for there, here in zip(theirs, ours, strict=True):
        risks = [known(one.pop("evaluation") or {}) for one in (there, here)]
        for key in ("column", "value", "findings"):
            assert there.pop(key) == here.pop(key)
        assert known(there) == pytest.approx(known(here), rel=1e-4)
        binned = [[risk.pop(key, 0) for key in ("auc", "calibration_slope")] for risk in risks]
        assert risks[0] == pytest.approx(risks[1], rel=1e-4)
        assert here["rows"] < 5 or binned[0] == pytest.approx(binned[1], rel=0.15)
        assert here["rows"] < 5 or abs(binned[0][0] - binned[1][0]) < 3  # points of AUC
    (sums,) = sent(federated, "north", GroupSums)
    assert {isinstance(one, MaskedTerm) for one in (sums.powers, sums.counts, *sums.histograms)} == {secure}


def test_a_small_group_stays_at_its_site_with_the_next_smallest(hospitals):
    federated = hospitals.connect()
    summary = hospitals.train(federated, **OPTIONS).summary
    assert sent(federated, "east", Grouping) == [Grouping("sex", ("F", "M"))]
    (sums,) = sent(federated, "east", GroupSums)
    assert sums.counts[:, 0].tolist() == [0, 65] and not sums.powers[0].any()
    assert [(one.positives + one.negatives).min(initial=5) >= 5 for one in sums.histograms] == [True] * 2
    (warning,) = (text for text in summary["warnings"] if text.startswith('The figures by "sex" leave out'))
    assert "35 of 446 test rows" in warning and sum(one["rows"] for one in summary["subgroups"]) == 411

    calls = (read_message(call) for name, call in federated.calls if name == "south")
    told = json.loads(next(call for call in calls if isinstance(call, Deliver)).summary)
    assert told["subgroups"] == summary["subgroups"] and warning in told["warnings"]
    assert summary["verdict"][2].startswith('By "sex"') and summary["verdict"][2] in told["verdict"]


def test_the_preview_shows_the_same(hospitals, monkeypatch):
    monkeypatch.setattr("evenfed.deploy.preview.SiteFolder", lambda path: path)
    reading = DataOptions(target="ill", split_column="part", subgroup=("sex",), drop=("sex", "home"))
    lines = preview(hospitals.folder / "east", hospitals.folder / "east.csv", reading, PreviewOptions())
    assert [line.strip() for line in lines if line.startswith('  "sex"')] == [
        '"sex" = "F": its name, and no test row',
        '"sex" = "M": its name, and sums over its 65 test rows',
        '"sex": nothing of 35 test rows, so as to hide groups of fewer than 5',
    ]


def test_a_site_is_not_told_the_figures_of_groups_that_are_other_sites(hospitals):
    federated = hospitals.connect()
    summary = hospitals.train(federated, **OPTIONS | {"subgroup": "home,sex"}).summary
    assert [one["value"] for one in summary["subgroups"]][:4] == [name.upper() for name in NAMES]
    calls = (read_message(call) for name, call in federated.calls if name == "south")
    told = next(call for call in calls if isinstance(call, Deliver)).summary
    assert "NORTH" not in told and "stay on the server" in told
    assert {one["column"] for one in json.loads(told)["subgroups"]} == {"sex"}
    assert any(point.startswith('By "sex", ') for point in json.loads(told)["verdict"])


def test_a_site_will_not_name_its_patients_as_groups(hospitals):
    for name in NAMES:
        hospitals.write(
            name, [row | {"patient": f"P{at // 10}"} for at, row in enumerate(hospitals.of(name))]
        )
    with pytest.raises(evenfed.InputError, match="look like ids: leave it out of --subgroup"):
        hospitals.train(**OPTIONS | {"subgroup": "patient", "drop": "patient"})


def test_a_column_of_only_small_groups_leaves_the_next_as_it_is(hospitals):
    hospitals.set_policy("min_rows = 20")
    for name in NAMES:
        hospitals.write(name, [row | {"bed": at % 18} for at, row in enumerate(hospitals.of(name))])
    summary = hospitals.train(**OPTIONS | {"subgroup": "bed,sex"}).summary
    assert [(one["value"], one["rows"]) for one in summary["subgroups"]] == [("F", 116), ("M", 295)]
    assert any('by "bed" leave out 446 of 446 test rows' in text for text in summary["warnings"])


def test_a_site_that_sends_impossible_sums_is_left_out_and_counted(hospitals):
    def meddle(name, round_, call, reply):
        if name == "north" and (found := records_in(reply, GroupSums)):
            return replace(reply, replies=[[replace(found[0], counts=found[0].counts * 10)]])
        return None

    hospitals.set_policy("min_rows = 1")
    summary = hospitals.train(hospitals.connect(meddle), **OPTIONS).summary
    assert [fault["reason"] for fault in summary["faults"]] == ["sent impossible counts"]
    assert any("leave out 108 of 446 test rows" in text for text in summary["warnings"])


def test_no_combination_of_what_is_reported_is_over_a_few_rows():
    """By brute force: every sum and difference of the reported groups of two columns and of the total."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(150):
        first = random.choice(3, count := random.integers(5, 70), p=random.dirichlet([2] * 3))
        second = np.where(random.random(count) < random.random() / 2, random.integers(3, size=count), first)
        codes, classes = np.column_stack([first, second]) - 1, random.integers(2, size=count)
        found = reported(Subgroups(("a", "b"), (("x", "y"),) * 2, codes), classes, 5)
        for marks, rows in [
            (found.shown, classes >= 0),
            *((found.by_class, classes == one) for one in (0, 1)),
        ]:
            groups = [(found.codes[:, at] == code) & marks[:, at] for at in range(2) for code in range(3)]
            sums = np.array([one[rows] for one in groups if one.any()] + [np.ones(rows.sum())], int)
            sizes = np.count_nonzero(np.array(list(product((-1, 0, 1), repeat=len(sums)))) @ sums, axis=1)
            assert ((sizes == 0) | (sizes >= min(5, rows.sum()))).all()
        passed += found.by_class.any(axis=0).all()
    assert passed > 10  # so it does not simply hide everything
