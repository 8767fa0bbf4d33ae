"""auto for networks: a warm start that stops early, then q and personal models from there, then a refit.

The delivered model takes the warm start's rounds and then a few in which it settles. Those last rounds are
run for each candidate on the training rows, and for the winner again with validation rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Evaluate, Part, Personalize
from evenfed.learners.by_rule import RuleLearner
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.tallies import Tally
from evenfed.options import TrainOptions
from evenfed.rules.tilted import AveragedTilted, Tilted
from evenfed.search.alone import by_epochs
from evenfed.search.choice import Candidate, affordable, cannot_choose, choose, choose_personal
from evenfed.search.clients import is_single, weightings
from evenfed.search.network_budget import plan_budget, run_sharing
from evenfed.search.reasons import ONE_CLIENT, explain_personal, explain_shared, too_costly
from evenfed.search.warm_start import WarmStart

RIVALS = ((1.0, "size"), (5.0, "size"), (0.0, "uniform"), (1.0, "uniform"))
EPOCHS = (1, 2, 5, 10, 20, 50)  # of fine-tuning, and of training alone
_FEWEST_PERSONAL_EPOCHS, _USUAL_EPOCHS_ALONE = 5, 20


class NetworkSearch:
    """Chooses whatever the options leave open, and trains until validation rows show no more gain."""

    def __init__(self, engine: Engine, options: TrainOptions) -> None:
        self.engine, self.options = engine, options
        self.budget = budget = plan_budget(engine, options)
        self.warm = warm = WarmStart(engine, options, budget)
        # A client by itself takes local steps, whatever it sends for the shared model.
        self.work = replace(warm.work, batch_size=budget.work.batch_size, sample=0)
        self.plain = Objective(l2=self.work.l2)
        self.given = Objective(options.q or 0.0, options.weighting or "size", self.work.l2)
        self.settling = budget.settling_for(warm.rounds // 2)
        self.fitted = Fitted(warm.model, **vars(self.given), lr=self.work.lr, reasons=warm.reasons)
        self.fitted.settings = {"batch_size": self.work.batch_size, "clients_per_round": budget.per_round}
        if warm.by_gradients:
            self.fitted.settings["gradient_rows"] = warm.work.sample
        self.tried: list[Candidate] = []

    def run(self) -> Fitted:
        fitted = self.fitted
        if self.warm.failure:
            fitted.failure = f"{self.warm.failure} Lower --lr (it was {self.work.lr:.3g})."
            return fitted
        if obstacle := ONE_CLIENT if is_single(self.engine) else cannot_choose(self.engine.roster):
            fitted.reasons.append(obstacle)
            self._refit(self.given)
            return fitted
        shared, baseline = self._choose_shared()
        chosen = shared if self.options.personalize is False else self._choose_personal(shared, baseline)
        name = self.engine.model.spec["name"]
        fitted.candidates = [one.entry(name, one is shared or one is chosen) for one in self.tried]
        self._refit(shared.objective)
        fitted.alone = self._train_alone()
        if chosen.strength is not None:
            self.engine.progress.begin("Fitting at each client")
            self.engine.ask([Personalize(fitted.model, (chosen.strength,), self.work, ALL_ROWS, keep=True)])
            fitted.personalized, fitted.settings["personal_epochs"] = True, chosen.strength
        return fitted

    def _settle(self, objectives: Sequence[Objective], label: str, part: Part) -> list[RuleLearner]:
        """From the warm start, each objective's last rounds. All of them see the same clients and batches.

        The server's step fades out. A penalised model keeps its step and is averaged over the rounds, which
        generalises better. Its refit is given all the rounds that are kept for settling, as is one by
        gradients, whose weights decay.
        """
        warm, averaged, rounds = self.warm, self.warm.penalised, self.settling
        if part == ALL_ROWS and (averaged or warm.by_gradients):
            rounds = self.budget.settling
        elif warm.by_gradients:  # enough to rank them
            rounds = min(rounds, self.budget.settling // 2)
        schedule = replace(warm.schedule, rounds=rounds, eval_every=0, first_round=warm.rounds_run)
        learners = [
            RuleLearner(
                self.engine,
                (AveragedTilted if averaged else Tilted)(q=objective.q),
                replace(warm.work, part=part),
                replace(schedule, weighting=objective.weighting),
                model=warm.model,
                optimiser=warm.settling_optimiser(),
                stage=None if place else label,  # the history follows the first
            )
            for place, objective in enumerate(objectives)
        ]
        run_sharing(self.engine, learners, schedule.per_round, label, rounds)
        return learners

    def _choose_shared(self) -> tuple[Candidate, Candidate]:
        """The chosen shared model, and the baseline."""
        options, given, label = self.options, self.given, "Choosing q"
        rivals = [Objective(q if options.q is None else given.q, by, given.l2) for q, by in RIVALS]
        if len(weightings(self.engine, options)) == 1:
            rivals = [replace(rival, weighting=given.weighting) for rival in rivals]
        objectives = list(dict.fromkeys([given, *rivals, self.plain]))
        models = [learner.model for learner in self._settle(objectives, label, "train")]
        tallies = self.engine.ask([Evaluate(model, against=models[0]) for model in models], stage=label)
        self.tried = list(map(Candidate, objectives, models, tallies))
        simplest, baseline = self.tried[0], self.tried[objectives.index(self.plain)]
        others = [one for one in self.tried[1:] if one.objective in rivals]
        chosen = choose(simplest, others, options.max_drop)
        self.fitted.reasons.append(explain_shared(chosen, simplest, others, options.max_drop, not others))
        if not affordable(chosen, baseline, options.max_drop):
            self.fitted.warnings.append(too_costly(options.max_drop))
        return chosen, baseline

    def _choose_personal(self, shared: Candidate, baseline: Candidate) -> Candidate:
        epochs = self._affordable_epochs(_FEWEST_PERSONAL_EPOCHS)
        self.engine.progress.begin("Trying personal models")
        (tallies,) = self.engine.ask([Personalize(shared.model, epochs, self.work)])
        others = [replace(shared, tally=tally, strength=n) for tally, n in zip(tallies, epochs, strict=True)]
        chosen = choose_personal(shared, others, baseline, self.options.max_drop)
        self.fitted.reasons.append(explain_personal(chosen, shared, "fine-tuning epochs:"))
        self.tried += others
        return chosen

    def _refit(self, objective: Objective) -> None:
        """Settle the chosen objective and the baseline's on training and validation rows."""
        fitted = self.fitted
        self.warm.take_in_validation_rows()
        learners = self._settle(list(dict.fromkeys([objective, self.plain])), "Refitting", ALL_ROWS)
        models = [self.warm.model if learner.failure else learner.model for learner in learners]
        fitted.model, fitted.baseline = models[0], models[-1]
        if learners[0].failure:
            objective = self.plain
            fitted.warnings.append(
                f"The refit diverged, so the model is that of round {self.warm.rounds:,}, at q = 0. "
                f"Lower --lr (it was {self.work.lr:.3g})."
            )
        fitted.q, fitted.weighting = objective.q, objective.weighting

    def _train_alone(self) -> Tally | None:
        """What each client would get by itself, unless a fair try would cost more than the warm start did."""
        epochs = self._affordable_epochs(1)
        if epochs[-1] < _USUAL_EPOCHS_ALONE:
            return None
        self.engine.progress.begin("Training each client alone")
        return self.engine.ask([by_epochs(self.engine, self.work, epochs, _USUAL_EPOCHS_ALONE)])[0]

    def _affordable_epochs(self, at_least: int) -> tuple[int, ...]:
        rows, sample = self.engine.roster.rows("train"), self.warm.work.sample
        share = np.minimum(rows, sample).sum() / rows.sum() if sample else 1
        passes = max(self.warm.rounds_run * self.budget.passes_a_round * share, at_least)
        return tuple(epochs for epochs in EPOCHS if epochs <= passes)
