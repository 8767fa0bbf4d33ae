"""`shapley`: Shapley values of each round's updates, summed over one training run (GTG; Liu et al. 2022).

A round's game gives S the value of w − Σ_{k∈S} p_k D_k / Σ_{k∈S} p_k less that of w, so the rounds' values
add up to that of the last model. Nothing is retrained.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from evenfed.contribution.fedavg import Round, plan, settings_of
from evenfed.contribution.shapley import Coalitions, Game, enumerated, sampled
from evenfed.contribution.utility import Utility, Valuation, scoring_cost
from evenfed.engine.loop import Engine
from evenfed.exchange import Indexes, Vector
from evenfed.families.family import family_of
from evenfed.options import TrainOptions

CLOSE_ENOUGH = 0.001  # in the loss, or as a part of another metric's untrained score
_FEWEST_ORDERS, _MOST_ORDERS = 4, 200
_WORK = 8e11  # what the default spends on scoring, in the units of `scoring_cost`
_SLOW_PATH_FACTOR, _SLOW_PATH_OVERHEAD = 10, 2e7  # of a network, or of a metric other than the loss


def by_rounds(
    engine: Engine, utility: Utility, members: Indexes, options: TrainOptions, orders: int | None
) -> Valuation:
    """The members' values. Where `orders` would visit as many coalitions as there are, all are visited."""
    recipe, players = plan(engine, utility, members, options), len(members)
    orders = orders or _affordable_orders(engine, utility, players, recipe.rounds)
    complete = 2**players <= orders * players
    tolerance = CLOSE_ENOUGH * (1.0 if utility.metric == "loss" else abs(utility.untrained))
    values, variances = np.zeros(players), np.zeros((recipe.rounds, players))
    total, model = 0.0, engine.initial()

    def value(number: int, round_: Round, before: float) -> tuple[Vector, Vector]:
        game = round_game(utility, round_, before)
        if complete:
            return enumerated(game, players), np.zeros(players)
        random = np.random.default_rng([engine.seed, number])
        return sampled(game, players, orders, tolerance, random, engine.progress)

    engine.progress.begin("Valuing each round", recipe.rounds * players)
    # Idle BLAS threads spin, and would take the cores from the compiled back end.
    with threadpool_limits(1, "blas") if family_of(engine.model.spec).scores_in_bulk else nullcontext():
        for number, round_ in enumerate(recipe.run(engine, members)):
            if complete or engine.journal.get(("round", number)):
                engine.progress.advance(players)
            found, variances[number] = engine.once(("round", number), partial(value, number, round_, total))
            values += found
            model = round_.end
            total = float(utility(model[None])[0])
    settings = {**settings_of(recipe.work, recipe.rounds), "orders": None if complete else orders}
    return Valuation(values, total, model, settings, margins(variances, orders), recipe.warnings())


def round_game(utility: Utility, round_: Round, before: float) -> Game:
    """What a coalition's updates add to the round's first model, whose value is `before`."""

    def game(coalitions: Coalitions) -> Vector:
        batches = np.split(coalitions, range(utility.at_once, len(coalitions), utility.at_once))
        return np.concatenate([utility(round_.models(batch)) for batch in batches]) - before

    return game


def margins(variances: Vector, orders: int) -> Vector:
    """Half of a 95% interval for a sum over rounds, by Welch and Satterthwaite."""
    summed, squares = variances.sum(axis=0), np.square(variances).sum(axis=0)
    freedom = (orders - 1) * np.divide(summed**2, squares, out=np.ones(len(summed)), where=squares > 0)
    return stdtrit(freedom, 0.975) * np.sqrt(summed)


def _affordable_orders(engine: Engine, utility: Utility, players: int, rounds: int) -> int:
    cost = float(scoring_cost(engine, "validation"))
    if not family_of(engine.model.spec).scores_in_bulk or utility.metric != "loss":
        cost = _SLOW_PATH_FACTOR * cost + _SLOW_PATH_OVERHEAD
    orders = int(np.clip(_WORK / (cost * players * rounds), _FEWEST_ORDERS, _MOST_ORDERS))
    return orders - orders % players or orders  # whole turns at leading, where there is room for one
