"""Train, score the test rows once, and make a `Run` of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from time import perf_counter

from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.errors import some_names
from evenfed.exchange.keeping import Kept
from evenfed.metrics.fairness import plain_row
from evenfed.options import TrainOptions
from evenfed.options.evaluation import EvaluationOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.coefficients import coefficients_of, with_covariance
from evenfed.pipeline.scoring import Scores, event_of, score
from evenfed.progress import QUIET, Progress
from evenfed.report.verdict import verdict
from evenfed.report.words import outcome_of
from evenfed.runs.client_history import client_history_text
from evenfed.runs.run import Run
from evenfed.runs.storage import StoredModel, format_for
from evenfed.runs.survival import survival_of
from evenfed.summary import Job, Origin, Results, RunSummary
from evenfed.training.fit import fit
from evenfed.training.named import method_name


def train_clients(
    clients: Clients,
    options: TrainOptions,
    checkpoint: Checkpoint | None = None,
    progress: Progress = QUIET,
    command: str | None = None,
    job: Job | None = None,
) -> Run:
    """The run that the options ask for. If training failed, its summary says so under "stopped"."""
    started = perf_counter()
    engine = Engine(clients.backend, options.seed, checkpoint, progress)
    engine.log.tracks_clients = options.track_clients
    origin: Origin = {"job": job} if job else {}
    event_of(clients, options)  # so that a mistyped label costs no training
    fitted = with_covariance(clients, engine, fit(engine, options), options)
    return finish_run(clients, engine, fitted, method_name(options), started, command, origin, options)


def finish_run(
    clients: Clients,
    engine: Engine,
    fitted: Fitted,
    algorithm: str,
    started: float,
    command: str | None,
    origin: Origin,
    evaluation: EvaluationOptions | None = None,
) -> Run:
    """Score the test rows, which nothing has seen until now, and build the summary."""
    engine.progress.begin("Scoring")
    scores = score(clients, engine, fitted, event_of(clients, evaluation or EvaluationOptions()))
    facts = scored_facts(clients, engine, fitted, algorithm, scores, started)
    said = verdict(facts, scores.judgement, fitted.model_reason)
    return run_of({**facts, "verdict": said}, clients, engine, fitted, command, origin)


def scored_facts(
    clients: Clients,
    engine: Engine,
    fitted: Fitted,
    algorithm: str,
    scores: Scores,
    started: float,
    warnings: Iterable[str] = (),
) -> RunSummary:
    """`facts_of` a run whose test rows were scored without noise."""
    remarks = [*scores.judgement.warnings(outcome_of(clients.data)), *warnings]
    return {
        **facts_of(clients, engine, fitted, algorithm, scores.results, remarks),
        "seconds": round(perf_counter() - started, 4),
        "shared": scores.others.get("shared"),
        "alone": scores.others.get("alone"),
    }


def facts_of(
    clients: Clients, engine: Engine, fitted: Fitted, algorithm: str, results: Results, remarks: Iterable[str]
) -> RunSummary:
    """What every run says of itself. The keys that only some have a value for are null."""
    backend, log, names = clients.backend, engine.log, engine.roster.names
    model = backend.model.delivered(fitted.model)
    return {
        "format": format_for(model.spec, clients.encoder),
        "algorithm": algorithm,
        "q": fitted.q,
        "metric": backend.metric,
        "rounds": log.rounds,
        "client_updates": log.client_updates,
        "seconds": None,
        "model": model.spec["name"],
        "backend": clients.backend_name,
        "seed": engine.seed,
        "weighting": fitted.weighting,
        "l2": fitted.l2,
        "lr": fitted.lr,
        "settings": fitted.settings,
        "personalized": fitted.personalized,
        "stopped": fitted.failure,
        "data": clients.data,
        "shared": None,
        "alone": None,
        **results,
        "candidates": fitted.candidates,
        "reasons": fitted.reasons,
        "importance": fitted.importance,
        "faults": [{"client": names[who], "round": when, "reason": why} for who, when, why in log.faults],
        "privacy": None,
        "folds": None,
        "unseen": None,
        "fair_over": fitted.fair_over,
        "coefficients": coefficients_of(clients, fitted),
        "survival": None,
        "warnings": [
            *clients.warnings,
            *remarks,
            *fitted.warnings,
            *fault_warnings(log, names),
            *backend.warnings(),
        ],
        "command": None,
        "verdict": [],
    }


def run_of(
    said: RunSummary,
    clients: Clients,
    engine: Engine,
    fitted: Fitted,
    command: str | None,
    origin: Origin,
    folds: Sequence[Kept | None] = (),
) -> Run:
    """Hand the results to any sites, and keep them with the model."""
    backend, log = clients.backend, engine.log
    model = backend.model.delivered(fitted.model)
    history = [plain_row(row) for row in log.history]
    # Sites get no command or job, which may name the server's files.
    missed = clients.deliver(said, history, fitted.model) if clients.deliver and not fitted.failure else []
    baselines, curves = survival_of(backend, fitted.model, fitted.personalized, folds)
    warnings = said["warnings"] + missed
    summary: RunSummary = {**said, "survival": curves, "warnings": warnings, "command": command, **origin}
    personal = backend.personal if fitted.personalized else None
    stored = StoredModel(model.spec, clients.encoder, model.to_tensors(fitted.model), personal, baselines)
    run = Run(summary, history, stored, model)
    if log.tracks_clients:
        run._client_history = client_history_text(log.tracked, engine.roster.names).encode()
    return run


def fault_sentences(faults: Iterable[tuple[str, int, str]]) -> list[str]:
    """One for each client and reason. A fault is a client's name, a round and a reason."""
    rounds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for name, round_, reason in faults:
        rounds[name, reason].append(round_)
    return [
        f"{some_names([name])} {reason} in round {first}"
        f"{f' and {len(later):,} more' if later else ''}, and was left out there."
        for (name, reason), (first, *later) in rounds.items()
    ]


def fault_warnings(log: Log, names: tuple[str, ...], most: int = 10) -> list[str]:
    sentences = fault_sentences((names[client], round_, reason) for client, round_, reason in log.faults)
    warnings = sentences[:most]
    if len(sentences) > most or log.fault_count > len(log.faults):
        warnings.append(
            f'In all, {log.fault_count:,} replies were left out. "faults" in run.json has the first.'
        )
    return warnings
