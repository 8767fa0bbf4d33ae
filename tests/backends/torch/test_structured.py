"""Targets of any shape, under the user's own loss."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import evenfed
from evenfed import Federation, InputError
from evenfed.backends.torch import traits
from tests.backends.torch.cases import arrays, backend_for, fedavg_step, flat, one_round, seeded

X, _, CLIENTS, SPLIT = arrays((12, 7))
TAGS = np.where(X > 1.2, -100, (X > 0) + (X > 0.6).astype(np.int64))
STEP = {"algorithm": "fedavg", "rounds": 1, "lr": 0.5, "batch_size": 0, "threads": 1}


def tagging(outputs, targets):
    return functional.cross_entropy(outputs.transpose(1, 2), targets)


def dice(outputs, targets):
    chances = outputs.sigmoid()
    return 1 - (2 * (chances * targets).sum() + 1) / (chances.sum() + targets.sum() + 1)


def gaussian(outputs, targets):
    return ((outputs[:, 0] - targets) ** 2 / outputs[:, 1].exp() + outputs[:, 1].abs()).mean()


def network(*shape):
    return seeded(lambda: nn.Sequential(nn.Linear(5, int(np.prod(shape))), nn.Unflatten(1, shape)))


def federation(y, **more):
    return Federation.from_arrays(X, y, CLIENTS, split=SPLIT, **more)


def rows(client, part):
    return np.flatnonzero((client == CLIENTS) & (part == SPLIT))


CASES = {  # the target, the outputs' shape, the loss, and the type that it needs
    "several labels": ((X[:, :3] > 0).astype(np.int64), (3,), nn.BCEWithLogitsLoss(), torch.float32),
    "several numbers": (5 + 3 * X[:, :2].astype(float), (2,), nn.MSELoss(), torch.float32),
    "a label for each token": (TAGS, (5, 3), tagging, torch.int64),
    "a mask": ((X[:, :4] > 0).reshape(-1, 2, 2).astype(np.uint8), (2, 2), dice, torch.uint8),
    "one number, unscaled": (5 + X[:, 0], (2,), gaussian, torch.float32),
}


@pytest.mark.parametrize("case", CASES)
def test_a_round_and_its_scores_are_plain_pytorchs(case):
    y, shape, loss, dtype = CASES[case]
    module, inputs, targets = network(*shape), torch.tensor(X), torch.tensor(y).to(dtype)
    data, own = (
        federation(y, task="structured" if y.ndim == 1 else None),
        [rows(k, "train") for k in ("c000", "c001")],
    )
    losses = [loss(module(inputs[one]), targets[one]) for one in own]
    reports = one_round(backend_for(module, data, loss=loss))
    assert reports.losses == pytest.approx([one.item() for one in losses], rel=1e-5)

    run = evenfed.train(data, model=module, loss=loss, **STEP)
    assert flat(run.model) == pytest.approx(fedavg_step(module, losses, (12, 7), 0.5), abs=1e-5)
    outputs = run.model(inputs).detach()
    assert run.predict(X) == pytest.approx(outputs.numpy(), abs=1e-5) and run.summary["metric"] == "loss"
    for client in run.summary["clients"]:
        tested, learned = rows(client["client"], "test"), (client["client"] == CLIENTS) & (SPLIT != "test")
        guess = outputs[learned].mean(dim=0, keepdim=True)
        each = [[loss(said, targets[[row]]) for said in (outputs[[row]], guess)] for row in tested]
        assert [client["score"], client["no_skill"]] == pytest.approx(np.mean(each, axis=0), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.int16, torch.bool, torch.float64])
def test_the_loss_gets_a_data_sets_targets_in_their_own_shape_and_type(dtype):
    seen, targets = set(), torch.tensor(X[:, :4] > 0).reshape(-1, 2, 2).to(dtype)

    def loss(outputs, given):
        seen.add((outputs.shape[1:], given.shape[1:], given.dtype))
        return dice(outputs[:, 0], given)

    datasets = {
        "a": list(zip(X, targets, strict=True)),
        "b": torch.utils.data.TensorDataset(torch.tensor(X), targets),
    }
    evenfed.train(datasets, model=network(3, 2, 2), loss=loss, **STEP)
    assert seen == {((3, 2, 2), (2, 2), dtype)}


def test_large_outputs_are_scored_a_few_rows_at_a_time_to_the_same_figures(monkeypatch):
    sizes, options = [], {"model": network(5, 3), "loss": tagging} | STEP | {"batch_size": 2}

    def metric(outputs, targets):
        sizes.append(len(outputs))
        return (outputs.argmax(dim=2) == targets).float().mean(dim=1)

    whole = evenfed.train(federation(TAGS), metric=metric, **options)
    monkeypatch.setattr(traits, "_MOST_CELLS", 2 * 15)
    sizes.clear()
    assert evenfed.train(federation(TAGS), metric=metric, **options).summary["test"] == pytest.approx(
        whole.summary["test"]
    )
    assert max(sizes) == 2


def test_a_row_whose_labels_are_all_ignored_adds_no_loss_and_does_not_stop_training():
    y = np.where((CLIENTS == "c001")[:, None], -100, TAGS)
    run = evenfed.train(federation(y), model=network(5, 3), loss=tagging, **STEP | {"algorithm": "qfedavg"})
    assert [one["score"] > 0 for one in run.summary["clients"]] == [True, False] and not run.summary["faults"]


def test_auto_learns_several_numbers_and_each_clients_own_offset(tmp_path):
    inputs, _, clients, _ = arrays((60, 60, 60))
    y = inputs[:, :2] * [2, -1] + 3 * (clients == "c000")[:, None]
    data = Federation.from_arrays(inputs, y, clients)
    run = evenfed.train(data, loss=nn.MSELoss(), rounds=24, lr=0.1, out=tmp_path, threads=1)
    assert run.summary["personalized"] and run.summary["test"]["worst"] < 0.1
    assert "clearly better than guessing" in run.summary["verdict"][0]
    assert np.abs(evenfed.load(tmp_path).predict(inputs, clients) - y).mean() < 0.2


def test_folds_score_each_row_once():
    data = Federation.from_arrays(X, TAGS, CLIENTS)
    run = evenfed.train(data, model=network(5, 3), loss=tagging, folds=2, **STEP | {"lr": 1e-9})
    outputs, targets = network(5, 3)(torch.tensor(X)).detach(), torch.tensor(TAGS)
    each = np.array([tagging(outputs[[row]], targets[[row]]) for row in range(len(X))])
    assert [one["score"] for one in run.summary["clients"]] == pytest.approx(
        [each[:20].mean(), each[20:].mean()]
    )


@pytest.mark.long
def test_sites_give_what_one_process_gives(tmp_path):
    pytest.importorskip("flwr")
    from tests.sites.fakes import rehearse

    options = {"model": network(5, 3), "loss": tagging, "algorithm": "qfedavg", "rounds": 2, "lr": 0.5}
    options["metric"] = lambda outputs, targets: -(outputs.argmax(dim=2) != targets).sum(dim=1)
    ours, theirs = rehearse(federation(TAGS), tmp_path, **options), evenfed.train(federation(TAGS), **options)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-5)
    for key in ("test", "no_skill"):
        assert ours.summary[key] == pytest.approx(theirs.summary[key])


@pytest.mark.parametrize(
    ("y", "options", "said"),
    [
        (TAGS, {"loss": None}, "needs a loss of your own. Pass loss="),
        (
            TAGS,
            {"loss": torch.sub},
            r"outputs of shape \(4, 5, 3\) and torch.int64 targets of shape \(4, 5\)",
        ),
        (TAGS, {"model": nn.Sequential(nn.Linear(5, 2), nn.Flatten(0))}, "first axis must be the rows"),
        (X, {"model": network(5), "loss": lambda outputs, y: (outputs - y).var(dim=0).mean()}, "row by row"),
        (TAGS, {"metric": "accuracy"}, "pass metric= a function"),
        (TAGS, {"task": "regression"}, "Leave out task, and pass loss="),
        (TAGS, {"save_predictions": True}, "Use run.predict"),
        (TAGS.astype(str), {}, "y must hold numbers"),
        (np.where(X > 2, np.inf, X), {}, r"y\[\d+, \d\] is infinite"),
        (np.where(X > 2, np.nan, X), {"model": network(5), "loss": nn.MSELoss()}, "y has NaN"),
    ],
)
def test_what_cannot_be_trained_is_refused(y, options, said):
    with pytest.raises(InputError, match=said):
        evenfed.train(federation(y), **{"model": network(5, 3), "loss": tagging} | STEP | options)


def test_a_target_that_is_augmented_at_random_is_refused():
    class Flipped(list):
        def __getitem__(self, index):
            pair = super().__getitem__(index)
            return [one[::-1] for one in pair] if torch.rand(1) < 0.5 else pair

    with pytest.raises(InputError, match="another target each time"):
        Federation.from_datasets({"a": Flipped(zip(X, X, strict=True))})


@pytest.mark.parametrize(("made", "given"), [((1,), ()), ((1, 2, 2), (2, 2)), ((4,), (1, 4)), ((4,), (2, 2))])
def test_a_loss_that_would_broadcast_over_rows_is_refused_and_one_that_reshapes_is_not(made, given):
    def squares(outputs, targets):
        return ((outputs - targets) ** 2).mean()

    def reshaping(outputs, targets):
        return squares(outputs, targets.view_as(outputs))

    def train(shape, loss):
        y = X[:, : int(np.prod(shape))].reshape(-1, *shape)
        return evenfed.train(federation(y, task="structured"), model=network(*made), loss=loss, **STEP)

    with pytest.raises(InputError, match="Give y the shape of the outputs"):
        train(given, squares)
    np.testing.assert_allclose(train(given, reshaping).predict(X), train(made, squares).predict(X), atol=1e-6)


def test_a_linear_model_of_several_outputs_has_no_table_of_coefficients():
    summary = evenfed.train(federation(X[:, :2] > 0), loss=nn.BCEWithLogitsLoss(), **STEP).summary
    assert (summary["model"], summary["coefficients"]) == ("linear", None)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frames_column_of_lists_is_read_as_rows(library):
    series = pytest.importorskip(library).Series
    data = Federation.from_arrays({"x": series(X.tolist())}, series(TAGS.tolist()), CLIENTS)
    np.testing.assert_array_equal(data.features.values["x"], X)
    np.testing.assert_array_equal(data.target, TAGS)
    with pytest.raises(InputError, match="y is not an array whose rows all have one shape"):
        federation(series([[0, 1]] * (len(X) - 1) + [[0]]))
