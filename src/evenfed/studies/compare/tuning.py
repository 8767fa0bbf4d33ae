"""A named method or a user's rule, tuned on validation rows and then refitted, as auto is."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import ALL_ROWS, Evaluate, Part
from evenfed.learners.by_rule import RuleLearner
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.tallies import Tally
from evenfed.options import TrainOptions
from evenfed.options.compare import TRIAL_ROUNDS
from evenfed.rules.rule import Rule
from evenfed.search.choice import Candidate, affordable
from evenfed.studies.compare.entries import Entry
from evenfed.studies.compare.search import Choices, Setting, ladder, search
from evenfed.training.named import finish_personal, named_learner, named_result
from evenfed.training.stalls import stall_warnings

PENALTIES = (0, 3, 30)  # multiples of 1 / rows
_RUNAWAY = 100  # times the untrained model's criterion
_OWN = "rule."  # keeps a rule's settings apart from the run's


def criterion_of(tally: Tally) -> float:
    """What a trial is judged by: the mean of clients' squared losses, which stresses the worst served."""
    with np.errstate(over="ignore"):
        value = float(np.mean(tally.losses[tally.counts > 0] ** 2))
    return value if math.isfinite(value) else math.inf


def fit_tuned(engine: Engine, entry: Entry, options: TrainOptions, trials: int) -> Fitted:
    """The best of `trials` settings on validation rows, trained afresh on training and validation rows."""
    assert entry.rule is not None
    options = replace(options, algorithm=entry.name, rounds=options.rounds or TRIAL_ROUNDS)
    tuner = _Tuner(engine, entry.rule, options)
    ranked = search(tuner.space(entry.fixed), tuner.trial if trials > 1 else lambda setting: 0.0, trials)
    for setting, criterion in ranked:  # more rows mean more steps, which may tip a setting over
        if math.isfinite(criterion) and (fitted := tuner.refit(setting)):
            return fitted
    advice = "Lower --lr, or leave it out to have it tuned." if options.lr else "Pass a small --lr."
    raise TrainingError(f"{tuner.failure} No setting that was tried did better. {advice}")


class _Tuner:
    def __init__(self, engine: Engine, rule: Rule, options: TrainOptions) -> None:
        self.engine, self.rule, self.options = engine, rule, options
        self.failure = "The validation loss was not finite."
        self._first: Candidate | None = None

    def space(self, fixed: frozenset[str]) -> dict[str, Choices]:
        """All that the user left open, starting at what `evenfed train` would use."""
        engine, options, rule = self.engine, self.options, self.rule
        usual = named_learner(engine, deepcopy(rule), options, stage=None)
        space = {"lr": Choices((options.lr,)) if options.lr else ladder(usual.work.lr, 8, 8)}
        for name, others in rule.search.items():
            if not hasattr(rule, name):
                raise InputError(
                    f'{type(rule).__name__}.search names "{name}", which is not a setting of it.'
                )
            if name not in fixed:
                first, unit = getattr(rule, name), 1
                if first is None:
                    first = unit = usual.rule_state[name]
                values = (first, *(unit * other for other in others))
                space[_OWN + name] = Choices(tuple(dict.fromkeys(values)))
        rows = engine.roster.rows("train")
        rows = rows[rows > 0]
        is_sampled = 0 < usual.schedule.per_round < len(rows)
        if options.weighting is None and (rule.uses_weights or is_sampled) and np.ptp(rows):
            space["weighting"] = Choices(("size", "uniform"))
        if options.l2 is None:
            space["l2"] = Choices(tuple(multiple / int(rows.sum()) for multiple in PENALTIES))
        return space

    def trial(self, setting: Setting) -> float:
        """Infinite if it diverges, or gives up more of the first sound trial's mean than auto may."""
        learner, personal = self._train(setting, "train", None)
        if learner.failure:
            return math.inf
        (tally,) = self.engine.ask([Evaluate(learner.model, personal=personal)])
        tried, criterion = Candidate(Objective(), learner.model, tally), criterion_of(tally)
        if math.isfinite(criterion):
            self._first = self._first or tried
        return criterion if affordable(tried, self._first or tried, self.options.max_drop) else math.inf

    def refit(self, setting: Setting) -> Fitted | None:
        engine = self.engine
        engine.log.history.clear()
        learner, personal = self._train(setting, ALL_ROWS, "training")
        if learner.failure:
            return None
        models = Evaluate(engine.initial(), "train"), Evaluate(learner.model, "train", personal)
        before, after = map(criterion_of, engine.ask(models, counted=False))
        if after > _RUNAWAY * before:
            self.failure = f"The training loss rose from {math.sqrt(before):.3g} to {math.sqrt(after):.3g}."
            return None
        warnings = stall_warnings(engine, learner, personal)
        return replace(named_result(learner), personalized=personal, warnings=warnings)

    def _train(self, setting: Setting, part: Part, stage: str | None) -> tuple[RuleLearner, bool]:
        """The finished learner, and whether clients have models of their own."""
        rule, shared = deepcopy(self.rule), {}
        for name, value in setting.items():
            if name.startswith(_OWN):
                object.__setattr__(rule, name.removeprefix(_OWN), value)
            else:
                shared[name] = value
        options = replace(self.options, **shared)
        self.engine.backend.personal = None  # or the last trial's would live on
        learner = named_learner(self.engine, rule, options, stage, part)
        self.engine.run([learner])
        self.failure = learner.failure or self.failure
        return learner, not learner.failure and finish_personal(self.engine, learner, options)
