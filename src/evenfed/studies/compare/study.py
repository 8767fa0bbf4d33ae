"""A whole comparison, from the data to its summary."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any, cast

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.federation import Federation
from evenfed.data.prepare import fingerprint
from evenfed.data.sets import built_in_name
from evenfed.data.sources import load_source
from evenfed.engine.journal import Journal
from evenfed.errors import InputError
from evenfed.exchange import Evaluate
from evenfed.options import DataOptions
from evenfed.options.compare import CompareOptions
from evenfed.pipeline.clients import local_clients
from evenfed.progress import Progress
from evenfed.registry import METRICS
from evenfed.report.comparison.verdict import verdict
from evenfed.runs.storage import FORMAT
from evenfed.search.choice import cannot_choose
from evenfed.studies.compare.entries import Entry, settings_of_trees, train_options
from evenfed.studies.compare.noise import measure_for, source_of_noise
from evenfed.studies.compare.runs import FAILED, Job, Outcome, run
from evenfed.studies.compare.standings import add_differences, method_row
from evenfed.studies.parallel import spread
from evenfed.summary import ComparisonSummary


def load_seeds(
    source: Any,
    reading: DataOptions,
    options: CompareOptions,
    load: Callable[[Any, DataOptions, int], Federation] = load_source,
) -> dict[int, Federation]:
    """The data of each seed: the same rows, unless the seed generates them."""
    seeds = range(options.seed, options.seed + options.seeds)
    first = load(source, reading, seeds[0])
    if len(seeds) > 1 and (source is None or built_in_name(source, reading.data_dir)):
        second = load(source, reading, seeds[1])
        if fingerprint(second) != fingerprint(first):
            later = (load(source, reading, seed) for seed in seeds[2:])
            return dict(zip(seeds, [first, second, *later], strict=True))
    return dict.fromkeys(seeds, first)


def compare_entries(
    entries: list[Entry],
    data: dict[int, Federation],
    options: CompareOptions,
    progress: Progress,
    command: str | None,
    journal: Journal,
) -> ComparisonSummary:
    """The summary of every entry on every seed."""
    started = perf_counter()
    named = replace(train_options(options, options.seed), algorithm="fedavg")  # whose model the summary names
    clients = local_clients(data[options.seed], named, need_validation=True)
    with closing(cast(LocalBackend, clients.backend)) as backend:
        _check_test_rows(backend, clients.data["source"])
        progress.show_data(clients.data)
        noise = source_of_noise(data)
        jobs, of_trees = [], settings_of_trees(options)
        for seed, federation in data.items():
            shared, is_paired = train_options(options, seed), noise == "rows" and seed == options.seed
            jobs += [
                Job(federation, one, shared, options.trials, options.q, is_paired, of_trees)
                for one in entries
            ]
        journal.open(backend, progress, [Outcome])
        found = _outcomes(jobs, options.threads if options.device == "cpu" else 1, progress, journal)
        outcomes = {entry.name: found[place :: len(entries)] for place, entry in enumerate(entries)}
        methods = [method_row(name, runs) for name, runs in outcomes.items()]
        add_differences(methods, backend.metric, options.against, measure_for(noise, backend, outcomes))
    warnings, is_tuned = list(clients.warnings), not cannot_choose(backend.roster)
    if not is_tuned:
        warnings.append("There are too few validation rows to tune by, so every method ran at its defaults.")
    has_result = any(method["algorithm"] == options.against and method["test"] for method in methods)
    if options.against is not None and not has_result:
        warnings.append(f"{options.against} has no result, so differences are from the best of each kind.")
    facts: ComparisonSummary = {
        "format": FORMAT,
        "metric": backend.metric,
        "model": backend.model.spec["name"],
        "seeds": list(data),
        "trials": options.trials if is_tuned else 1,
        "against": options.against if has_result else None,
        "noise": noise,
        "seconds": round(perf_counter() - started, 4),
        "data": clients.data,
        "methods": methods,
        "rehearsal": None,
        "warnings": warnings,
        "verdict": [],
        "command": command,
    }
    return {**facts, "verdict": verdict(facts)}


def _outcomes(jobs: list[Job], cores: int | None, progress: Progress, journal: Journal) -> list[Outcome]:
    """Those that the journal has are not run again. A failure, such as a lack of memory, may not recur."""

    def key(job: Job) -> tuple[str, int]:
        return job.entry.name, job.options.seed

    def keep(job: Job, outcome: Outcome) -> None:
        if outcome.record["status"] != FAILED:
            journal.keep(key(job), outcome)

    found = {job: journal.get(key(job)) for job in jobs}
    left = [job for job in jobs if found[job] is None]
    if len(left) < len(jobs):
        progress.note(f"{len(jobs) - len(left):,} of {len(jobs):,} runs were finished before.")
    found |= zip(left, spread(run, left, cores, progress, keep=keep), strict=True)
    return list(found.values())


def _check_test_rows(backend: LocalBackend, source: str) -> None:
    if not backend.roster.rows("test").any():
        raise InputError(
            f"{source} has no test rows to compare on. Give --split a test share, "
            "or mark some rows as test in --split-column."
        )
    if (metric := METRICS[backend.metric]).needs_two_classes:
        (untrained,) = backend.exchange([Evaluate(backend.model.initial(), "test")])
        if np.isnan(untrained.scores).all():
            raise InputError(
                f"In {source}, no client has test rows of two classes, which {metric.label} needs. "
                "Choose another --metric."
            )
