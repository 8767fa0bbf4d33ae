"""Folds and held-out clients on sites give what one process does, and predictions stay where the rows are."""

import json

import pandas as pd
import pytest

import evenfed
from evenfed.exchange.checks import Refusal
from evenfed.exchange.keeping import Keep
from evenfed.sites import approvals
from evenfed.sites.messages import Ask, read_message
from tests.sites.fakes import NAMES, Hospitals, hospital_rows

SEVEN = (*NAMES, "x", "y", "z")
QUICK = {"algorithm": "ditto", "rounds": 3}


def scores(part, *keys):
    return [one[key] for one in part["clients"] for key in ("test", "score", "loss", "no_skill", *keys)]


def keeps(call):
    return [one for one, _ in call.orders if isinstance(one, Keep)] if isinstance(call, Ask) else []


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (NAMES, QUICK),
        (NAMES, {"holdout_clients": "south", **QUICK}),
        (NAMES, {"folds": 2, "model": "logistic", "q": 0, "l2": 0.01, "weighting": "size"}),
        (NAMES, {"folds": "clients", "holdout_clients": "south", "subgroup": "ward", **QUICK}),
        (SEVEN, {"folds": 2, "holdout_clients": "x,y,z", "secure": True, "metric": "auc", **QUICK}),
    ],
    ids=str,
)
def test_sites_give_the_figures_and_predictions_of_one_process(tmp_path, names, options):
    hospitals = Hospitals(tmp_path, names)
    hospitals.set_policy("min_rows = 1")
    federated = hospitals.connect()
    there = hospitals.train(federated, save_predictions=True, **options).summary
    out = tmp_path / "here"
    here = evenfed.train(
        hospitals.whole, client="site", target="ill", save_predictions=True, out=out, **options
    ).summary
    compared = ["alone", "baseline"] * ("model" in options)
    assert scores(there, *compared) == pytest.approx(scores(here, *compared), abs=1e-3)
    assert there["test"] == pytest.approx(here["test"], abs=0.2)  # secure sums bin the pooled AUC
    if "subgroup" in options:
        groups = ([(one["value"], one["rows"]) for one in summary["subgroups"]] for summary in (there, here))
        assert next(groups) == next(groups)
    if "holdout_clients" in options:
        assert scores(there["unseen"]) == pytest.approx(scores(here["unseen"]), abs=1e-3)
    assert not (tmp_path / "run/predictions.csv").exists()
    everyone = pd.read_csv(out / "predictions.csv")
    for name in names:
        own = pd.read_csv(tmp_path / name / "runs/run/predictions.csv")
        assert own.target.tolist() == [hospitals.of(name)[row]["ill"] for row in own.row]
        assert own.p_yes.tolist() == pytest.approx(everyone.p_yes[everyone.client == name].tolist(), abs=1e-3)
        assert not list((tmp_path / name / "state").iterdir())
    for (_, call), (_, reply) in zip(federated.calls, federated.replies, strict=True):
        if keeps(read_message(call)):
            assert read_message(reply).replies == [True]


def test_no_site_hears_the_name_of_a_held_out_one(tmp_path):
    names = (*NAMES, "quiet", "remote")
    rows = [row | {"ward": "a"} for row in hospital_rows(names, rows=200)]
    flipped = {"yes": "no", "no": "yes"}
    rows = [row | {"ill": flipped[row["ill"]]} if row["site"] == "remote" else row for row in rows]
    hospitals = Hospitals(tmp_path, names, rows)
    federated = hospitals.connect()
    summary = hospitals.train(federated, holdout_clients="west,quiet,remote", report=True, **QUICK).summary
    assert '"remote"' in summary["verdict"][-1]
    assert [name for name, call in federated.calls if b"remote" in call and name != "remote"] == []
    own = json.loads((tmp_path / "remote/runs/run/run.json").read_text())
    assert own["clients"] == [] and own["unseen"]["count"] == 3
    assert own["unseen"]["clients"] == [
        one for one in summary["unseen"]["clients"] if one["client"] == "remote"
    ]
    assert "never trained" in own["verdict"][0] and "quiet" not in json.dumps(own)
    assert len(evenfed.load(tmp_path / "remote/runs/run").predict(tmp_path / "remote.csv")) == len(
        hospitals.of("remote")
    )


def test_the_score_of_a_lone_held_out_site_is_told_to_it_alone(hospitals):
    hospitals.set_policy("share_scores = false")
    summary = hospitals.train(holdout_clients="west", report=True, **QUICK).summary
    east, west = (evenfed.load(hospitals.folder / name / "runs/run").summary for name in ("east", "west"))
    assert west["unseen"] == summary["unseen"]
    assert east["unseen"] is None and "never trained" not in " ".join(east["verdict"])


