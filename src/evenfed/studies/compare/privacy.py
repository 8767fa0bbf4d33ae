"""Who pays for privacy: private runs at several ε, and runs without it, all scored on the true test rows."""

from contextlib import closing
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from evenfed.backends.local import LocalBackend
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST
from evenfed.data.prepare import arrange
from evenfed.data.public.rows import load_public
from evenfed.data.public.split import parts_by_client, parts_by_row
from evenfed.engine.journal import Journal
from evenfed.errors import InputError
from evenfed.exchange import Evaluate
from evenfed.metrics.fairness import KEYS
from evenfed.metrics.tallies import fairness_metrics
from evenfed.options import DataOptions, TrainOptions
from evenfed.options.compare import CompareOptions
from evenfed.options.privacy import CLIENT, LEAST_EPSILON, MOST_EPSILON, ROW
from evenfed.pipeline.clients import Clients, local_clients
from evenfed.pipeline.private import PrivateJob, split_of
from evenfed.pipeline.private_clients import protect_clients
from evenfed.pipeline.private_rows import local_rows, protect_rows
from evenfed.pipeline.training import train_clients
from evenfed.privacy.guarantee import Guarantee, guarantee_of
from evenfed.progress import QUIET, Progress
from evenfed.report.comparison.privacy import NOT_PRIVATE, label, verdict
from evenfed.runs.storage import FORMAT
from evenfed.studies.compare.entries import train_options
from evenfed.studies.compare.noise import FEWEST_SEEDS, over_seeds
from evenfed.studies.compare.runs import DONE, Outcome
from evenfed.studies.compare.standings import add_differences, method_row
from evenfed.studies.compare.study import load_seeds
from evenfed.studies.parallel import spread
from evenfed.summary import ComparisonSummary

_AROUND = (1 / 3, 3)  # a single ε


@dataclass(frozen=True, eq=False)
class _Job:
    rows: Federation
    options: TrainOptions  # of the private run, also where its `epsilon` is left out
    epsilon: float | None
    guarantee: Guarantee

    @property
    def name(self) -> str:
        return label(self.epsilon, self.options.q or 0.0)


