"""What `adapt` fits, chooses and reports."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.data.parts import TEST
from evenfed.data.prepare import arrange
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.options.adapt import AdaptOptions
from evenfed.options.data import FileOptions
from evenfed.progress import QUIET
from evenfed.studies.adapt import folds
from evenfed.studies.adapt.candidates import Candidate
from evenfed.studies.adapt.choice import choose, mean_and_error
from evenfed.studies.adapt.fitting import Adaptation
from evenfed.studies.adapt.rows import load_clients
from tests.studies.adapt.helpers import drawn, members, trained


def rmse(run, rows, **options):
    return np.sqrt(np.mean((run.predict(rows, **options) - rows["y"].to_numpy()) ** 2))


def adaptation(run, table):
    encoder = run._stored.encoder
    rows = load_clients(table, encoder, FileOptions(), AdaptOptions(), 0)
    data = arrange(rows, np.full(len(table), TEST, np.int8), encoder)
    return Adaptation(run, data, rows.groups[data.origin], 0, 1, QUIET)


@pytest.fixture(scope="module")
def blend():
    """Half of each, whatever auto would choose."""
    run = trained(members(bend=2), model="trees", personalize=False, set={"trees": 40})
    tensors = run._stored.tensors | {"trees.share": np.array([0.5])}
    summary = run.summary | {"settings": run.summary["settings"] | {"tree_share": 0.5}}
    return evenfed.Run(summary, [], replace(run._stored, tensors=tensors), run._layout)


def test_a_linear_personal_model_is_ridge_regression_toward_the_shared_one_on_all_rows(linear):
    rows = drawn(10, shift=3, slope=-2)
    adapted, encoder = evenfed.adapt(linear, rows), linear._stored.encoder
    settings = adapted.summary["adapted"][0]["settings"]
    numbers = (rows.select("a", "b").to_numpy() - encoder.mean) * encoder.gain
    design = np.column_stack([np.ones(30), numbers, rows["ward"] == "east", rows["ward"] == "west"])
    target = (rows["y"].to_numpy() - encoder.task.target_mean) / encoder.task.target_scale
    anchor = settings["personal_anchor"] * np.append(linear.model["bias"], linear.model["weight"])
    penalty = settings["personal_pull"] * np.diag([0.1, 1, 1, 1, 1])
    weights = anchor + np.linalg.solve(design.T @ design + penalty, design.T @ (target - design @ anchor))
    expected = design @ weights * encoder.task.target_scale + encoder.task.target_mean
    assert adapted.predict(rows) == pytest.approx(expected, abs=0.02)
    assert "Adapting clearly helps" in adapted.summary["verdict"][0]
    assert adapted.summary["baseline"]["mean"] == pytest.approx(rmse(linear, rows), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "trees"},
        {"model": "mlp", "hidden": 8, "algorithm": "fedavg", "rounds": 20},
        {"algorithm": "ditto", "rounds": 30},
    ],
    ids=["trees", "mlp", "ditto"],
)
def test_other_rows_of_a_different_client_are_predicted_better_from_the_saved_folder(options, tmp_path):
    run, later = trained(members(), **options), drawn(11, 300, shift=4).drop("site")
    evenfed.adapt(run, drawn(10, shift=4), out=tmp_path)
    saved = evenfed.load(tmp_path)
    assert rmse(saved, later) < 0.4 * rmse(run, later)
    assert np.array_equal(saved.predict(later, shared=True), run.predict(later))


def test_a_client_like_the_others_keeps_the_shared_model_and_gets_its_figures(linear):
    rows = drawn(10)
    adapted = evenfed.adapt(linear, rows)
    assert not adapted.summary["personalized"] and adapted._stored.personal is None
    assert adapted.summary["test"]["mean"] == pytest.approx(rmse(linear, rows), rel=1e-5)
    assert "keeps the shared model" in adapted.summary["verdict"][0]


def test_a_folds_targets_have_no_say_in_its_held_out_outputs(linear):
    rows, in_fold = drawn(10, shift=1, slope=-0.5), folds.deal(np.arange(30), 0) == 0
    changed = rows.with_columns(y=rows["y"] + 5 * in_fold * rows["b"].to_numpy())
    before, after = (adaptation(linear, one).cross_validate() for one in (rows, changed))
    assert before[0] != after[0] and all(before[0] + after[0])
    assert np.array_equal(before[1].outputs[in_fold], after[1].outputs[in_fold])
    assert not np.allclose(before[1].outputs[~in_fold], after[1].outputs[~in_fold])


def test_a_clients_result_does_not_depend_on_the_others_in_the_file(blend, monkeypatch):
    tables = [
        drawn(10, client="p", shift=4, bend=2),
        drawn(12, client="q", bend=2),
        drawn(13, 40, "r", slope=-4),
    ]
    alone = [evenfed.adapt(blend, table) for table in tables]
    monkeypatch.setattr(folds, "_ROWS_AT_ONCE", 500)
    together = evenfed.adapt(blend, pl.concat(tables).sort("site", descending=True, maintain_order=True))
    assert together.summary["adapted"] == [one.summary["adapted"][0] for one in alone]
    assert [bool(one["settings"]) for one in together.summary["adapted"]] == [True, False, True]
    for table, one in zip(tables, alone, strict=True):
        assert together.predict(table) == pytest.approx(one.predict(table), abs=1e-4)


def test_personal_models_of_different_kinds_are_stored_together(blend):
    fits = [
        LocalFit(proximal=3.0),
        LocalFit(intercept_l2=3.0),
        LocalFit(intercept_l2=3.0, leaf_l2=3.0, own_trees=2),
        LocalFit(proximal=1.0, own_trees=5, alone=True),
    ]
    study = adaptation(blend, pl.concat(drawn(one, client=f"c{one}", shift=one) for one in range(4)))
    study.candidates[1:] = [Candidate({}, PersonalizeTrees(blend._vector, (fit,), keep=True)) for fit in fits]
    joined, owners = study.fit([4, 3, 2, 1]), np.repeat(range(4), 30)
    blend._layout.check_personal(blend._vector, joined)
    outputs = blend._layout.outputs(blend._vector, study.data.inputs, joined, owners)
    for client, place in enumerate([4, 3, 2, 1]):
        alike = blend._layout.outputs(blend._vector, study.data.inputs, study.fit([place] * 4), owners)
        assert outputs[owners == client] == pytest.approx(alike[owners == client], abs=1e-5)


def test_the_runs_own_setting_needs_less_evidence_than_any_other():
    rows, noise = np.arange(16), np.tile([1.0, -1.0], 8)  # whose mean has a standard error of 0.258
    shared, slight, clear = np.zeros(16), noise - 0.1, -noise - 0.7
    assert choose(np.array([shared, slight]), rows, 0) == 0
    assert choose(np.array([shared, slight]), rows, 1) == 1
    assert choose(np.array([shared, slight + 0.2]), rows, 1) == 0
    assert choose(np.array([shared, slight, clear, np.full(16, np.nan)]), rows, 1) == 2
    assert choose(np.array([shared, slight - 0.3, clear]), rows, 1) == 1


def test_the_runs_setting_is_read_from_its_summary():
    run = trained(pl.concat(drawn(one, 60, str(one), shift=one - 3) for one in range(7)), model="linear")
    study = adaptation(run, drawn(10))
    assert study.candidates[study.usual].settings == run.summary["settings"] != {}


def test_a_persons_rows_count_as_one(linear):
    values = np.array([[1.0, 2.0, 6.0]])
    assert mean_and_error(values.repeat(4, axis=1), np.arange(12) // 4)[1] == pytest.approx(np.sqrt(7 / 3))
    people = drawn(10, 10, shift=2).with_row_index("person")
    visits = pl.concat(people.with_columns(a=pl.col("a") + visit / 1000) for visit in range(6))
    dealt = folds.deal(visits["person"].to_numpy(), 0).reshape(6, 10)
    assert (dealt == dealt[0]).all() and np.bincount(dealt[0]).tolist() == [2] * 5
    apart, grouped = (evenfed.adapt(linear, visits, group=group).summary for group in (None, "person"))
    assert np.ptp(grouped["uncertainty"]["change"]["mean"]) > 2 * np.ptp(
        apart["uncertainty"]["change"]["mean"]
    )


def test_rows_of_one_class_keep_the_shared_model(logistic):
    adapted = evenfed.adapt(logistic, drawn(10).with_columns(sick=pl.lit("yes")))
    assert not adapted.summary["personalized"] and "all of one class" in adapted.summary["warnings"][0]
    assert adapted.summary["evaluation"]["positive"] == "no"


def test_a_federation_is_matched_to_the_runs_classes():
    def federation(table):
        return evenfed.Federation.from_arrays(table.select("a", "b").to_numpy(), table["sick"], table["site"])

    run, later = evenfed.train(federation(members()), model="logistic"), drawn(11, 300, slope=-4)
    adapted = evenfed.adapt(run, federation(drawn(10, slope=-4)))
    assert np.mean(adapted.predict(later.select("a", "b").to_numpy()) == later["sick"].to_numpy()) > 0.8
    odd = replace(federation(drawn(10)), learning_task=replace(run._task, classes=("maybe", "yes")))
    with pytest.raises(evenfed.InputError, match='the run has no class "maybe"'):
        evenfed.adapt(run, odd)
