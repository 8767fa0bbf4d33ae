"""From a run and new clients' rows to a run of those clients."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST
from evenfed.data.prepare import arrange
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import counted, shown, some_names
from evenfed.labels import as_text
from evenfed.options.evaluation import THRESHOLD, EvaluationOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.coefficient_notes import SHARED
from evenfed.pipeline.scoring import event_of, score
from evenfed.pipeline.training import facts_of
from evenfed.progress import Progress
from evenfed.report import adapted as words
from evenfed.runs.run import Run
from evenfed.studies.adapt.fitting import Adaptation
from evenfed.studies.adapt.folds import FOLDS
from evenfed.studies.adapt.scoring import HeldOutBackend
from evenfed.summary import DataEntry, RunSummary, by_name

# These describe the shared model, which stays as it was.
_INHERITED = (
    *("q", "rounds", "client_updates", "weighting", "l2", "lr", "settings", "stopped"),
    *("importance", "fair_over", "coefficients"),
)


def adapt_run(
    run: Run,
    rows: Federation,
    encoder: Encoder,
    seed: int,
    threads: int | None,
    command: str | None,
    progress: Progress,
) -> Run:
    """The run's shared model, with personal models for the clients of `rows` where those help."""
    started, trained = perf_counter(), by_name(run.summary)
    data = arrange(rows, np.full(len(rows.owners), TEST, np.int8), encoder)
    progress.show_data(described := _describe(rows, encoder))
    assert rows.groups is not None
    adaptation = Adaptation(run, data, rows.groups[data.origin], seed, threads, progress)
    chosen, held = adaptation.cross_validate()
    personal = adaptation.fit(chosen)

    backend = HeldOutBackend(adaptation, held, personal, seed)
    warnings = (*rows.warnings, *_warnings(adaptation, chosen))
    clients = Clients(backend, trained["backend"], encoder, described, warnings, held.guesses[0])
    engine, fitted = (
        Engine(backend, seed),
        Fitted(run._vector, personalized=any(chosen), baseline=run._vector),
    )
    scores = score(clients, engine, fitted, event_of(clients, _evaluation(run)))
    facts = facts_of(clients, engine, fitted, trained["algorithm"], scores.results, ())
    settings = [adaptation.candidates[place].settings for place in chosen]
    summary: RunSummary = {
        **facts,
        **{key: trained[key] for key in _INHERITED if key in trained},  # type: ignore[typeddict-item]
        "seconds": round(perf_counter() - started, 4),
        "shared": scores.others["shared"],
        "folds": FOLDS,
        "reasons": words.reasons(settings, adaptation.candidates[adaptation.usual].settings, FOLDS),
        "command": command,
        "adapted": [
            {"client": name, "settings": own} for name, own in zip(rows.clients, settings, strict=True)
        ],
    }
    if any(chosen) and (table := summary["coefficients"]) and SHARED not in table["notes"]:
        summary["coefficients"] = {**table, "notes": [*table["notes"], SHARED]}
    if len(rows.clients) == 1:  # so that rows which name no client are its rows
        summary["site"] = rows.clients[0]
    summary["verdict"] = words.verdict(summary, scores.judgement, bool(trained.get("privacy")))
    return Run(summary, [], replace(run._stored, encoder=encoder, personal=personal), run._layout)


def _describe(rows: Federation, encoder: Encoder) -> DataEntry:
    """Without the columns' notes, which are about the rows of training."""
    task, absent = encoder.task, () if rows.schema.names("client") else encoder.schema.names("client")
    return {
        "source": rows.source,
        "task": task.name,
        "clients": len(rows.clients),
        "rows": len(rows.owners),
        "classes": list(task.classes) if task.classes else None,
        "split": f"{FOLDS} folds",
        "columns": [{"name": one.name, "role": one.role, "note": ""} for one in rows.schema.columns],
        "notes": [f"There is no column {shown(name)}, so all rows are one client's." for name in absent],
    }


def _evaluation(run: Run) -> EvaluationOptions:
    if not (risk := run.summary.get("evaluation")):
        return EvaluationOptions()
    threshold = None if risk["threshold"] == THRESHOLD else risk["threshold"]
    return EvaluationOptions(positive=risk["positive"], threshold=threshold)


def _warnings(adaptation: Adaptation, chosen: list[int]) -> Iterator[str]:
    run, data = adaptation.run, adaptation.data
    names, classes = np.array(data.clients, object), data.encoder.task.classes or ()
    if "adapted" not in run.summary and (known := run._owners(names, len(names)) >= 0).any():
        yield (
            f"The run already knows {some_names(names[known])}. Rows that trained the shared model flatter "
            "it here. Adapting starts from the shared model, and not from a personal one in the run."
        )
    if (single := np.array([adaptation.has_one_class(rows) for rows in adaptation.rows])).any():
        yield (
            f"The rows of {some_names(names[single])} are all of one class, and cannot show what a personal "
            "model would do to the others, so the shared model is kept. Add rows of other classes."
        )
    held = [len(np.unique(data.target[rows])) for rows in adaptation.rows] if classes else []
    if partial := [one for one, count in enumerate(held) if chosen[one] and count < len(classes)]:
        first, *others = partial
        lacking = np.setdiff1d(range(len(classes)), data.target[adaptation.rows[first]])
        yield (
            f"The rows of {shown(names[first])} lack {some_names(as_text(classes[one]) for one in lacking)}"
            + f", and those of {counted(len(others), 'more client')} lack a class too" * bool(others)
            + ". A personal model learns that such a class is rare. If it is not, add rows of it."
        )
