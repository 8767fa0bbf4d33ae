"""Sites give what one process gives."""

import numpy as np
import pytest

import evenfed
from evenfed.engine.checkpoint import Checkpoint
from evenfed.rules.registry import RULES
from tests.sites.fakes import Hospitals, hospital_rows, rehearse

ROUNDED = ("auc", "calibration_slope")  # pooled from log odds that sites round


def read(hospitals, **options):
    return evenfed.read(hospitals.whole, **{"client": "site", "target": "ill"} | options)


def assert_same(ours, theirs, rows, clients=None, pooled_within=0.03):
    predict = evenfed.Run.predict if theirs.classes is None else evenfed.Run.predict_proba
    np.testing.assert_allclose(predict(ours, rows, clients), predict(theirs, rows, clients), atol=1e-4)
    for key in ("rounds", "client_updates", "q", "personalized", "faults"):
        assert ours.summary[key] == theirs.summary[key]
    for key in ("test", "no_skill"):
        assert ours.summary[key] == pytest.approx(theirs.summary[key], abs=1e-3)
    if theirs.summary["evaluation"]:
        assert risks(ours) == pytest.approx(risks(theirs), rel=1e-3, nan_ok=True)
        for key in ROUNDED:
            assert ours.summary["evaluation"][key] == pytest.approx(
                theirs.summary["evaluation"][key], rel=pooled_within
            )


def risks(run):
    pooled = run.summary["evaluation"] | dict.fromkeys([*ROUNDED, "positive"])
    entries = [pooled, *(client["evaluation"] for client in run.summary["clients"])]
    return np.array([value for entry in entries for value in entry.values()], float)


@pytest.mark.parametrize("algorithm", ["auto", *RULES])
def test_every_method_gives_the_probabilities_of_one_process(hospitals, algorithm):
    data, options = read(hospitals), {"algorithm": algorithm, "rounds": None if algorithm == "auto" else 4}
    run = rehearse(data, hospitals.folder / "sites", **options)
    assert_same(run, evenfed.train(data, model="logistic", threads=1, **options), hospitals.whole)
    assert run.summary["personalized"] == (algorithm in ("auto", "ditto"))


@pytest.mark.parametrize(
    ("reading", "options"),
    [
        ({"target": "age"}, {}),
        ({"split": "80/20"}, {"metric": "auc"}),
        ({}, {"algorithm": "ditto", "rounds": 5, "clients_per_round": 2, "metric": "balanced-accuracy"}),
    ],
    ids=["regression", "validation rows taken from training", "sampled sites"],
)
def test_other_tasks_splits_and_metrics_agree_too(hospitals, reading, options):
    data = read(hospitals, **reading)
    run = rehearse(data, hospitals.folder / "sites", **options)
    assert_same(run, evenfed.train(data, model=run.summary["model"], threads=1, **options), hospitals.whole)


def test_the_order_of_replies_changes_no_bit(hospitals):
    data = read(hospitals)
    first, second = (rehearse(data, hospitals.folder / str(order), order=order, rounds=6) for order in (1, 2))
    assert np.array_equal(first.predict_proba(hospitals.whole), second.predict_proba(hospitals.whole))


@pytest.mark.parametrize("algorithm", ["qfedavg", pytest.param("auto", marks=pytest.mark.long)])
def test_a_batchnorm_network_agrees(tmp_path, algorithm):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 6), torch.nn.BatchNorm1d(6), torch.nn.ReLU(), torch.nn.Linear(6, 2)
    x = np.random.default_rng(0).normal(size=(180, 3))
    clients = np.repeat(["a", "b", "c"], (40, 60, 80))
    data = evenfed.Federation.from_arrays(x, x[:, 0] + (clients == "a") * x[:, 1] > 0, clients)
    options = {"model": torch.nn.Sequential(*layers), "algorithm": algorithm, "rounds": 4}
    run = rehearse(data, tmp_path, **options)
    assert_same(run, evenfed.train(data, threads=1, **options), x, clients)
    assert run.model[1].running_mean.abs().max() > 0


