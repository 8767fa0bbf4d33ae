"""A client's score alone follows from its own rows, whatever the others hold."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import evenfed
from evenfed.engine.loop import Engine
from evenfed.exchange import TrainAlone, Work
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients
from evenfed.search.alone import by_epochs, by_solver

OURS = ["b", "d", "tiny"]
FEATURES = ["x", "z", "gappy"]


def client(name, rows, classes, seed):
    """Rows whose target is partly a line and partly not. Our clients' `flat` never varies."""
    random = np.random.default_rng([seed, *name.encode()])
    x, z, gappy = random.normal(size=(3, rows))
    ward = random.choice(["east", "north", "south"], rows)
    y = x + 2 * (z * z > 0.6) + (ward == "east") + gappy / 2 + random.normal(size=rows) / 3
    gappy[random.random(rows) < 0.1 * (name == "b")] = np.nan
    y = np.digitize(y, [1.2, 2.5][: classes - 1]) if classes else y
    return pd.DataFrame(
        {"site": name, "flat": 1.0, "x": 50 + x, "z": z, "gappy": gappy, "ward": ward, "y": y}
    )


def changed(others, how, classes, seed):
    random, rows = np.random.default_rng(seed), len(others)
    match how:
        case "removed":
            return others[:0]
        case "added":
            return pd.concat([others, *(client(f"c{one}", 30 + one, classes, seed) for one in range(15))])
        case "rescaled":  # so far that the federation's encoding leaves nothing of our cells
            return others.assign(x=others.x * 1e10, z=others.z / 88.4, y=others.y * (1 if classes else 1e6))
        case "corrupted":
            wild = others.x.mask(random.random(rows) < 0.02, 1e7)
            return others.assign(x=wild, z=others.z.mask(others.z > 0), y=random.permutation(others.y))
        case "recoded":
            ward = random.choice(["annex", "old", "west"], rows)
            return others.assign(ward=ward, flat=random.normal(size=rows), y=others.y - 1)
    return others


def federation(how, classes, seed):
    ours = [client(name, rows, classes, seed) for name, rows in zip(OURS, (200, 150, 12), strict=True)]
    others = pd.concat([client(name, 160, classes, seed) for name in ("a", "c")], ignore_index=True)
    table = pd.concat([changed(others, how, classes, seed), *ours], ignore_index=True)
    return evenfed.read(table, client="site", target="y", task="classification" if classes else "regression")


def alone(summary, names=OURS):
    return [one["alone"] for one in summary["clients"] if one["client"] in names]


def ask(data, request=by_solver, **keywords):
    options = TrainOptions(threads=1, **keywords)
    with closing(local_clients(data, options, need_validation=True, usual="auto").backend) as backend:
        engine = Engine(backend, options.seed)
        return dict(zip(data.clients, engine.ask([request(engine)])[0].scores, strict=True))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("classes", "options"),
    [(0, {}), (2, {}), (3, {}), (0, {"model": "linear"}), (2, {"model": "svm"}), (3, {"standardize": False})],
)
def test_no_change_to_other_clients_moves_a_score(classes, options, seed):
    before = ask(federation("same", classes, seed), seed=seed, **options)
    for how in ("removed", "added", "rescaled", "corrupted", "recoded"):
        after = ask(federation(how, classes, seed), seed=seed, **options)
        assert [after[name] for name in OURS] == pytest.approx([before[name] for name in OURS], rel=1e-3), how


@pytest.mark.parametrize("classes", [0, 2])
def test_whole_runs_agree_whichever_model_the_federation_takes(classes):
    wanted, data = ask(federation("removed", classes, 2)), federation("rescaled", classes, 2)
    for options in ({"rounds": 30, "threads": 2}, {"model": "trees", "set": {"trees": 3}}):
        found = alone(evenfed.train(data, **options).summary)
        assert found == pytest.approx([wanted[name] for name in OURS], rel=1e-3)


def test_compare_and_contribute_report_the_same_scores():
    data = federation("rescaled", 2, 3)
    wanted = list(ask(data, model="logistic").values())
    compared = evenfed.compare(
        data, algorithms="fedavg", model="logistic", seeds=1, trials=1, rounds=2, threads=1
    )
    (method,) = (one for one in compared.summary["methods"] if one["algorithm"] == "alone")
    assert method["test"]["mean"] == pytest.approx(np.mean(wanted))
    valued = evenfed.contribute(data, method="loo", model="logistic", threads=1)
    assert sorted(alone(valued.summary, data.clients)) == pytest.approx(sorted(wanted))


def two_clients(x, y):
    """200 training, 50 validation and 250 test rows each."""
    split = np.tile(np.repeat(["train", "validation", "test"], (200, 50, 250)), 2)
    return evenfed.Federation.from_arrays(x, y, np.repeat(["a", "b"], 500), split=split)


def test_a_linear_model_is_ridge_regression_on_the_clients_own_scale():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 1)) * np.repeat([1, 300], 500)[:, None]
    y = 7 + x[:, 0] + random.normal(size=1000)
    found = ask(two_clients(x, y), lambda engine: TrainAlone(engine.initial(), (100.0,), 0), model="linear")
    own = (x[:500] - x[:200].mean()) / x[:200].std()
    errors = Ridge(100).fit(own[:250], y[:250]).predict(own[250:]) - y[250:500]
    assert found["a"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=2e-3)


def test_each_client_takes_trees_or_a_line_as_its_own_rows_say_and_survives_its_own_wild_cell():
    random = np.random.default_rng(1)
    x = random.normal(size=(1000, 3))
    y = np.where(np.arange(1000) < 500, 3 * x.sum(axis=1), 3 * (np.abs(x[:, 0]) > 0.7))
    data = two_clients(x, y + random.normal(size=1000) / 2)
    found = ask(data)
    assert found["a"] < 0.6 and found["b"] < 0.8 < 1.4 < ask(data, model="linear")["b"]
    x[0, 0] = 7500
    assert ask(data)["a"] < 0.6


def test_test_rows_steer_nothing():
    random = np.random.default_rng(2)
    x = random.normal(size=(1000, 3))
    y, spoiled = x[:, 0] * x[:, 1] + x[:, 2], np.arange(1000) % 500 >= 300
    outputs = []
    for factor in (1, np.where(spoiled, -40, 1)):
        data = two_clients((x.T * factor).T, y * factor)
        clients = local_clients(data, TrainOptions(threads=1), need_validation=True, usual="auto")
        with closing(clients.backend) as backend:
            outputs.append(backend.outputs_alone(by_solver(Engine(backend, 0))).reshape(2, -1)[:, :50])
    np.testing.assert_array_equal(*outputs)


@pytest.mark.parametrize(("model", "shape"), [("mlp", (4,)), ("cnn", (2, 8, 8))])
def test_a_network_with_a_given_step_does_not_feel_anothers_unit(model, shape):
    pytest.importorskip("torch")
    random = np.random.default_rng(3)
    x = random.normal(size=(1000, *shape)) + random.normal(size=(1000, *[1] * len(shape)))
    y, factor = x.reshape(1000, -1).mean(axis=1), np.repeat([1, 88.4], 500)
    before, after = (
        ask(data, lambda engine: by_epochs(engine, Work(0.02, batch_size=25), (1, 3), 3), model=model)["a"]
        for data in (two_clients(x, y), two_clients((x.T * factor).T, y * factor))
    )
    assert after == pytest.approx(before, rel=1e-2) and before < 0.7 * y.std()
