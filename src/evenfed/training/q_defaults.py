"""The step and the rounds of q-FedAvg and its kin, whose server takes only a share of the clients' step."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.engine.sampling import client_weights
from evenfed.exchange import Evaluate, Vector
from evenfed.families.family import family_of, local_steps
from evenfed.learners.by_rule import RuleLearner
from evenfed.metrics.tallies import Tally
from evenfed.rules.qfedavg import QFedAvg
from evenfed.training.stalls import is_still_learning

_PILOT_ROUNDS = 50
_NEARLY_BEST = 0.9  # of the objective's largest fall; a short pilot flatters a long step
_OVERSHOOT = -0.2  # the correlation of successive steps
_JUMP = 0.02  # a rise of the loss in one round, over its range
_WORTH_MORE_ROUNDS = 0.025


def damping_q(learner: RuleLearner) -> float:
    """The q that shrinks the learner's step; 0 for another kind of rule."""
    return learner.rule.q if isinstance(learner.rule, QFedAvg) else 0.0


def choose_step(engine: Engine, planned: RuleLearner) -> list[str]:
    """Lengthen the planned step if pilots on the training rows find it short. Returns the reason.

    A run of under the default rounds would not repay the pilots.
    """
    work, schedule = planned.work, replace(planned.schedule, rounds=_PILOT_ROUNDS, eval_every=0)
    steps = family_of(engine.model.spec).longer_steps(engine, work)
    if not steps or work.adapt or planned.schedule.rounds < local_steps(engine.model).rounds:
        return []
    works = [replace(work, lr=step) for step in (work.lr, *steps)]
    pilots = [_Pilot(engine, planned.rule, one, schedule, stage=None) for one in works]
    engine.run(pilots, "Choosing the step", _PILOT_ROUNDS)
    tallies = engine.ask([Evaluate(one.model, work.part) for one in (planned, *pilots)])
    first, *lasts = (_objective(tally, damping_q(planned), schedule.weighting) for tally in tallies)
    steady = np.logical_and.accumulate([pilot.is_steady for pilot in pilots])
    falls = np.nan_to_num(first - np.array(lasts)).clip(0) * steady
    planned.work = works[np.argmax(falls >= _NEARLY_BEST * falls.max())]
    return [
        f"Took the step {planned.work.lr:.3g}, after pilots of {_PILOT_ROUNDS} rounds at {len(works)} steps "
        f"from {work.lr:.3g} to {steps[-1]:.3g}: the shortest that was steady and nearly the best."
    ]


def train_on(engine: Engine, learner: RuleLearner, eval_every: int | None) -> tuple[RuleLearner, list[str]]:
    """Double a finished learner's rounds while it is still learning. Returns the last one, and the reason."""
    usual, most = learner.schedule.rounds, local_steps(engine.model).most_rounds
    while not learner.failure and (rounds := 2 * learner.schedule.rounds) <= most:
        if not is_still_learning(engine, learner, _WORTH_MORE_ROUNDS):
            break
        every = learner.schedule.eval_every * (2 if eval_every is None else 1)
        schedule, state = replace(learner.schedule, rounds=rounds, eval_every=every), learner.state()
        learner = RuleLearner(engine, learner.rule, learner.work, schedule)
        vars(learner).update(state, done=False)
        engine.run([learner], "Training on", rounds // 2)
    reason = f"Trained for {learner.round:,} rounds, since the loss was still falling after {usual:,}."
    return learner, [reason] * (learner.round > usual)


class _Pilot(RuleLearner):
    """Notes whether its steps undo one another or its loss jumps. Either leaves a run's end to chance."""

    saved = (*RuleLearner.saved, "last_step", "overlaps", "squares", "losses")
    last_step: Any = 0.0
    overlaps = squares = 0.0
    losses: tuple[float, ...] = ()  # of rounds with every client; a sample's jump whatever the step

    @property
    def is_steady(self) -> bool:
        rises = np.diff(self.losses[len(self.losses) // 2 :])
        jumps = len(rises) and rises.max() > _JUMP * np.ptp(self.losses)
        return not (self.failure or jumps) and self.overlaps >= _OVERSHOOT * self.squares

    def _keep_if_good(self, losses: Vector) -> None:
        if len(losses) == np.count_nonzero(self._rows):
            self.losses += (float(losses.mean()),)

    def _apply(self, parameters: Vector, step: Vector) -> Vector:
        if 2 * self.round >= self.schedule.rounds:
            self.overlaps += float(np.sum(step * self.last_step))
            self.squares += float(step @ step)
        self.last_step = step
        return super()._apply(parameters, step)


def _objective(tally: Tally, q: float, weighting: str) -> float:
    """(Σ p_k F_k^(q+1))^(1/(q+1)), which is in the units of a loss."""
    losses, counts = tally.losses[tally.counts > 0], tally.counts[tally.counts > 0]
    with np.errstate(all="ignore"):
        top = losses.max(initial=0)
        return float(top * (client_weights(counts, weighting) @ (losses / top) ** (q + 1)) ** (1 / (q + 1)))
