"""Each client's score from its rows, with what it takes to estimate the score's sampling noise.

Scores here are means in their natural units: a share from 0 to 1, or the mean squared error for RMSE.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenfed.metrics.strata import POWERS, Strata, power_sums

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Predictions:
    """What a model said about some rows."""

    values: np.ndarray  # class indexes, or numbers in the target's own units
    probabilities: np.ndarray | None = None  # (rows, classes); AUC needs them
    losses: np.ndarray | None = None
    scores: np.ndarray | None = None  # by the user's own metric

    def are_right(self, truth: np.ndarray) -> np.ndarray:
        return (self.values == truth) & (truth >= 0)

    def errors(self, truth: np.ndarray) -> Vector:
        return np.subtract(self.values, truth, dtype=np.float64)

    def only(self, rows: np.ndarray) -> "Predictions":
        others = (self.probabilities, self.losses, self.scores)
        return Predictions(self.values[rows], *(None if one is None else one[rows] for one in others))

    def equals(self, other: "Predictions") -> bool:
        """Whether two models said the same of every row, but for rounding.

        Equal labels are not enough: models that agree on a few rows may differ on others.
        """
        pairs = (self.probabilities, other.probabilities), (self.losses, other.losses)
        return np.array_equal(self.values, other.values) and all(
            one is None or two is None or np.allclose(one, two, rtol=1e-5, atol=1e-12) for one, two in pairs
        )


class Rows:
    """Rows that are contiguous by client. A client may have none."""

    def __init__(self, bounds: np.ndarray) -> None:
        self.bounds = np.asarray(bounds, dtype=np.int64)
        self.counts = np.diff(self.bounds)

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        return self.repeat(np.arange(len(self.counts)))

    def repeat(self, values: np.ndarray) -> np.ndarray:
        """A value for each client as one for each of its rows."""
        return np.repeat(values, self.counts)

    def sums(self, values: np.ndarray) -> Vector:
        sums, filled = np.zeros(len(self.counts)), self.counts > 0
        if len(values):
            sums[filled] = np.add.reduceat(values, self.bounds[:-1][filled], dtype=np.float64)
        return sums

    def means(self, values: np.ndarray) -> Vector:
        return ratio(self.sums(values), self.counts, np.nan)


@dataclass(eq=False)
class Scored:
    """Clients' scores and, when asked for, their noise."""

    scores: Vector
    variances: Vector | None = None  # unbiased for each score's sampling variance, but for `blind`
    sizes: Vector | None = None  # the rows that a plain mean would need to be as precise
    blind: Vector | None = None  # one row shows no variance: the squared weight of what rests on single rows
    # For each row. The squared differences of two models' add up to the variance of their scores' difference.
    influence: Vector | None = None
    strata: Strata | None = None


def ratio(above: np.ndarray | float, below: np.ndarray, otherwise: float = 0.0) -> Vector:
    """`above / below`, and `otherwise` where there is nothing to divide by."""
    return np.divide(above, below, out=np.full(np.shape(below), otherwise), where=below > 0)


def mean_score(values: np.ndarray, rows: Rows, detail: bool) -> Scored:
    """The mean of a value that each row has."""
    means = rows.means(values)
    if not detail:
        return Scored(means)
    sizes = rows.counts.astype(np.float64)
    single = sizes == 1
    influence = (values - rows.repeat(means)) * rows.repeat(_scale(sizes))
    variances = rows.sums(influence**2)
    alone = rows.bounds[:-1][single]
    influence[alone] = values[alone]  # all of a difference on one row may be noise
    # Roots tame heavy tails, so that one client's wild row does not hide another's steady gap.
    roots, clients = np.cbrt(values, dtype=np.float64), np.arange(len(sizes))
    strata = Strata.of(len(sizes), clients, 0 * clients, power_sums(roots, rows.owners, len(sizes)))
    return Scored(means, variances, sizes, 1.0 * single, influence, strata)


def balanced_score(truth: np.ndarray, said: Predictions, rows: Rows, classes: int, detail: bool) -> Scored:
    """The mean recall over the classes that each client has. One class leaves nothing to balance."""
    right, clients, width = said.are_right(truth), len(rows.counts), classes + 1
    cell = rows.owners * width + (truth + 1)
    if clients * width <= 4 * len(cell):
        cells = np.arange(clients * width)
    else:  # a table of every client and class would outgrow the rows
        cells, cell = np.unique(cell, return_inverse=True)
    sizes = np.bincount(cell, minlength=len(cells)).astype(np.float64)
    scored = mean_recall(cells, sizes, np.bincount(cell, right, len(cells)), clients, width, detail)
    if scored.strata:  # not centred: rare classes flip whole by chance
        scored.influence = right / (sizes[cell] * rows.repeat(scored.strata.held))
    return scored


