"""Intervals of coefficients on real sites, and when a site keeps its Hessian back."""

import numpy as np
import pytest

import evenfed
from evenfed.backends.hessian import Derivatives, Hessian, shows_few_rows
from evenfed.data.prepare import prepare
from evenfed.exchange.checks import Refusal
from evenfed.packing import records_in
from evenfed.sites.messages import read_message
from tests.sites.fakes import Hospitals, hospital_rows

NAMES = ("east", "north", "south")
POOLED = {"model": "logistic", "q": 0, "l2": 0, "weighting": "size", "personalize": False}


def hospitals_with(folder, rare_pair):
    """No column has a rare value. With `rare_pair`, one row at east is the only man on ward B."""
    rows = [
        {key: row[key] for key in ("site", "age", "ill")}
        | {"sex": "FM"[place % 2], "ward": "AB"[place // 2 % 2]}
        for place, row in enumerate(hospital_rows(NAMES, 150))
    ]
    for place, row in enumerate(rows):
        row["part"] = ("train", "train", "train", "validation", "test")[place % 5]
        if rare_pair and row["site"] == "east" and row["ward"] == "B" and place != 7:
            row["sex"] = "F"
    hospitals = Hospitals(folder, NAMES, rows)
    hospitals.set_policy("min_rows = 5")
    return hospitals


def limits_of(run):
    return [[row[key] for key in ("estimate", "low", "high")] for row in run.summary["coefficients"]["terms"]]


@pytest.mark.parametrize(("rare_pair", "secure"), [(False, False), (True, True)])
def test_sites_give_the_table_of_one_process(tmp_path, rare_pair, secure):
    hospitals = hospitals_with(tmp_path, rare_pair)
    run = hospitals.train(split_column="part", secure=secure, **POOLED)
    local = evenfed.train(hospitals.whole, client="site", target="ill", split_column="part", **POOLED)
    assert [row["term"] for row in run.summary["coefficients"]["terms"]] == [
        "intercept",
        "age",
        "sex=M",
        "ward=B",
    ]
    assert np.array(limits_of(run), float) == pytest.approx(np.array(limits_of(local)), abs=1e-5)
    (delivered,) = (tmp_path / "east").rglob("coefficients.csv")
    assert delivered.read_text() == (tmp_path / "run" / "coefficients.csv").read_text()


def test_a_site_keeps_back_a_hessian_that_shows_a_row(tmp_path):
    hospitals = hospitals_with(tmp_path, rare_pair=True)
    federated = hospitals.connect()
    run = hospitals.train(federated, split_column="part", **POOLED)
    replies = [read_message(payload) for name, payload in federated.replies if name == "east"]
    sent = records_in(replies, Derivatives)
    assert len(sent) == 2
    assert not any(one.hessian.any() or one.gradient.any() or one.loss.any() for one in sent)
    assert all(estimate is not None and low is None for estimate, low, _ in limits_of(run))
    notes = " ".join(run.summary["coefficients"]["notes"])
    assert "min_rows" in notes
    assert "east" not in notes
    assert not run.summary["faults"]


def test_intervals_are_never_of_only_some_sites(tmp_path):
    def meddle(name, round_, call, reply):
        if name == "north" and any(isinstance(one, Hessian) for one, _ in getattr(call, "orders", ())):
            return Refusal("failed")
        return None

    hospitals = hospitals_with(tmp_path, rare_pair=False)
    run = hospitals.train(hospitals.connect(meddle), split_column="part", **POOLED)
    assert all(estimate is not None and low is None for estimate, low, _ in limits_of(run))
    assert any("not every site" in one for one in run.summary["warnings"])


@pytest.mark.parametrize(
    ("kind", "shows"), [("plain", False), ("rare pair", True), ("lone row", True), ("few", True)]
)
def test_what_counts_as_showing_few_rows(kind, shows):
    inputs = np.random.default_rng(0).normal(size=(40, 8))
    inputs[:, 0], inputs[:, 1] = np.arange(40) % 2, np.arange(40) // 2 % 2
    if kind == "rare pair":
        inputs[15::4, 1] = 0  # three rows are left that have both
    if kind == "lone row":
        inputs[1:, 2] = inputs[1:, 3] + inputs[1:, 4]  # so the difference picks out the first row
    data = prepare(evenfed.Federation.from_arrays(inputs, np.arange(40) % 2, [0] * 40, split="100/0/0"), 0)
    rows = np.arange(4 if kind == "few" else 40)
    assert shows_few_rows(data, rows, 5) == shows
