"""What clients would score if each trained on its own rows."""

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.exchange import Personalize, Work
from evenfed.families.family import family_of
from evenfed.metrics.tallies import Tally
from evenfed.search.linear import ALONE_PENALTIES

_EPOCHS = (2, 5, 10, 20, 40, 80)
_UNTUNED_PENALTY, _UNTUNED_EPOCHS = 1.0, 40


def train_alone(engine: Engine, work: Work, tuned: bool = True) -> Tally:
    """The test rows' tally. If `tuned`, any validation rows choose the penalty, or a network's epochs."""
    untrained, solves = engine.initial(), family_of(engine.model.spec).solves_personal
    strength, steps = (_UNTUNED_PENALTY, None) if solves else (_UNTUNED_EPOCHS, work)
    engine.progress.begin("Training each client alone")
    if tuned and engine.roster.rows("validation").any():
        strengths = ALONE_PENALTIES if solves else _EPOCHS
        (tallies,) = engine.ask([Personalize(untrained, strengths, steps, whole=True)])
        strength = strengths[int(np.argmin([np.nanmean(tally.losses) for tally in tallies]))]
    request = Personalize(untrained, (strength,), steps, work.part, "test", whole=True, detail=True)
    return engine.ask([request])[0][0]