class PrivacyStudy:
    """Bad input is refused when it is made."""

    def __init__(self, source: Any, reading: DataOptions, options: CompareOptions) -> None:
        for name in ("algorithms", "against", "set"):
            if getattr(options, name) not in (None, "auto"):
                raise InputError(f"With --epsilon, compare varies only epsilon and q. Leave out --{name}.")
        if options.backend == "flower":
            raise InputError(
                "compare needs all rows in one place, to score them. Leave out --backend flower."
            )
        given = sorted({TrainOptions(epsilon=one).epsilon or 0.0 for one in options.epsilon})  # type: ignore[arg-type]
        if len(given) == 1:
            around = (float(f"{given[0] * times:.2g}") for times in _AROUND)
            given = sorted([*given, *(one for one in around if LEAST_EPSILON <= one <= MOST_EPSILON)])
        self.epsilons = given
        self.options = options
        self.guarantee = guarantee = guarantee_of(self._options(options.seed, 0.0))

        def load(source: Any, reading: DataOptions, seed: int) -> Federation:
            return load_public(source, reading, guarantee.schema, seed, by_row=guarantee.unit == ROW)

        self.data = load_seeds(source, reading, options, load)

    def _options(self, seed: int, q: float) -> TrainOptions:
        shared = train_options(self.options, seed)
        return replace(shared, epsilon=self.epsilons[len(self.epsilons) // 2], q=q, personalize=False)

    def run(self, progress: Progress, command: str | None, journal: Journal) -> ComparisonSummary:
        started, options, guarantee = perf_counter(), self.options, self.guarantee
        qs = sorted({0.0, 1.0 if options.q is None else options.q})
        jobs = [
            _Job(rows, self._options(seed, q), epsilon, guarantee)
            for q in qs
            for epsilon in (*self.epsilons, None)
            for seed, rows in self.data.items()
        ]
        first, parts = jobs[0].rows, _parts(jobs[0])
        if not (parts == TEST).any():
            raise InputError(f"{first.source} has no test rows to compare on. Give --split a test share.")
        with closing((clients := _plain_clients(jobs[0])).backend) as backend:
            if backend.metric == "loss" and not backend.classes:
                raise InputError("Each run scales a number's loss in its own way. Pass --metric rmse.")
            data = clients.data | {"split": split_of(first)}
            progress.show_data(data)
            journal.open(backend, progress, [Outcome])
        found = {job: journal.get((job.name, job.options.seed)) for job in jobs}
        left = [job for job in jobs if found[job] is None]
        cores = options.threads if options.device == "cpu" else 1
        outcomes = spread(
            _run, left, cores, progress, keep=lambda job, one: journal.keep((job.name, job.options.seed), one)
        )
        found |= zip(left, outcomes, strict=True)
        methods = [
            method_row(job.name, [found[one] for one in jobs if one.name == job.name])
            | {"epsilon": job.epsilon, "q": job.options.q}
            for job in jobs[:: len(self.data)]
        ]
        is_fresh = len(set(map(id, self.data.values()))) > 1
        overlap = 0.0 if is_fresh else float(np.mean(parts == TEST) / np.mean(parts != TEST))

        def measure(name: str, other: str, key: str, differences: list[float]) -> Any:
            return over_seeds(differences, overlap) if len(differences) >= FEWEST_SEEDS else None

        add_differences(methods, backend.metric, label(None, 0.0), measure)
        facts: ComparisonSummary = {
            "format": FORMAT,
            "metric": backend.metric,
            "model": backend.model.spec["name"],
            "seeds": list(self.data),
            "trials": 1,
            "against": label(None, 0.0),
            "noise": "fresh data" if is_fresh else "splits",
            "seconds": round(perf_counter() - started, 4),
            "data": data,
            "methods": methods,
            "rehearsal": {"delta": guarantee.delta, "unit": guarantee.unit, "secure": options.secure},
            "warnings": [NOT_PRIVATE],
            "verdict": [],
            "command": command,
        }
        return {**facts, "verdict": verdict(facts)}


def _parts(job: _Job) -> np.ndarray:
    return (parts_by_client if job.guarantee.unit == CLIENT else parts_by_row)(job.rows, job.options.seed)


def _without_privacy(job: _Job) -> TrainOptions:
    """The same kind of model for the same objective, fitted as well as `auto` can."""
    options = job.options
    weighting = options.weighting or ("uniform" if job.guarantee.unit == CLIENT else "size")
    model = None if options.model == "auto" else options.model
    shared = {
        name: getattr(options, name)
        for name in ("hidden", "glove", "loss", "metric", "device", "backend", "l2")
    }
    return TrainOptions(
        **shared,
        model=model,
        q=options.q,
        weighting=weighting,
        personalize=False,
        seed=options.seed,
        threads=1,
    )


def _plain_clients(job: _Job) -> Clients:
    rows = replace(job.rows, parts=_parts(job), groups=None)
    return local_clients(rows, _without_privacy(job), need_validation=True)


def _run(job: _Job) -> Outcome:
    started, options = perf_counter(), replace(job.options, epsilon=job.epsilon)
    with threadpool_limits(1):
        if job.epsilon is None:
            with closing((clients := _plain_clients(job)).backend):
                run = train_clients(clients, _without_privacy(job))
        else:
            private = PrivateJob(options, replace(job.guarantee, epsilon=job.epsilon), QUIET)
            is_by_row = job.guarantee.unit == ROW
            run = (
                protect_rows(local_rows(job.rows, private), private)
                if is_by_row
                else protect_clients(job.rows, private)
            )
        rows, summary = arrange(job.rows, _parts(job), run._stored.encoder), run.summary
        scorer = LocalBackend(rows, run._layout, summary["metric"], options.seed, 1)
        (tally,) = scorer.exchange([Evaluate(run._vector, "test", detail=True)])
    record = {
        "seed": options.seed,
        "status": DONE,
        "model": summary["model"],
        "test": fairness_metrics(tally),
        "test_loss": dict.fromkeys(KEYS),
        "rounds": summary["rounds"],
        "client_updates": summary["client_updates"],
        "seconds": round(perf_counter() - started, 4),
        "settings": summary["settings"],
    }
    return Outcome(record)
