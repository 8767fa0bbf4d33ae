"""The server's part in what clients keep between rounds. They keep it for one learner at a time."""

from dataclasses import replace

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.exchange import Personalize, Work
from evenfed.exchange.training import Reset
from evenfed.learners.by_rule import RuleLearner


def reset_clients(engine: Engine, work: Work) -> None:
    """Before a learner with this work begins, so that it inherits nothing from a pilot or an earlier run."""
    if work.corrected or work.local_layers:
        engine.ask([Reset()], counted=False)


def finish_local_layers(engine: Engine, learner: RuleLearner) -> None:
    """A client that was never sampled fits its local layers now, for the epochs of one round."""
    work = replace(learner.work, corrected=False)
    if learner.work.corrected:  # or the run would store the control variates
        engine.ask([Reset(models=False)], counted=False)
    if len(missed := np.setdiff1d(np.flatnonzero(engine.roster.rows(work.part)), learner.sampled())):
        fit = Personalize(learner.model, (work.epochs,), work, work.part, work.part, keep=True, panel=missed)
        engine.ask([fit], counted=False)
