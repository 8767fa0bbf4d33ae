"""The paper's experiments: the methods that each one sets side by side, and how it shows them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenfed.studies.paper import curves, tables
from evenfed.studies.paper.recipes import Method, Recipe
from evenfed.studies.paper.results import SetResults
from evenfed.studies.paper.runs import Job, Setup


class Experiment(NamedTuple):
    title: str
    section: Callable[[SetResults, Sequence[Method]], tables.Section]
    methods: Callable[[Recipe], list[Method]] = Recipe.methods


def _with_uniform(recipe: Recipe) -> list[Method]:
    plain, fair = recipe.methods()
    return [plain, Method(recipe.algorithm, 0, "uniform"), fair]


def _solvers(recipe: Recipe) -> list[Method]:
    return [Method("qfedavg", recipe.q), Method("qfedsgd", recipe.q)]


def _grid(recipe: Recipe) -> list[Method]:
    return [Method(recipe.algorithm, q) for q in sorted({0, recipe.q, *recipe.grid})]


def _with_afl(recipe: Recipe) -> list[Method]:
    return [*dict.fromkeys(recipe.methods() + recipe.methods(recipe.fair_weighting)), Method("afl")]


EXPERIMENTS = {
    "fairness": Experiment("Fairness", tables.fairness),
    "uniform": Experiment("Against uniform sampling", tables.uniform, _with_uniform),
    "histograms": Experiment("Histograms", curves.histograms),
    "efficiency": Experiment("q-FedAvg against q-FedSGD", curves.efficiency, _solvers),
    "sweep": Experiment("The sweep of q", curves.sweep, _grid),
    "afl": Experiment("Against AFL", tables.afl, _with_afl),
    "qmaml": Experiment("q-MAML on held-out tasks", tables.qmaml, lambda on: [Method(None), *on.methods()]),
}


def jobs_for(setup: Setup) -> list[Job]:
    """Every run that the set's experiments need. Experiments share the runs that they have in common."""
    methods = {name: EXPERIMENTS[name].methods(setup.recipe) for name in setup.experiments}
    return [
        Job(setup, method, seed, watched=method in methods.get("efficiency", ()))
        for method in dict.fromkeys(method for some in methods.values() for method in some)
        for seed in range(setup.recipe.seeds)
    ]
