"""Clients' replies against the NumPy twin."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evenfed.backends.trees import histograms, personal
from evenfed.backends.trees.gradients import fill_terms
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS
from evenfed.exchange.boosting import CountCells, Grow, LocalFit, PersonalizeTrees
from evenfed.exchange.forest import OWN_NODES, Forest, Trees, leaves_of
from evenfed.learners.boosting import Booster
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients
from evenfed.search.tree_sizes import Sizes
from evenfed.search.trees import TreeSearch
from evenfed.tasks.losses import CrossEntropy
from tests.backends.trees import twin
from tests.backends.trees.tables import TARGETS, frame, read


class Case:
    def __init__(self, target, rows=400, threads=1, **settings):
        options = TrainOptions(model="trees", threads=threads, set={"bins": 12} | settings)
        self.backend = backend = local_clients(
            read(frame(rows), target), options, need_validation=True
        ).backend
        self.engine, self.data, self.model = Engine(backend, 0), backend.data, backend.model
        self.growth = TreeSearch(self.engine, options, Sizes(self.engine, options), together=False).growth
        self.bins, self.is_class, self.random = self.growth.bins, target != "amount", np.random.default_rng(1)
        self.numbers = self.data.inputs.values[:, :3].copy()
        self.numbers[self.data.inputs.values[:, 3] == 1, 1] = np.nan
        self.cells = twin.binned(self.numbers, self.data.inputs.codes, self.bins)
        self.forest = twin.random_forest(self.random, self.bins.sizes, self.model.tree_width)

    def rows(self, client, part):
        return np.arange(*self.data.spans(part)[client])

    def terms(self, rows, outputs=None):
        outputs = twin.margins(self.forest, self.cells[rows]) if outputs is None else outputs
        return twin.terms(outputs, self.data.target[rows], self.is_class)

    def request(self, **changes):
        growing = [twin.random_tree(self.random, self.bins.sizes, depth) for depth in (3, 2, 1, 0)]
        columns = [np.array(some) for some in ([0, 1, 3], [1, 2], [0, 1, 2, 3], [3])]
        usual = Grow(
            np.arange(4), self.bins, self.forest, growing, columns, "train", 0.0, 1.0, None, ("", "a")
        )
        return replace(usual, **changes)

    def personal_tables(self, fit):
        vector = self.model.join(self.engine.initial(), Trees(1.0, self.bins, self.forest))
        self.backend.exchange([PersonalizeTrees(vector, (fit,), keep=True)])
        return vector, self.backend.personal.tables


@pytest.mark.parametrize("subtracts", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"part": ALL_ROWS, "q": 2.0, "usual_loss": 0.7},
        {"usual_rows": 50.0},
        {"clients": np.array([1, 3])},
    ],
    ids=["plain", "q", "uniform", "some"],
)
@pytest.mark.parametrize("target", TARGETS)
def test_histograms_are_the_twins(target, changes, subtracts, monkeypatch):
    monkeypatch.setattr(histograms, "_UPDATES_A_CELL", 0 if subtracts else np.inf)
    case = Case(target)
    request, expected = case.request(**changes), 0
    (reply,) = case.backend.exchange([request])
    for place, client in enumerate(request.clients):
        rows = case.rows(client, request.part)
        losses, gradients, hessians = case.terms(rows)
        weight = (
            (losses.mean() / request.usual_loss) ** request.q * (request.usual_rows or len(rows)) / len(rows)
        )
        values = np.column_stack([np.ones(len(rows)), weight * gradients, weight * hessians])
        pairs = zip(request.growing, request.columns, strict=True)
        expected += np.concatenate(
            [twin.histogram(*pair, case.bins.sizes, case.cells[rows], values) for pair in pairs]
        )
        held_out = case.terms(case.rows(client, "validation"))[0]
        assert reply.losses[place] == pytest.approx(losses.mean(), rel=1e-5)
        assert_allclose(reply.validation[place], [held_out.mean(), (held_out**2).mean()], rtol=1e-5)
    assert_array_equal(reply.cells[:, 0], expected[:, 0])
    assert_allclose(reply.cells[:, : expected.shape[1]], expected, rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_sums_are_exact_so_clients_add_up_to_the_same_bits(target):
    case = Case(target)
    request = case.request(q=1.0)
    whole = case.backend.exchange([request])[0].cells.copy()
    each = [case.backend.exchange([request.addressed_to(client, client)])[0].cells for client in (2, 0, 3, 1)]
    assert_array_equal(sum(each), whole)


def test_threads_that_share_a_trees_rows_give_the_same_bits(monkeypatch):
    one, several = Case("yes", 40_000), Case("yes", 40_000, threads=5)
    expected = one.backend.exchange([one.request()])[0]
    monkeypatch.setattr(histograms, "_ROWS_A_SHARE", 1000)
    monkeypatch.setattr(histograms, "PIECE_OF_WORK", 0)
    found = several.backend.exchange([several.request()])[0]
    several.backend.close()
    assert_array_equal(found.cells, expected.cells)
    assert_array_equal(found.losses, expected.losses)


def test_a_client_that_remembers_answers_as_one_that_starts_over():
    case, fresh = Case("kind", trees=4, depth=3), Case("kind")
    booster = Booster(case.engine, Objective(1.0), case.growth, "train", None)
    while not booster.done:
        (request,) = booster.requests()
        (reply,) = case.backend.exchange([request])
        (expected,) = fresh.backend.exchange([replace(request, keys=("", str(booster.round)))])
        assert_array_equal(reply.cells, expected.cells)
        assert_array_equal(case.backend.exchange([request])[0].cells, expected.cells)  # asked again
        booster.receive([reply], case.engine.log)
    assert (len(booster.forest), booster.round, booster.forest.depth) == (4, 6, 3)


def test_counts_on_a_grid_leave_out_missing_cells():
    case = Case("yes")
    grid = np.sort(np.append(case.numbers[:2, [0, 0, 2]].T, case.random.normal(size=(3, 9)), axis=1)).astype(
        np.float32
    )
    (counts,) = case.backend.exchange([CountCells(np.array([0, 2]), grid)])
    rows = np.concatenate([case.rows(0, "train"), case.rows(2, "train")])
    for cells, points, found in zip(case.numbers[rows].T, grid, counts.numbers, strict=True):
        assert_array_equal(found, np.bincount(np.searchsorted(points, cells[~np.isnan(cells)]), minlength=12))
    assert_array_equal(counts.levels, np.bincount(case.data.inputs.codes[rows, 0]))


@pytest.mark.parametrize("width", [1, 4])
def test_terms_hold_far_into_the_tails(width):
    random = np.random.default_rng(0)
    outputs = (random.normal(size=(500, width)) * np.geomspace(0.01, 25, 500)[:, None]).astype(np.float32)
    target, terms, losses = (
        random.integers(max(width, 2), size=500),
        np.zeros((500, 4 + 8 * (width > 1))),
        np.zeros(500),
    )
    terms, losses = terms.astype(np.float32), losses.astype(np.float32)
    fill_terms(CrossEntropy(), np.zeros(width, np.float32), outputs, target.astype(np.int32), terms, losses)
    expected, *derivatives = twin.terms(outputs.astype(float), target, is_class=True)
    assert_allclose(losses, expected, rtol=1e-5, atol=1e-6)
    assert_allclose(terms[:, 1 : 1 + 2 * width], np.hstack(derivatives), atol=2e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_outputs_are_the_twins_and_mix_by_the_share(target):
    case = Case(target)
    linear, expected = case.random.normal(size=case.model.size), twin.margins(case.forest, case.cells)
    expected = np.hstack([-expected / 2, expected / 2]) if target == "yes" else expected
    expected = 0.25 * expected + 0.75 * case.model.outputs(linear, case.data.inputs)
    vector = case.model.join(linear, Trees(0.25, case.bins, case.forest))
    assert_allclose(case.model.outputs(vector, case.data.inputs), expected, atol=1e-5)
    assert_allclose(
        case.backend.part_outputs(vector, "test", None), expected[case.data.index("test")], atol=1e-5
    )


@pytest.mark.parametrize("leaf_l2", [None, 2.0])
@pytest.mark.parametrize("target", TARGETS)
def test_personal_intercepts_and_leaves_follow_their_formula(target, leaf_l2):
    case = Case(target)
    vector, _ = case.personal_tables(LocalFit(intercept_l2=5.0, leaf_l2=leaf_l2))
    found = case.backend.part_outputs(vector, "train", case.backend.personal)
    expected = []
    for client in range(4):
        rows = case.rows(client, "train")
        outputs = twin.margins(case.forest.first(0), case.cells[rows])
        for tree in range(len(case.forest)):
            (nodes, shared), step = case.forest.tree(tree), case.forest.rates[tree]
            at, (_, gradients, hessians) = twin.leaves(nodes, case.cells[rows]), case.terms(rows, outputs)
            shift = -step * gradients.sum(axis=0) / (hessians.sum(axis=0) + 5)
            for leaf in leaves_of(nodes):
                g, h = (
                    (gradients + hessians * shift)[at == leaf].sum(axis=0),
                    hessians[at == leaf].sum(axis=0),
                )
                outputs[at == leaf] += shift + (
                    (2 * shared[leaf] - step * g) / (2 + h) if leaf_l2 else shared[leaf]
                )
        expected.append(outputs)
    found = found[:, 1:] - found[:, :1] if target == "yes" else found
    assert_allclose(found, np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_a_clients_own_leaves_are_newton_steps_on_its_rows_alone(target):
    case = Case(target)
    vector, tables = case.personal_tables(LocalFit(alone=True, own_trees=3))
    for client in range(4):
        rows, (nodes, values) = (
            case.rows(client, "train"),
            (tables[name][client] for name in ("nodes", "leaf_values")),
        )
        outputs = np.tile(tables["intercepts"][client].astype(float), (len(rows), 1))
        for tree in range(3):
            at, (_, gradients, hessians) = (
                twin.leaves(nodes[tree], case.cells[rows]),
                case.terms(rows, outputs),
            )
            assert len(set(at)) > 2
            for leaf in set(at):
                newton = -gradients[at == leaf].sum(axis=0) / (
                    hessians[at == leaf].sum(axis=0) + personal.OWN_L2
                )
                assert_allclose(values[tree, leaf], personal.OWN_STEP * newton, atol=1e-5)
                assert np.count_nonzero(at == leaf) >= personal.OWN_FEWEST_ROWS
            outputs += values[tree][at]
        starts = np.arange(4) * OWN_NODES
        own = Forest(
            tables["intercepts"][client], np.concatenate(nodes), np.concatenate(values), starts, np.ones(3)
        )
        found = case.model.outputs(vector, case.data.inputs, case.backend.personal, np.full(400, client))
        found = found[:, 1:] - found[:, :1] if target == "yes" else found
        assert_allclose(found, twin.margins(own, case.cells), atol=1e-5)


def test_a_site_refuses_trees_that_its_kernels_could_not_follow():
    options = TrainOptions(model="trees", threads=1)
    site = local_clients(read(frame(200, clients=1)), options, need_validation=True).backend
    case = Case("yes")
    sound = case.request(clients=np.array([0]))
    looped, stray = sound.growing[0].copy(), case.forest.nodes.copy()
    looped[1, 1], stray[0, 0] = 0, 4
    assert sound.suits(site)
    for changes in (
        {"growing": [looped, *sound.growing[1:]]},
        {"forest": replace(case.forest, nodes=stray)},
        {"columns": [np.array([4]), *sound.columns[1:]]},
        {"bins": replace(case.bins, sizes=case.bins.sizes - 1)},
        {"part": "test"},
    ):
        assert not replace(sound, **changes).suits(site), changes
