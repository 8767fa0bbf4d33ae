"""What a federation's clients leave for a search to choose, and which of them try candidates out."""

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.exchange import Indexes
from evenfed.options import TrainOptions

PANEL = 20_000  # clients enough to choose personal models by


def training_clients(engine: Engine) -> int:
    """How many have training rows."""
    return int(np.count_nonzero(engine.roster.rows("train")))


def panel_of(engine: Engine, size: int) -> Indexes | None:
    """The clients that try out personal models, if not all. A few clients may hold all of a subgroup."""
    if (everyone := len(engine.roster.names)) <= size or engine.groups is not None:
        return None
    return np.sort(np.random.default_rng(engine.seed).choice(everyone, size, replace=False))


def weightings(engine: Engine, options: TrainOptions) -> tuple[str, ...]:
    """Those to try. Clients of one size are alike under both."""
    rows = engine.roster.rows("train")
    unequal = engine.groups is not None or len(np.unique(rows[rows > 0])) > 1
    return ("size", "uniform") if options.weighting is None and unequal else (options.weighting or "size",)


def is_single(engine: Engine) -> bool:
    """Whether q has nothing to weigh but one client."""
    return engine.groups is None and training_clients(engine) == 1