def test_nor_is_that_of_the_only_one_of_three_that_has_a_score(tmp_path):
    def meddle(name, round_, call, reply):
        return Refusal("is busy") if name in "xy" and isinstance(call, Ask) else None

    hospitals = Hospitals(tmp_path, SEVEN)
    hospitals.set_policy("share_scores = false")
    summary = hospitals.train(hospitals.connect(meddle), holdout_clients="x,y,z", quorum=2, **QUICK).summary
    assert "3 clients that never trained (1 with a score)" in summary["verdict"][-1]
    assert evenfed.load(tmp_path / "east/runs/run").summary["unseen"] is None


def test_a_held_out_site_hears_of_its_odd_units_and_the_server_only_that_there_are_some(hospitals):
    hospitals.write("west", [row | {"age": 12 * float(row["age"])} for row in hospitals.of("west")])
    warnings = hospitals.train(holdout_clients="west", **QUICK).summary["warnings"]
    assert any('At "west", column "age" is about 13 times as large' in line for line in hospitals.said)
    assert any(one.startswith('"west" has categories or units unlike') for one in warnings)
    assert not any("times as large" in one for one in warnings)


def test_a_site_that_misses_a_fold_has_no_score_rather_than_a_partial_one(hospitals):
    def meddle(name, round_, call, reply):
        if name == "east" and [one.number for one in keeps(call)] == [1]:
            next((hospitals.folder / name / "state").glob("kept-*-1.*")).unlink()

    summary = hospitals.train(hospitals.connect(meddle), folds=2, **QUICK).summary
    assert [one["score"] is None for one in summary["clients"]] == [True, False, False, False]
    assert any('"east" missed a fold' in one for one in summary["warnings"])


def test_one_approval_covers_all_folds_and_no_other_number_of_them(hospitals):
    hospitals.set_policy("require_approval = true", "east")
    folder = hospitals.folder / "east"
    with pytest.raises(evenfed.InputError, match="needs a person there"):
        hospitals.train(folds=2, **QUICK)
    (code,) = (folder / "approvals/waiting").iterdir()
    assert "--folds 2" in approvals.approve(folder, code.name)
    with pytest.raises(evenfed.InputError, match="needs a person there"):
        hospitals.train(folds=3, **QUICK)
    assert hospitals.train(folds=2, **QUICK).summary["faults"] == []
    assert not list((folder / "approvals/approved").iterdir())


def test_a_site_refuses_folds_below_its_min_rows(hospitals):
    hospitals.set_policy("min_rows = 5")
    with pytest.raises(evenfed.InputError, match=r'"east" forbids folds of so few rows .*min_rows = 5'):
        hospitals.train(folds=15, **QUICK)


def test_no_cell_is_the_difference_of_two_folds_sums(hospitals):
    rows = [
        row | {"pulse": row["pulse"] if place < 14 else ""} for place, row in enumerate(hospitals.of("east"))
    ]
    sent = []
    hospitals.set_policy("min_rows = 5")
    for pulse in ("70", "71"):
        hospitals.write("east", [rows[0] | {"pulse": pulse}, *rows[1:]])
        federated = hospitals.connect()
        summary = hospitals.train(federated, folds=5, overwrite=True, **QUICK).summary
        sent.append([reply for name, reply in federated.replies if name == "east"])
    assert sent[0] == sent[1]
    assert any('"east" leaves out columns that few rows of a fold' in one for one in summary["warnings"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"without": ("site", "pulse")}, 'held-out site "west" has no column "pulse"'),
        ({}, 'Column "pulse" is not a number at the held-out site "west"'),
    ],
)
def test_a_held_out_site_with_other_columns_is_named_before_training(hospitals, change, message):
    rows = [row | {"pulse": ["slow", "fast"][place % 2]} for place, row in enumerate(hospitals.of("west"))]
    hospitals.write("west", rows, **change)
    federated = hospitals.connect()
    with pytest.raises(evenfed.InputError, match=message):
        hospitals.train(federated, holdout_clients="west", **QUICK)
    assert not any(isinstance(read_message(call), Ask) for _, call in federated.calls)


def test_secure_sums_need_three_held_out_sites(hospitals):
    with pytest.raises(evenfed.InputError, match="Hold out three or more"):
        hospitals.train(holdout_clients="west", secure=True)


def test_ids_split_a_site_as_they_do_its_rows_in_one_file(tmp_path):
    hospitals = Hospitals(tmp_path, rows=[row | {"no": place} for place, row in enumerate(hospital_rows())])
    hospitals.write("east", hospitals.of("east")[::-1])
    here = evenfed.train(hospitals.whole, client="site", target="ill", id="no", **QUICK).summary
    there = hospitals.train(id="no", **QUICK).summary
    keys = ("train", "validation", "test", "no_skill")
    assert [[one[key] for key in keys] for one in there["clients"]] == [
        [one[key] for key in keys] for one in here["clients"]
    ]