def mean_recall(
    cells: np.ndarray, sizes: Vector, hits: np.ndarray, clients: int, width: int, detail: bool
) -> Scored:
    """From the rows and the right rows in cells of a table of clients by `width` classes."""
    recalls = ratio(hits, sizes)

    def by_client(values: np.ndarray) -> Vector:
        return np.bincount(cells // width, values, clients).astype(np.float64)

    held = by_client(sizes > 0)
    scores = ratio(by_client(recalls), held * (held > 1), np.nan)
    if not detail:
        return Scored(scores)
    return Scored(
        scores,
        variances=ratio(by_client(ratio(recalls * (1 - recalls), sizes - 1)), held**2),
        sizes=ratio(held**2, by_client(ratio(1.0, sizes))),
        blind=ratio(by_client(sizes == 1), held**2),
        strata=Strata.of(
            clients, cells // width, cells % width, np.column_stack([sizes] + [hits] * (POWERS - 1))
        ),
    )


def ranked_classes(classes: int) -> range:
    """The classes that AUC sets against the rest. Of two, the second says it all."""
    return range(1 if classes == 2 else 0, classes)


def auc_score(truth: np.ndarray, said: Predictions, rows: Rows, classes: int, detail: bool) -> Scored:
    """The mean AUC of one class against the rest, over the classes that each client has."""
    assert said.probabilities is not None
    held, total, inverse_size, blind, excess = np.zeros((5, len(rows.counts)))
    influence = np.zeros(len(truth) if detail else 0)
    cells = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, POWERS)), np.zeros(0))]
    for place, label in enumerate(ranked_classes(classes)):
        positive = truth == label
        positives = rows.sums(positive)
        negatives = rows.counts - positives
        pairs = positives * negatives
        if not pairs.any():
            continue
        wins, ties = _wins(said.probabilities[:, label], positive, rows)
        auc = ratio(rows.sums(wins * positive), pairs)
        held += pairs > 0
        total += auc
        if not detail:
            continue
        # DeLong: each row's share of pairs in the right order acts like one observation of the AUC.
        own = np.where(positive, rows.repeat(positives), rows.repeat(negatives))
        others = rows.repeat(rows.counts) - own
        placements, sides = ratio(wins, others), np.flatnonzero(np.repeat(pairs, 2))
        sums = power_sums(placements, 2 * rows.owners + ~positive, 2 * len(pairs))
        tied = rows.sums(ties * positive)
        cells.append((sides // 2, 2 * place + sides % 2, sums[sides], ratio(tied, pairs)[sides // 2]))
        deviation = placements - rows.repeat(auc)
        influence += deviation * _scale(own)
        # Both sides' deviations hold the noise of single pairs, which should count only once.
        spread = pairs * auc * (1 - auc) - tied / 4 - rows.sums(deviation**2 * others)
        excess += ratio(np.maximum(spread, 0), pairs * (positives - 1) * (negatives - 1))
        # Hanley and McNeil's variance, in Newcombe's symmetric form, as a number of coin tosses.
        inverse_size += ratio(1 + (rows.counts / 2 - 1) * pair_correlations(auc), pairs)
        blind += np.where(pairs == 1, 1, (np.minimum(positives, negatives) == 1) / 3)
    scores = ratio(total, held, np.nan)
    if not detail:
        return Scored(scores)
    # A client's classes are not independent: its last AUC nearly follows from the others.
    weight = ratio(1.0, held * np.maximum(held - 1, 1))
    influence *= rows.repeat(ratio(1.0, held))
    variances = np.maximum(rows.sums(influence**2) - excess * weight, 0)
    strata = Strata.of(len(held), *map(np.concatenate, zip(*cells, strict=True)))
    return Scored(scores, variances, ratio(1.0, inverse_size * weight), blind * weight, influence, strata)


def pair_correlations(auc: Vector) -> Vector:
    """Hanley and McNeil's correlation of two pairs that share a row, summed over both kinds of row."""
    return (1 - auc) / (2 - auc) + auc / (1 + auc)


def _wins(values: np.ndarray, positive: np.ndarray, rows: Rows) -> tuple[Vector, Vector]:
    """For each row: its client's pairs that it is ranked rightly in, a tie as a half; and its ties."""
    ranks = np.unique(values, return_inverse=True)[1]
    keys = rows.owners * len(values) + ranks
    order = np.argsort(keys)
    keys, positive = keys[order], positive[order]
    runs = Rows(np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]])))
    start, stop = runs.repeat(runs.bounds[:-1]), runs.repeat(runs.bounds[1:])
    first, last = rows.repeat(rows.bounds[:-1]), rows.repeat(rows.bounds[1:])
    seen = np.concatenate([[0], np.cumsum(positive)])
    tied_positives = seen[stop] - seen[start]
    tied = np.where(positive, stop - start - tied_positives, tied_positives)
    clear = np.where(positive, start - first - (seen[start] - seen[first]), seen[last] - seen[stop])
    wins, ties = np.empty((2, len(values)))
    wins[order], ties[order] = clear + tied / 2, tied
    return wins, ties


def _scale(sizes: Vector) -> Vector:
    """What makes squared deviations from a mean add up to the unbiased variance of that mean."""
    return np.sqrt(ratio(1.0, sizes * (sizes - 1)))
