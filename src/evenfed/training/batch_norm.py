"""Whether BatchNorm's statistics, averaged over clients, fail clients whose inputs differ."""

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate
from evenfed.exchange.evaluation import EvaluateRenormalised

_REMEDY = "train with --local-layers batchnorm, so that each keeps its own."
_CLEARLY_LOWER = 0.8
_LEAST_GAP = 0.05  # of the untrained model's loss, since the ratio of two tiny losses means nothing


def check_batch_norm(engine: Engine, fitted: Fitted) -> None:
    """Warn if they do. That is then why training stalled, so warnings that blame the step for it go."""
    first = next((row["train_loss"] for row in engine.log.history if row["train_loss"] is not None), None)
    if not engine.model.shares_batch_norm or first is None or len(engine.roster.names) < 2:
        return
    if fitted.failure:
        fitted.failure += f" If clients' inputs differ in scale, the cause may be BatchNorm: {_REMEDY}"
        return
    requests = [kind(fitted.model, "train") for kind in (Evaluate, EvaluateRenormalised)]
    losses = np.array([tally.losses for tally in engine.ask(requests, counted=False)])
    known = np.isfinite(losses).all(axis=0)
    shared, own = losses[:, known].sum(axis=1) / max(known.sum(), 1)
    if own < _CLEARLY_LOWER * shared and shared - own > _LEAST_GAP * abs(first):
        fitted.warnings = [one for one in fitted.warnings if "--lr" not in one or "diverged" in one]
        fitted.warnings.append(
            f"BatchNorm's averaged statistics do not suit the clients: their training loss is {shared:.3g} "
            f"with those, and {own:.3g} with their own. Where clients' inputs differ, {_REMEDY}"
        )
