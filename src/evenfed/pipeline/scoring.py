"""The one look at the test rows."""

from dataclasses import dataclass, replace

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import ALL_ROWS, Appraise, Evaluate, Part
from evenfed.labels import as_text, folded
from evenfed.metrics.diagnostics import Judgement, judge
from evenfed.metrics.results import results
from evenfed.metrics.reversal import FEWEST_ROWS
from evenfed.metrics.risk import Event
from evenfed.metrics.tallies import fairness_metrics
from evenfed.options.evaluation import EvaluationOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.subgroups import score_subgroups
from evenfed.summary import FairnessMetrics, Results

_MOST_KEPT = 10_000  # clients; with more, their replies cost more to store than to work out again


@dataclass(frozen=True)
class Scores:
    results: Results
    others: dict[str, FairnessMetrics]  # of the shared model and of training alone, where there are those
    judgement: Judgement


def event_of(clients: Clients, options: EvaluationOptions) -> Event | None:
    if (
        options.threshold is not None
        and clients.backend.classes == 2
        and not clients.backend.loss.gives_probabilities
    ):
        raise InputError("--threshold is a probability, and this model gives none. Leave it out.")
    if clients.encoder.task.has_events:  # `positive` was for reading them
        options = replace(options, positive=None)
    return Event.choose(clients.encoder.task.classes, options, lambda label: folded(as_text(label)))


def score(clients: Clients, engine: Engine, fitted: Fitted, event: Event | None) -> Scores:
    requests = {"test": Evaluate(fitted.model, "test", fitted.personalized, fitted.baseline, detail=True)}
    if fitted.baseline is not None:
        requests["baseline"] = Evaluate(fitted.baseline, "test", detail=True)
        requests["shared"] = Evaluate(fitted.model, "test", detail=True)
    # A table's other rows are many more, and quick to predict.
    has_more = clients.encoder.schema.kind == "table" and engine.roster.rows(ALL_ROWS).max() >= FEWEST_ROWS
    part: Part = ALL_ROWS if has_more else "test"
    shared = fitted.model if fitted.baseline is None else fitted.baseline
    flagging = (event.index, event.threshold) if event else (None, 0.0)
    appraise = Appraise(fitted.model, fitted.personalized, shared, part, clients.guess, *flagging)
    kept = len(engine.roster.names) <= _MOST_KEPT
    *replies, appraisal = engine.ask([*requests.values(), appraise], counted=False, kept=kept)
    tallies = dict(zip(requests, replies, strict=True))
    if fitted.alone is not None:
        tallies["alone"] = fitted.alone
    ours, baseline = tallies.pop("test"), tallies.pop("baseline", None)
    names, counts = engine.roster.names, engine.roster.counts
    with np.errstate(all="ignore"):
        found = results(
            names, counts, ours, appraisal, event, seed=engine.seed, baseline=baseline, others=tallies
        )
        others = {name: fairness_metrics(tally) for name, tally in tallies.items()}
    if clients.encoder.task.needs_own_loss:  # its guess is the model's own, and so explains no gap
        found["uncertainty"]["base_rate"] = []
    judgement = judge(names, ours, appraisal)
    if clients.subgroups:
        found["subgroups"], left_out = score_subgroups(clients, engine, fitted, event, found)
        judgement = replace(judgement, left_out=tuple(left_out))
    return Scores(found, others, judgement)
