"""Boosters that validation rows stop, and those that follow them on all rows."""

from typing import Any

import numpy as np

from evenfed.exchange.by_group import tally_of
from evenfed.learners.boosting import Booster
from evenfed.metrics.tallies import Tally
from evenfed.search.choice import Candidate

PATIENCE = 15  # trees
_LEAST_GAIN = 3e-4  # of the loss, in so many trees
_MORE_TREES = 1.2
_LOOKS_APART = 5  # trees
_MOST_TRAILING = 4  # looks in a row


class Stopped(Booster):
    """It trains until its validation loss has stopped falling, unless its number of trees is `fixed`.

    One that challenges a `rival` for the worst served also ends once it has long been of no use: clients
    were alike under the rival, or its criterion was no lower at the same number of trees.
    """

    saved = (*Booster.saved, "curve", "looks", "trailing")

    def __init__(self, *arguments: Any, fixed: bool, rival: "Stopped | None" = None) -> None:
        super().__init__(*arguments)
        self._fixed, self._rival, self.trailing = fixed, rival, 0
        self.curve: list[float] = []  # its objective on validation rows, after 0, 1, 2… trees
        # By the number of trees: the criterion, and whether clients are uneven.
        self.looks: dict[int, tuple[float, bool]] = {}
        self.only_for: list[Stopped] = []  # challengers, if it is of no use once they have lost

    @property
    def has_lost(self) -> bool:
        return self.trailing == _MOST_TRAILING

    @property
    def trees(self) -> int:
        """How many of its trees to keep."""
        return len(self.forest) if self._fixed else 1 + int(np.argmin(self.curve[1:] or [0]))

    @property
    def refit_trees(self) -> int:
        """More rows bear more trees."""
        if self._fixed:
            return 0 if self.has_lost else self.growth.trees
        return min(round(_MORE_TREES * self.trees), self.growth.trees)

    def on_validation(self) -> None:
        (losses, squares), trees = self.validation.T, len(self.forest)
        by_client = Tally("loss", self.held_out, losses, losses, loss_squares=squares)
        groups = tally_of(self.by_group.validation) if self.by_group else None
        seen = Candidate(self.objective, losses, by_client, groups=groups)
        self.curve[trees:] = [seen.objective_value()]
        if trees and trees % _LOOKS_APART == 0:
            self.looks[trees] = seen.criterion(), bool(seen.uneven)
            if self._rival and trees in self._rival.looks:
                theirs, uneven = self._rival.looks[trees]
                self.trailing = 0 if uneven and seen.criterion() < theirs else self.trailing + 1

    def has_enough(self) -> bool:
        scored = len(self.curve) - 1
        if self.has_lost or (self.only_for and all(one.has_lost for one in self.only_for)):
            return True
        if self._fixed:
            return not self.growing
        # On very many rows the loss keeps falling long after that has stopped mattering.
        is_flat = scored > PATIENCE and min(self.curve[-PATIENCE:]) >= (1 - _LEAST_GAIN) * min(
            self.curve[1:-PATIENCE]
        )
        return scored == self.growth.trees or is_flat


class Follower(Booster):
    """The refit of a `leader`, in the same rounds. It ends once it has the trees that the leader keeps."""

    def __init__(self, *arguments: Any, leader: Stopped) -> None:
        super().__init__(*arguments)
        self._leader = leader

    def has_enough(self) -> bool:
        return not self.growing or (self._leader.done and len(self.forest) >= self._leader.refit_trees)
