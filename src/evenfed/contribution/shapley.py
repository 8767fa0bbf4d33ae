"""Shapley values of any game: by going through every coalition, or from sampled orders of joining."""

from collections.abc import Callable
from math import comb

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange import Indexes, Vector
from evenfed.progress import QUIET, Progress

Coalitions = NDArray[np.bool_]  # (coalitions, players)
Game = Callable[[Coalitions], Vector]  # each coalition's value; the empty one is worth 0, and is never asked

FOLLOWED = 0.25  # of the orders that come within the tolerance, the share that goes on to its end


def enumerated(game: Game, players: int) -> Vector:
    """φ_k = Σ_{S∌k} |S|! (m − |S| − 1)! / m! · (V(S ∪ k) − V(S))."""
    codes = np.arange(2**players)
    members = (codes[:, None] >> np.arange(players) & 1).astype(bool)
    values = np.concatenate([[0.0], game(members[1:])])
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    sizes, found = members.sum(axis=1), np.empty(players)
    for player in range(players):
        without = codes[~members[:, player]]
        found[player] = chances[sizes[without]] @ (values[without | 1 << player] - values[without])
    return found


def sampled(
    game: Game,
    players: int,
    orders: int,
    tolerance: float,
    random: np.random.Generator,
    progress: Progress = QUIET,
) -> tuple[Vector, Vector]:
    """Unbiased values that add up to V(everyone), and their variances. Players lead the orders in turn.

    The variances are those of independent orders, and so a little too large for balanced ones.

    An order is cut short once it is within `tolerance` of V(everyone), and those still to come share what is
    left. That alone would be biased, since they may well differ, so a random few of the cut orders go on,
    and what they find beyond an even share counts for the others too.
    """
    whole = game(np.ones((1, players), bool))[0]
    alone = _singletons(game, players)
    joining = balanced_orders(players, orders, random)
    leaders = joining[:, 0]
    weights = np.where(random.random(orders) < FOLLOWED, 1 / FOLLOWED, 0.0)

    gains = np.zeros((orders, players))
    members = np.zeros((orders, players), bool)
    reached, even, cut = np.zeros(orders), np.zeros(orders), np.zeros(orders, bool)
    for place, newcomers in enumerate(joining.T):
        members[np.arange(orders), newcomers] = True
        before, going = reached.copy(), ~cut | (weights > 0)
        if place in (0, players - 1):
            reached[:] = whole if place else alone[newcomers]
        elif going.any():
            reached[going] = _once_each(game, members[going])
        step = reached - before
        gains[np.arange(orders), newcomers] = np.where(cut, even + weights * (step - even), step)
        close = ~cut & (np.abs(whole - reached) < tolerance)
        even[close] = (whole - reached[close]) / max(players - place - 1, 1)
        cut |= close
        progress.advance()

    # Who leads explains most of an order, and every player's value alone is known: take that part out of
    # the sample, and put in its exact mean.
    rest = (whole - alone) / (players - 1)
    gains -= rest[leaders, None]
    gains[np.arange(orders), leaders] = 0.0
    known = (alone + rest.sum() - rest) / players
    return known + gains.mean(axis=0), gains.var(axis=0, ddof=1) / orders


def balanced_orders(players: int, orders: int, random: np.random.Generator) -> Indexes:
    """Rows of random Latin squares: within each `players` orders, everyone has every place once."""
    squares = []
    for first in range(0, orders, players):
        names, places, turns = (random.permutation(players) for _ in range(3))
        squares.append(names[(turns[: orders - first, None] + places) % players])
    return np.vstack(squares)


def _singletons(game: Game, players: int, at_once: int = 256) -> Vector:
    everyone = np.arange(players)
    batches = np.split(everyone, range(at_once, players, at_once))
    return np.concatenate([game(batch[:, None] == everyone) for batch in batches])


def _once_each(game: Game, members: Coalitions) -> Vector:
    """Orders often pass through the same coalition, which is valued once."""
    packed = np.packbits(members, axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return game(members[first])[place]
