"""Train, score the test rows once, and make a `Run` of it."""

from collections import defaultdict
from time import perf_counter

import numpy as np

from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.errors import some_names
from evenfed.exchange import Evaluate
from evenfed.metrics.fairness import plain
from evenfed.metrics.results import results
from evenfed.metrics.tallies import fairness_metrics
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import Clients
from evenfed.progress import QUIET, Progress
from evenfed.report.verdict import verdict
from evenfed.runs.run import Run
from evenfed.runs.storage import StoredModel, format_for
from evenfed.summary import FairnessMetrics, Job, Origin, Results, RunSummary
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
    origin: Origin = {"job": job} if job else {}
    return finish_run(clients, engine, fit(engine, options), method_name(options), started, command, origin)


def finish_run(
    clients: Clients,
    engine: Engine,
    fitted: Fitted,
    algorithm: str,
    started: float,
    command: str | None,
    origin: Origin,
) -> Run:
    """Score the test rows, which nothing has seen until now, and build the summary."""
    backend, log, names = clients.backend, engine.log, engine.roster.names
    engine.progress.begin("Scoring")
    scored, others = _score(engine, fitted)
    model = backend.model.delivered(fitted.model)
    facts: RunSummary = {
        "format": format_for(model.spec),
        "algorithm": algorithm,
        "q": fitted.q,
        "metric": backend.metric,
        "rounds": log.rounds,
        "client_updates": log.client_updates,
        "seconds": round(perf_counter() - started, 4),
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
        "shared": others.get("shared"),
        "alone": others.get("alone"),
        **scored,
        "candidates": fitted.candidates,
        "reasons": fitted.reasons,
        "importance": fitted.importance,
        "faults": [{"client": names[who], "round": when, "reason": why} for who, when, why in log.faults],
        "warnings": [*clients.warnings, *fitted.warnings, *_fault_warnings(log, names), *backend.warnings()],
        "command": None,
        "verdict": [],
    }
    said: RunSummary = {**facts, "verdict": verdict(facts, fitted.model_reason)}
    history = [
        {key: plain(cell) if isinstance(cell, float) else cell for key, cell in row.items()}
        for row in log.history
    ]
    # Sites get no command or job, which may name the server's files.
    missed = clients.deliver(said, history, fitted.model) if clients.deliver and not fitted.failure else []
    summary: RunSummary = {**said, "warnings": said["warnings"] + missed, "command": command, **origin}
    personal = backend.personal if fitted.personalized else None
    stored = StoredModel(model.spec, clients.encoder, model.to_tensors(fitted.model), personal)
    return Run(summary, history, stored, model)


def _score(engine: Engine, fitted: Fitted) -> tuple[Results, dict[str, FairnessMetrics]]:
    """The results, and the metrics of the shared model and of training alone, where there are those."""
    requests = {"test": Evaluate(fitted.model, "test", fitted.personalized, fitted.baseline, detail=True)}
    if fitted.baseline is not None:
        requests["baseline"] = Evaluate(fitted.baseline, "test", detail=True)
        requests["shared"] = Evaluate(fitted.model, "test", detail=True)
    tallies = dict(zip(requests, engine.ask(list(requests.values()), counted=False), strict=True))
    if fitted.alone is not None:
        tallies["alone"] = fitted.alone
    ours, baseline = tallies.pop("test"), tallies.pop("baseline", None)
    names, counts = engine.roster.names, engine.roster.counts
    with np.errstate(all="ignore"):
        scored = results(names, counts, ours, seed=engine.seed, baseline=baseline, others=tallies)
        return scored, {name: fairness_metrics(tally) for name, tally in tallies.items()}


def _fault_warnings(log: Log, names: tuple[str, ...], most: int = 10) -> list[str]:
    rounds: dict[tuple[int, str], list[int]] = defaultdict(list)
    for client, round_, reason in log.faults:
        rounds[client, reason].append(round_)
    warnings = [
        f"{some_names([names[client]])} {reason} in round {first}"
        f"{f' and {len(later):,} more' if later else ''}, and was left out there."
        for (client, reason), (first, *later) in list(rounds.items())[:most]
    ]
    if len(rounds) > most or log.fault_count > len(log.faults):
        warnings.append(
            f'In all, {log.fault_count:,} replies were left out. "faults" in run.json has the first.'
        )
    return warnings
