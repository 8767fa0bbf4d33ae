"""How large trees are: what `--set` fixes, and what otherwise follows from the table's size."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.errors import InputError, did_you_mean
from evenfed.exchange.forest import COLUMN_SHARE, MOST_BINS, MOST_DEPTH, lanes_for
from evenfed.options import TrainOptions
from evenfed.options.fields import Options, option

MOST_ROUNDS = 135  # of boosting under --model trees, which leaves a run's other exchanges room within 150
_MOST_ROUNDS_OF_AUTO = 250
DEPTHS = range(8, 2, -1)
_FEWEST_BINS = 64
_USUAL_BYTES, _MOST_BYTES = 40e6, 1e9  # of one booster's histograms in a round


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Options):
    trees: int | None = option(None, "How many trees.", minimum=1, maximum=10_000)
    depth: int | None = option(None, "Their most levels.", minimum=1, maximum=MOST_DEPTH)
    bins: int | None = option(
        None, "The most bins of a column's filled cells.", minimum=2, maximum=MOST_BINS - 1
    )

    def label(self, name: str) -> str:
        return f"--set {name}"


TREE_SETTINGS = tuple(entry.name for entry in fields(TreeSettings))


def tree_settings(options: TrainOptions) -> TreeSettings:
    for name in options.set or ():
        if name not in TREE_SETTINGS:
            raise InputError(
                f'auto has no setting "{name}".{did_you_mean(str(name), TREE_SETTINGS)} Its trees take '
                f"{', '.join(TREE_SETTINGS)}; for another, name a method with --algorithm."
            )
    return TreeSettings(**options.set or {})


class Sizes:
    """Trees are as deep as 8 levels, unless their histograms would outweigh the rows."""

    def __init__(self, engine: Engine, options: TrainOptions) -> None:
        self.given = given = tree_settings(options)
        model: Any = engine.model
        self._rows, self._lanes = int(engine.roster.rows("train").sum()), lanes_for(model.tree_width)
        # A row costs a column about as much as a number in its histogram does.
        self.bins = given.bins or int(np.clip(self._rows // (16 * self._lanes), _FEWEST_BINS, MOST_BINS - 1))
        self._cells = len(model.centres) * (self.bins + 1) + np.minimum(model.levels + 1, self.bins + 1).sum()
        usual = max(_USUAL_BYTES, 8 * self._rows * len(model.columns))
        self.depth = given.depth or next((one for one in DEPTHS if self._bytes(one) <= usual), DEPTHS[-1])
        self.is_heavy = not given.given() and self._bytes(self.depth) > 2 * usual
        rounds = MOST_ROUNDS if model.spec["name"] == "trees" else _MOST_ROUNDS_OF_AUTO
        self.is_capped = not given.trees and (options.rounds or rounds) < rounds
        if options.rounds and self.is_capped:  # the first tree takes a round for each level
            rounds, self.depth = options.rounds, given.depth or min(self.depth, max(options.rounds // 4, 2))
        self.trees = given.trees or max(rounds - self.depth, 1)

    def check(self) -> None:
        if (needed := self._bytes(self.depth)) > _MOST_BYTES:
            raise InputError(
                f"Trees of depth {self.depth} with {self.bins} bins would need {needed / 1e9:.1f} GB of "
                f"histograms a round, and the limit is {_MOST_BYTES / 1e9:g} GB. Lower --set depth or "
                "--set bins, drop columns, or use a linear model."
            )

    def _bytes(self, depth: int) -> float:
        leaves = np.minimum(2 ** np.arange(depth), max(self._rows / 20, 1)).sum()
        return float(leaves * COLUMN_SHARE * self._cells * self._lanes * 8)