@pytest.mark.long
def test_a_network_that_overfits_gets_the_same_penalty_and_model(tmp_path):
    pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(200, 60))
    clients = np.repeat(list("abcd"), 50)
    data = evenfed.Federation.from_arrays(x, x[:, 0] > 0, clients)
    options = {"model": "mlp", "hidden": "32", "lr": 0.1, "rounds": 20}
    run = rehearse(data, tmp_path, **options)
    assert run.summary["l2"] == 6 / 120
    assert_same(run, evenfed.train(data, threads=1, **options), x, clients)


def test_a_rehearsal_resumes_with_the_personal_models_of_its_checkpoint(hospitals):
    data, options = read(hospitals), {"algorithm": "ditto", "rounds": 6, "lr": 0.1}

    def interrupt(name, round_, call, reply):
        if round_ == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rehearse(data, hospitals.folder / "first", Checkpoint(hospitals.folder, 0), interrupt, **options)
    run = rehearse(data, hospitals.folder / "second", Checkpoint(hospitals.folder), **options)
    assert_same(run, evenfed.train(data, model=run.summary["model"], threads=1, **options), hospitals.whole)


def test_sites_with_their_own_files_keep_their_personal_models(hospitals, cli):
    alone, run = evenfed.train(read(hospitals), threads=1), hospitals.train()
    assert run.summary["test"] == pytest.approx(alone.summary["test"], abs=1e-3)
    for name in hospitals.names:
        file, own = hospitals.folder / f"{name}.csv", evenfed.load(hospitals.folder / name / "runs" / "run")
        personal, shared = alone.predict_proba(file, name), alone.predict_proba(file, shared=True)
        assert np.abs(personal - shared).max() > 0.1
        np.testing.assert_allclose(own.predict_proba(file), personal, atol=1e-4)
        np.testing.assert_allclose(own.predict_proba(file, shared=True), shared, atol=1e-4)
        np.testing.assert_allclose(run.predict_proba(file, name), shared, atol=1e-4)
        assert not list((hospitals.folder / name / "state").iterdir())
    at_site, at_server = cli("predict", own._folder, file), cli("predict", run._folder, file)
    assert float(at_site.out.splitlines()[1].split(",")[1]) == pytest.approx(personal[0, 0], abs=1e-4)
    assert at_site.err == ""
    assert "shared model only" in at_server.err


def test_sites_agree_on_columns_and_classes_that_differ_between_them(tmp_path):
    rows = list(hospital_rows())
    for row in rows:
        row["ill"] = "yes" if row["site"] == "north" else row["ill"]
        row["pulse"] = "" if row["site"] == "east" else row["pulse"]
    hospitals, options = Hospitals(tmp_path, rows=rows), {"algorithm": "qfedavg", "rounds": 3}
    hospitals.write("south", [dict(reversed(row.items())) for row in hospitals.of("south")], without=())
    hospitals.write("west", rows, without=())  # every site's rows, of which it takes its own
    run, alone = hospitals.train(client="site", **options), evenfed.train(read(hospitals), **options)
    assert_same(run, alone, hospitals.whole, pooled_within=0.3)  # a weak model's 74 test rows, in groups
    assert run.summary["data"]["rows"] == len(rows)


def test_nodes_that_were_registered_without_names_give_their_own(hospitals):
    run = hospitals.train(hospitals.connect(registered=False), algorithm="fedavg", rounds=1, lr=0.1)
    assert [entry["client"] for entry in run.summary["clients"]] == list(hospitals.names)
    assert run.summary["faults"] == []


def test_auto_on_the_heart_hospitals_takes_at_most_60_rounds_of_messages(shared, tmp_path):
    import polars as pl

    rows = pl.read_csv(shared / "heart" / "heart.csv", infer_schema=False).rename({"hospital": "site"})
    hospitals = Hospitals(tmp_path, tuple(sorted(set(rows["site"]))), rows.to_dicts())
    federated = hospitals.connect()
    run = hospitals.train(federated, target="disease")
    assert run.summary["rounds"] < federated.link.rounds <= 60
    alone = evenfed.train(read(hospitals, target="disease"), threads=1)
    np.testing.assert_allclose(
        run.predict_proba(hospitals.whole), alone.predict_proba(hospitals.whole, shared=True), atol=1e-4
    )
