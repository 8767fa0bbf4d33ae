"""auto's warm start for networks: the model at q = 0 that every later stage sets out from.

A network that overfits is short of rows and not of rounds. Only then is more work worth its cost: a second
start under a penalty, and at the end a third on the validation rows too.
"""

from dataclasses import replace

from evenfed.engine.loop import Engine
from evenfed.errors import counted
from evenfed.exchange import ALL_ROWS, Evaluate, Vector, Work
from evenfed.learners.by_rule import RuleLearner, Schedule
from evenfed.learners.early_stopping import OVERFIT, EarlyStopper, mean_loss, stopping_criterion
from evenfed.learners.lbfgs import Objective
from evenfed.learners.muon import Muon
from evenfed.learners.optimisers import AdaptiveAdam, Optimiser
from evenfed.metrics.tallies import Tally
from evenfed.options import TrainOptions
from evenfed.rules.fedavg import FedAvg
from evenfed.search.choice import EVEN, Candidate, cannot_choose, gain
from evenfed.search.network_budget import Budget
from evenfed.search.step_probe import probe_step
from evenfed.search.steps_or_gradients import by_gradients, race

PENALTY = 6  # times 1 / rows
_RETRIES = 2


class WarmStart:
    """Trains as soon as it is made."""

    model: Vector
    work: Work
    schedule: Schedule
    optimiser: Optimiser | None
    gain: float  # the server's, when `model` was reached
    rounds: int  # that led to `model`
    rounds_run: int  # before early stopping went back to it
    failure: str | None
    penalised = False  # a penalty was tried and kept, so that further rounds do no harm

    def __init__(self, engine: Engine, options: TrainOptions, budget: Budget) -> None:
        self._engine, self._budget = engine, budget
        every = budget.eval_every if engine.roster.rows("validation").any() else 0
        self._schedule = Schedule(budget.rounds - budget.settling, budget.per_round, eval_every=every)
        self.reasons: list[str] = []
        self._validation: Tally | None = None  # of `model`, if it overfits
        self._adopt(self._first_run(options))
        if not self.failure and not cannot_choose(engine.roster):
            # Muon has a decay of its own. AdamW would read the penalty as one, too small to be worth a run.
            is_open = options.l2 is None and options.optimizer == "sgd" and not self.by_gradients
            self._look_for_overfitting(try_penalty=is_open and not engine.model.has_gradient_hooks)
        if not self.failure:
            self._explain_stop()

    @property
    def by_gradients(self) -> bool:
        """Whether clients send one gradient each, in place of local steps."""
        return isinstance(self.optimiser, Muon)

    def settling_optimiser(self) -> Optimiser:
        """The server's step for the last rounds. It fades out, unless their models are to be averaged."""
        if isinstance(self.optimiser, Muon):
            return replace(self.optimiser, fades=True)
        return AdaptiveAdam(settles_from=self.gain, fades=not self.penalised)

    def take_in_validation_rows(self) -> None:
        """If the model overfits, train it afresh in the same way on all rows.

        The few settling rounds would not do: a network that already fits its rows learns little from more.
        """
        if self._validation is None:
            return
        engine, label = self._engine, "Refitting"
        rounds = self.rounds_run if self.penalised or self.by_gradients else self.rounds
        work, schedule = (
            replace(self.work, part=ALL_ROWS),
            replace(self.schedule, rounds=rounds, eval_every=0),
        )
        afresh = RuleLearner(engine, FedAvg(), work, schedule, optimiser=self.optimiser, stage=label)
        engine.run([afresh], label, rounds)
        # Nothing watched this run. It has seen the validation rows, so only a bad one does worse on them.
        (seen,) = engine.ask([Evaluate(afresh.model)])
        if not afresh.failure and mean_loss(seen) < mean_loss(self._validation):
            self.model, self.gain = afresh.model, afresh.optimiser_state.get("gain", self.gain)

    def _first_run(self, options: TrainOptions) -> EarlyStopper:
        """A probed step that runs away is lowered."""
        work = replace(self._budget.work, lr=options.lr or probe_step(self._engine, self._budget.work))
        run = self._race(work, options)
        for _ in range(0 if options.lr else _RETRIES):
            if run.failure:
                self.reasons.append(f"The step {work.lr:g} ran away, so auto restarted at a tenth.")
                work = replace(work, lr=float(f"{work.lr / 10:g}"))
                run = self._race(work, options)
        return run

    def _race(self, work: Work, options: TrainOptions) -> EarlyStopper:
        """Local steps and single gradients set out together, and the better goes on."""
        run = self._by_local_steps(work, "training")
        if rival := by_gradients(self._engine, options, self._budget, work, self._schedule):
            run, reason = race(self._engine, self._budget, run, rival)
            self.reasons += [reason] if reason else []
            run.go_on()
        return self._train(run, "Training")

    def _by_local_steps(self, work: Work, stage: str) -> EarlyStopper:
        return EarlyStopper(
            self._engine, FedAvg(), work, self._schedule, optimiser=AdaptiveAdam(), stage=stage
        )

    def _train(self, run: EarlyStopper, label: str) -> EarlyStopper:
        if left := run.schedule.rounds - run.round:
            self._engine.run([run], label, left)
        return run

    def _adopt(self, run: EarlyStopper) -> None:
        self.model = run.conclude()
        self.work, self.gain, self.failure = run.work, run.best_gain, run.failure
        self.schedule, self.optimiser = run.schedule, run.optimiser
        self.rounds, self.rounds_run = run.best_round, run.round

    def _look_for_overfitting(self, try_penalty: bool) -> None:
        if not self.rounds:
            return
        unseen, seen = self._engine.ask([Evaluate(self.model), Evaluate(self.model, "train")])
        both = (unseen.counts > 0) & (seen.counts > 0)
        if not both.any() or not unseen.losses[both].mean() > OVERFIT * seen.losses[both].mean():
            return
        self._validation = unseen
        if try_penalty:
            self._try_penalty(unseen)

    def _try_penalty(self, without: Tally) -> None:
        engine, label = self._engine, "Trying a penalty"
        l2 = float(f"{PENALTY / engine.roster.rows('train').sum():.2g}")
        run = self._train(self._by_local_steps(replace(self.work, l2=l2), label), label)
        (tally,) = engine.ask([Evaluate(run.conclude(), against=self.model)])
        # Most of its gain comes later, from the rounds that it makes safe. So it need only be no worse now.
        ours, theirs = (Candidate(Objective(), self.model, one) for one in (tally, without))
        is_level = sum(gain(ours, theirs, EVEN)) > 0  # within a standard error
        helps = not run.failure and (is_level or stopping_criterion(tally) < stopping_criterion(without))
        if helps:
            self._adopt(run)
            self._validation, self.penalised = tally, True
        outcome = "no worse, and was kept" if helps else "worse"
        self.reasons.append(f"The model overfitted. On validation rows a penalty of {l2:g} did {outcome}.")

    def _explain_stop(self) -> None:
        best, last, limit = self.rounds, self.rounds_run, self._budget.rounds
        if last < self._schedule.rounds:
            self.reasons.append(f"Stopped early: round {best:,} of {last:,} was the best on validation rows.")
        elif self._schedule.eval_every and best >= 0.9 * last:
            self.reasons.append(
                f"The model was still improving at the limit of {counted(limit, 'round')}: try more --rounds."
            )
