"""A run under --folds, --holdout-clients or --save-predictions."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from evenfed.backends.out_of_fold import vector_of
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate
from evenfed.exchange.keeping import ALONE, BASELINE, PREDICTIONS, SHARED, Keep, Kept
from evenfed.options import TrainOptions
from evenfed.options.validation import BY_CLIENT
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.coefficients import with_covariance
from evenfed.pipeline.folds import FoldEngine, FoldResult, fit_folds, keep_unseen
from evenfed.pipeline.resampling import AMONG_UNSEEN, Resampler
from evenfed.pipeline.scoring import Scores, event_of, score
from evenfed.pipeline.training import fault_warnings, run_of, scored_facts, train_clients
from evenfed.progress import Progress
from evenfed.report.validation import Choice, folds_reason, validated_verdict
from evenfed.report.words import outcome_of
from evenfed.runs.predictions import predictions_text
from evenfed.runs.run import Run
from evenfed.summary import Job, RunSummary
from evenfed.training.fit import fit
from evenfed.training.named import method_name


def train_validated(
    clients: Clients,
    resampler: Resampler,
    options: TrainOptions,
    checkpoint: Checkpoint | None,
    progress: Progress,
    command: str | None,
    job: Job | None,
) -> Run:
    """`train_clients`, for any options. `clients` are those of the saved model."""
    if not (options.folds or options.holdout_clients or options.save_predictions):
        return train_clients(clients, options, checkpoint, progress, command, job)
    started, names = perf_counter(), clients.backend.roster.names
    tester = _Tester(clients, resampler, options)
    folds = list(fit_folds(resampler, names, options, checkpoint, progress)) if options.folds else []
    engine = (FoldEngine if folds else Engine)(clients.backend, options.seed, checkpoint, progress)
    engine.log.tracks_clients = options.track_clients
    fitted = with_covariance(clients, engine, fit(engine, options), options)
    progress.begin("Scoring")
    scores = tester.out_of_fold(folds) if folds else tester.score(clients, engine, fitted)
    unseen = tester.unseen(fitted).results if resampler.unseen else None
    choices = [_choice(fold.fitted, fold.model) for fold in folds]
    logs = [engine.log, *(fold.log for fold in folds)]
    told = _with_folds(fitted, folds, choices)
    facts = scored_facts(clients, engine, told, method_name(options), scores, started, tester.warnings)
    facts = {
        **facts,
        "rounds": sum(log.rounds for log in logs),
        "client_updates": sum(log.client_updates for log in logs),
        "warnings": list(dict.fromkeys(facts["warnings"])),
        "folds": options.folds,
        "unseen": {"count": len(unseen["clients"]), **unseen} if unseen else None,
    }
    verdict = validated_verdict(facts, scores.judgement, fitted.model_reason, choices)
    said: RunSummary = {**facts, "verdict": verdict}
    run = run_of(
        said, clients, engine, fitted, command, {"job": job} if job else {}, [one.kept for one in folds]
    )
    if options.save_predictions and (kept := resampler.predictions(tester.predictions)):
        run._predictions = predictions_text(kept, engine.model.spec["name"])
    return run


class _Tester:
    """Scores each set of test rows, and gathers their predictions and warnings."""

    def __init__(self, clients: Clients, resampler: Resampler, options: TrainOptions) -> None:
        self._clients, self._resampler, self._options = clients, resampler, options
        self._event = event_of(clients, options)  # now, so that a mistyped label costs no training
        self.predictions: list[Kept | None] = []
        self.warnings: list[str] = []

    def score(self, clients: Clients, engine: Engine, fitted: Fitted) -> Scores:
        scores = score(clients, engine, fitted, self._event)
        if self._options.save_predictions:
            keep = Keep(PREDICTIONS, fitted.model, fitted.personalized, clients.guess)
            self.predictions += engine.ask([keep], counted=False, kept=False)
        return scores

    def out_of_fold(self, folds: Sequence[FoldResult]) -> Scores:
        with self._resampler.tested(self._clients, self._clients.backend.roster.names) as tested:
            has_baseline = all(fold.fitted.baseline is not None for fold in folds)
            kept, unseen = [fold.kept for fold in folds], self._options.folds == BY_CLIENT
            return self._score_kept(tested, kept, unseen, has_baseline, all(fold.has_alone for fold in folds))

    def unseen(self, fitted: Fitted) -> Scores:
        with self._resampler.tested(self._clients, self._resampler.unseen) as tested:
            kept = keep_unseen(tested, fitted, self._options.seed)
            scores = self._score_kept(tested, [kept], True, fitted.baseline is not None, False)
        remarks = scores.judgement.warnings(outcome_of(tested.data))
        self.warnings += [AMONG_UNSEEN + text for text in remarks]
        return scores

    def _score_kept(
        self, tested: Clients, kept: Sequence[Kept | None], unseen: bool, has_baseline: bool, has_alone: bool
    ) -> Scores:
        clients = self._resampler.out_of_fold(tested, kept, unseen)
        engine = Engine(clients.backend, self._options.seed)
        fitted = Fitted(
            vector_of(SHARED), personalized=True, baseline=vector_of(BASELINE) if has_baseline else None
        )
        if has_alone:
            (fitted.alone,) = engine.ask([Evaluate(vector_of(ALONE), "test", detail=True)], counted=False)
        scores = self.score(clients, engine, fitted)
        faults = fault_warnings(engine.log, engine.roster.names)
        self.warnings += [*clients.warnings, *clients.backend.warnings(), *faults]
        return scores


def _choice(fitted: Fitted, model: str) -> Choice:
    return Choice(model, fitted.q, fitted.weighting, fitted.personalized)


def _with_folds(fitted: Fitted, folds: Sequence[FoldResult], choices: Sequence[Choice]) -> Fitted:
    """The saved model's fit, with what the folds have to say."""
    if not folds:
        return fitted
    first = {
        text: fold.name for fold in reversed(folds) for text in fold.warnings if text not in fitted.warnings
    }
    failures = (f"In {fold.name}: {fold.fitted.failure}" for fold in folds if fold.fitted.failure)
    reasons = [folds_reason(choices)] * bool(fitted.reasons)
    return replace(
        fitted,
        reasons=[*fitted.reasons, *reasons],
        warnings=[*fitted.warnings, *(f"In {name}: {text}" for text, name in reversed(first.items()))],
        failure=fitted.failure or next(failures, None),
    )
