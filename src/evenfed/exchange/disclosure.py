"""Which sites' own vectors follow from secure sums that the server was rightly given."""

from collections.abc import Sequence

import numpy as np

from evenfed.errors import some_names
from evenfed.exchange.roster import Vector

_LOPSIDED = 0.9  # of a sum's weight, at one site
_REMEMBERED = 64  # questions
_EXACT = 1e-9


class Disclosure:
    """Sums of the same vectors under other weights, or without a site, are equations that can be solved."""

    def __init__(self) -> None:
        self._asked: dict[str, list[dict[str, float]]] = {}
        self._lopsided: set[str] = set()
        self._solved: set[str] = set()

    def note(self, question: str, sites: Sequence[str], log_weights: Vector) -> None:
        """A weighted mean that is opened. Under one `question`, each site has the same vector."""
        weights = np.exp(log_weights - log_weights.max())
        if weights.max() > _LOPSIDED * weights.sum():
            self._lopsided.add(sites[weights.argmax()])
        sums = [*self._asked.pop(question, ()), dict(zip(sites, weights, strict=True))]
        self._asked = dict(list(self._asked.items())[-_REMEMBERED:]) | {question: sums[-_REMEMBERED:]}
        if len(sums) > 1:
            names = sorted({name for one in sums for name in one})
            matrix = np.array([[one.get(name, 0.0) for name in names] for one in sums])
            _, sizes, axes = np.linalg.svd(matrix, full_matrices=False)
            within = np.square(axes[sizes > _EXACT * sizes[0]]).sum(axis=0)  # of each site's unit vector
            self._solved |= {names[site] for site in np.flatnonzero(within > 1 - _EXACT)}

    def warnings(self) -> list[str]:
        said = {
            f"one site had over {_LOPSIDED:.0%} of the weight, so the server saw nearly its own vector": (
                self._lopsided
            ),
            "the same vectors were added under several weightings, as in choosing q, or with and without a "
            "site, so the server could solve for a site's own": self._solved - self._lopsided,
        }
        return [
            f"In some secure sums, {what}: {some_names(sorted(sites), 20)}."
            for what, sites in said.items()
            if sites
        ]
