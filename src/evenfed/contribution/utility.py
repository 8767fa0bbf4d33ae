"""The value of a model: how far it improves on the untrained one, in clients' mean validation score."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import Evaluate, Part, ScoreModels, Vector
from evenfed.metrics.noise import Z
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS

ROUNDING = 1e-7  # models are scored in float32, so a smaller value is none
_ENTRIES_AT_ONCE = 2**22  # of the models in one exchange, or of their scores


@dataclass(eq=False)
class Valuation:
    """What a method found: a contribution for each client with training rows."""

    values: Vector
    total: float
    model: Vector  # the one that all clients trained
    settings: dict[str, Any]
    margins: Vector | None = None  # half of each 95% interval, for a method that samples
    warnings: list[str] = field(default_factory=list)
    better_without: np.ndarray | None = None  # beyond the luck of validation rows, where that was tested


class Utility:
    """Has clients score models on their own validation rows. Each client that has a score counts once.

    The loss is the usual metric: accuracy moves in coarse steps, and AUC swings while weights are near 0.
    """

    def __init__(self, engine: Engine, metric: str) -> None:
        self._engine, self.metric = engine, metric
        self.at_once = max(1, _ENTRIES_AT_ONCE // max(engine.model.size, len(engine.roster.names)))
        (scores,) = self._scores(engine.initial()[None])
        self._scored = np.isfinite(scores)
        if not self._scored.any():
            raise InputError(
                f"No client has a validation {METRICS[metric].label}, so models cannot be valued. "
                "Give clients more validation rows with --split, or choose another --metric."
            )
        self.untrained = float(scores[self._scored].mean())

    def __call__(self, models: Vector) -> Vector:
        """The value of each row of `models`."""
        values = self.tolerant(models)
        if not np.isfinite(values).all():
            raise diverged()
        return values

    def tolerant(self, models: Vector) -> Vector:
        """The same, with −∞ for a model that has run away."""
        means = self._scores(models)[:, self._scored].mean(axis=1)
        return np.where(np.isfinite(means), METRICS[self.metric].sign * (means - self.untrained), -np.inf)

    def lead(self, model: Vector, other: Vector) -> float:
        """By how many standard errors clients' mean validation loss is lower under `model` than `other`."""
        requests = [Evaluate(other), Evaluate(model, against=other)]
        before, after = self._engine.ask(requests, counted=False)
        fall, noise = _fall(before, after, self._scored)
        return fall / (noise + ROUNDING)

    def _scores(self, models: Vector) -> Vector:
        return self._engine.ask([ScoreModels(models, self.metric == "loss")])[0]


def beats_untrained(engine: Engine, model: Vector, personal: bool = False) -> bool | None:
    """Whether the model, or clients' own, lowers the validation loss by more than the luck of rows."""
    scored, untrained = engine.roster.rows("validation") > 0, engine.initial()
    if not scored.any():
        return None
    before, after = engine.ask([Evaluate(untrained), Evaluate(model, personal=personal, against=untrained)])
    fall, noise = _fall(before, after, scored)
    return fall > Z * noise + ROUNDING


def _fall(before: Tally, after: Tally, scored: np.ndarray) -> tuple[float, float]:
    """In the sum of clients' losses, with its standard error. `after` was paired with `before`."""
    assert after.loss_shifts is not None
    noise = np.sqrt(np.sum(after.loss_shifts[scored] / after.counts[scored]))
    return float(np.sum((before.losses - after.losses)[scored])), float(noise)


def scoring_cost(engine: Engine, part: Part) -> int:
    """Roughly the multiplications of one pass over `part`. Defaults follow it, and never a clock."""
    return int(engine.roster.rows(part).sum()) * (engine.model.size + 200)


def diverged() -> TrainingError:
    return TrainingError(
        "Training diverged, so clients cannot be valued. Lower --lr, or leave it out to have it estimated."
    )
