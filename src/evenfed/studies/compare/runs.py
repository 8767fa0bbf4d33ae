"""One entry on one seed, from the split to its test rows."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from traceback import extract_tb
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from evenfed.backends.local import LocalBackend, Outputs
from evenfed.data.federation import Federation
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import Evaluate
from evenfed.metrics.tallies import fairness_metrics, loss_metrics
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients
from evenfed.search.choice import cannot_choose
from evenfed.studies.compare.entries import ALONE, AUTO, POOLED, Entry
from evenfed.studies.compare.references import fit_pooled, plan_alone
from evenfed.studies.compare.tuning import fit_tuned
from evenfed.training.fit import fit

DONE, DIVERGED, NOT_APPLICABLE, FAILED = "done", "diverged", "does not apply", "failed"


@dataclass(frozen=True, eq=False)
class Job:
    """All that a process needs for one run."""

    federation: Federation
    entry: Entry
    options: TrainOptions
    trials: int
    q: float | None  # for auto
    keeps_outputs: bool
    tree_settings: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Outcome:
    """How a run ended. `record` is its line in the summary."""

    record: dict[str, Any]
    personal: bool = False
    warnings: list[str] = field(default_factory=list)
    outputs: Outputs | None = None  # for the test rows, to pair them with another run's


def run(job: Job) -> Outcome:
    """Tune, refit and score. Whatever goes wrong is this run's result, and stops no other."""
    try:
        options = replace(job.options, algorithm=job.entry.rule or AUTO)
        clients = local_clients(
            job.federation, options, need_validation=True, usual="auto"
        )  # as `train` does
        with closing(cast(LocalBackend, clients.backend)) as backend, threadpool_limits(1):
            return _run(job, backend)  # one thread, so that sums keep their bits on any number of cores
    except InputError as error:
        status, reason = NOT_APPLICABLE, str(error)
    except TrainingError as error:
        status, reason = DIVERGED, str(error)
    except Exception as error:  # such as a slip in a user's rule
        status, reason = FAILED, f"{type(error).__name__}: {error} ({_place(error)})"
    return Outcome({"seed": job.options.seed, "status": status, "reason": reason})


def _place(error: Exception) -> str:
    """The last line of the user's own code that the error passed through, or else where it arose."""
    frames = extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[2])
    theirs = [one for one in frames if "site-packages" not in one.filename and ours not in one.filename]
    frame = (theirs or frames)[-1]
    return f"{frame.filename}, line {frame.lineno}"


def _run(job: Job, backend: LocalBackend) -> Outcome:
    name, engine, started = job.entry.name, Engine(backend, job.options.seed), perf_counter()
    fitted, outputs = _alone(job, engine, backend) if name == ALONE else (_fit(job, engine, backend), None)
    seconds = perf_counter() - started
    if fitted.failure:
        raise TrainingError(fitted.failure)
    scoring = Evaluate(fitted.model, "test", fitted.personalized, detail=True)
    tally = fitted.alone if name == ALONE and fitted.alone else engine.ask([scoring], counted=False)[0]
    if np.isinf(tally.scores).any() or not np.isfinite(tally.losses[tally.counts > 0]).any():
        raise TrainingError("The model's outputs are not finite. Pass a small --lr.")
    is_federated = name not in (ALONE, POOLED)
    chosen = {"lr": fitted.lr, "l2": fitted.l2, "q": fitted.q, "weighting": fitted.weighting}
    for unused in {ALONE: ("l2", "q", "weighting"), POOLED: ("q", "weighting")}.get(name, ()):
        del chosen[unused]
    has_trees = backend.model.spec["name"] in ("auto", "trees")
    record = {
        "seed": job.options.seed,
        "status": DONE,
        "model": "blend"
        if name == ALONE and has_trees
        else backend.model.delivered(fitted.model).spec["name"],
        "test": fairness_metrics(tally),
        "test_loss": loss_metrics(tally),
        "rounds": engine.log.rounds if is_federated else None,
        "client_updates": engine.log.client_updates if is_federated else None,
        "seconds": round(seconds, 4),
        "settings": {key: value for key, value in (chosen | fitted.settings).items() if value is not None},
    }
    may_be_personal = fitted.personalized or (name == AUTO and bool(job.options.personalize))
    personal = backend.personal if fitted.personalized else None
    if outputs is None and job.keeps_outputs:
        outputs = backend.part_outputs(fitted.model, "test", personal)
    return Outcome(record, may_be_personal, fitted.warnings, outputs if job.keeps_outputs else None)


def _alone(job: Job, engine: Engine, backend: Any) -> tuple[Fitted, Outputs]:
    """Clients' own models take other inputs than the shared one, so only their outputs are kept."""
    request = plan_alone(engine, job.options, 1 if cannot_choose(engine.roster) else job.trials)
    with np.errstate(all="ignore"):
        outputs = backend.outputs_alone(request)
        tally = backend.score(outputs, "test", detail=True)
    lr, settings = (
        (request.work.lr, {"epochs": request.strengths[request.usual]}) if request.work else (None, {})
    )
    return Fitted(request.model, lr=lr, settings=settings, personalized=True, alone=tally), outputs


def _fit(job: Job, engine: Engine, backend: LocalBackend) -> Fitted:
    entry, options = job.entry, job.options
    trials = 1 if cannot_choose(engine.roster) else job.trials
    if entry.rule is not None:
        return fit_tuned(engine, entry, options, trials)
    options = replace(options, set=job.tree_settings or None)
    if entry.name == POOLED:
        return fit_pooled(job.federation, backend.data.encoder, options)
    personalize = None if entry.name == AUTO and options.personalize else False
    return fit(engine, replace(options, q=job.q, personalize=personalize, eval_every=None))
