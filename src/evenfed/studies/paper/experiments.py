"""The paper's experiments: the methods that each one sets side by side, and how it shows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evenfed.studies.paper import curves, tables
from evenfed.studies.paper.recipes import Recipe
from evenfed.studies.paper.results import SetResults, plain_and_fair
from evenfed.studies.paper.runs import Job, Method, Setup
from evenfed.studies.paper.section import Section


@dataclass(frozen=True)
class Experiment:
    title: str
    methods: Callable[[Recipe], list[Method]]
    section: Callable[[SetResults, Sequence[Method]], Section]


def _with_uniform(recipe: Recipe) -> list[Method]:
    plain, fair = plain_and_fair(recipe)
    return [plain, Method(recipe.algorithm, 0, "uniform"), fair]


def _solvers(recipe: Recipe) -> list[Method]:
    return [Method("qfedavg", recipe.q), Method("qfedsgd", recipe.q)]


def _grid(recipe: Recipe) -> list[Method]:
    return [Method(recipe.algorithm, q) for q in sorted({0, recipe.q, *recipe.grid})]


def _with_afl(recipe: Recipe) -> list[Method]:
    weightings = dict.fromkeys(("size", recipe.fair_weighting))
    return [*(Method(recipe.algorithm, q, by) for by in weightings for q in (0, recipe.q)), Method("afl")]


def _with_untrained(recipe: Recipe) -> list[Method]:
    return [Method(None), *plain_and_fair(recipe)]


EXPERIMENTS = {
    "fairness": Experiment("Fairness", plain_and_fair, tables.fairness),
    "uniform": Experiment("Against uniform sampling", _with_uniform, tables.uniform),
    "histograms": Experiment("Histograms", plain_and_fair, curves.histograms),
    "efficiency": Experiment("q-FedAvg against q-FedSGD", _solvers, curves.efficiency),
    "sweep": Experiment("The sweep of q", _grid, curves.sweep),
    "afl": Experiment("Against AFL", _with_afl, tables.afl),
    "qmaml": Experiment("q-MAML on held-out tasks", _with_untrained, tables.qmaml),
}


def jobs_for(setup: Setup) -> list[Job]:
    """Every run that the set's experiments need. Experiments share the runs that they have in common."""
    methods = {name: EXPERIMENTS[name].methods(setup.recipe) for name in setup.experiments}
    return [
        Job(setup, method, seed, watched=method in methods.get("efficiency", ()))
        for method in dict.fromkeys(method for some in methods.values() for method in some)
        for seed in range(setup.recipe.seeds)
    ]
