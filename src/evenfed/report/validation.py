"""What a summary says of folds and of clients that never trained, with a forest plot of each."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

from evenfed.errors import counted
from evenfed.metrics.diagnostics import Judgement
from evenfed.options.validation import BY_CLIENT
from evenfed.report.chart import Chart, Series, Ticks
from evenfed.report.charts import column
from evenfed.report.findings import Findings
from evenfed.report.verdict import verdict
from evenfed.report.words import (
    INTERVAL,
    NAMED,
    capitalised,
    clients_are,
    interval,
    printable,
    shortened,
)
from evenfed.summary import RunSummary, Summary, by_name

MOST_DRAWN = 60


class Choice(NamedTuple):
    """What a fit settled on."""

    model: str
    q: float | None
    weighting: str
    personalized: bool


def tested_on(summary: Summary) -> str:
    """Which rows the figures are of, after a metric's name."""
    folds = by_name(summary).get("folds")
    if folds is None:
        return "on test rows"
    return "at each client when left out" if folds == BY_CLIENT else f"out of fold, in {folds} folds"


def unseen_findings(summary: Summary) -> Findings | None:
    """The clients that never trained, as if they were the run's."""
    if not (unseen := by_name(summary).get("unseen")):
        return None
    own = {"data": {**summary["data"], "clients": unseen["count"]}, "shared": None, "alone": None}
    return Findings(cast(RunSummary, {**summary, **unseen, **own}))


def folds_reason(choices: Sequence[Choice]) -> str:
    models = Counter(choice.model for choice in choices).most_common()
    qs = sorted({choice.q or 0.0 for choice in choices})
    q = f"q = {qs[0]:g}" if len(qs) == 1 else f"q from {qs[0]:g} to {qs[-1]:g}"
    personal = sum(choice.personalized for choice in choices)
    return (
        f"The {len(choices):,} folds were fitted separately: "
        f"{', '.join(f'{model} in {count:,}' for model, count in models)}; {q}; "
        f"personal models in {f'{personal:,}' if personal else 'none'}."
    )


def validated_verdict(
    summary: RunSummary, judgement: Judgement, model_reason: str | None, choices: Sequence[Choice]
) -> list[str]:
    """The usual points, and what the figures are of."""
    folds, told = summary["folds"], summary
    saved = Choice(summary["model"], summary["q"], summary["weighting"], summary["personalized"])
    if folds == BY_CLIENT:
        told = {**told, "personalized": False}
    if any(choice[1:] != saved[1:] for choice in choices) and Findings(summary).is_changed:
        # The change was the folds', so the saved model's settings cannot be named as its cause.
        told = {**told, "q": None, "weighting": "size", "personalized": False}
    if any(choice.model != summary["model"] for choice in choices):
        told = {**told, "model": "folds' chosen"}
        # Its second sentence is of the baseline, and the folds had their own.
        model_reason = model_reason and model_reason.partition(" The baseline")[0].replace(
            "model", "saved model", 1
        )
    points = verdict(told, judgement, model_reason)
    if folds == BY_CLIENT:
        points.append(_left_out(summary["personalized"]))
    elif folds:
        points.append(_folds(len(choices), sum(choice != saved for choice in choices)))
    return list(filter(None, [*points, unseen_point(summary)]))


def _folds(count: int, differing: int) -> str:
    unlike = f" and has other settings than {differing:,} of the folds" * bool(differing)
    return (
        f"Every row was scored once, by the one of {count} folds' models that never saw it. The intervals "
        f"are for those models. The saved one was fitted on all rows{unlike}, so its own scores may "
        f"differ{' a little' * (not differing)}."
    )


def _left_out(personalized: bool) -> str:
    personal = ", and has personal models, which --folds 5 would test" * personalized
    return (
        "Each client was scored by a shared model that never saw it. The mean's interval is for these "
        "clients: for the next to join, look at how they spread. "
        f"The saved model was fitted on all rows{personal}."
    )


def unseen_point(summary: RunSummary) -> str:
    if (found := unseen_findings(summary)) is None:
        return ""
    scale, who = found.scale, f"{counted(found.clients, 'client')} that never trained"
    if found.test["mean"] is None:
        return f"The shared model has no score at the {who}."
    who += f" ({found.counted:,} with a score)" * (found.counted < found.clients)
    average = scale.with_interval(found.test["mean"], found.uncertainty["test"]["mean"])
    trained = "those that trained" + ", with personal models" * (
        summary["personalized"] and not summary["shared"]
    )
    others = {
        "guessing there": found.no_skill["mean"],
        trained: (summary["shared"] or summary["test"])["mean"],
    }
    against = " and ".join(
        f"{scale.score(mean)} for {name}" for name, mean in others.items() if mean is not None
    )
    sentence = (
        f"At the {who}, the shared model's {scale.label} averages {average}"
        f"{f', against {against}' * bool(against)}."
    )
    if behind := found.marked["behind"] - found.marked["base_rate"]:
        first = [one for one in found.worst(len(found.scored), "behind") if one["client"] in behind][:NAMED]
        sentence += f" {capitalised(clients_are(first, len(behind)))} clearly behind the rest of them."
    return sentence


def forest(found: Findings, title: str) -> Chart | None:
    """A row for each client, best at the top, over one for their mean."""
    if not found.scored:
        return None
    clients = sorted(found.worst(MOST_DRAWN), key=lambda one: found.sign * one["score"])
    rows, mean, limits = range(1, len(clients) + 1), found.test["mean"], found.uncertainty["test"]["mean"]
    like = found.scale.like
    names = [
        f"{one['client']}: {found.scale.score(one['score'])} ({interval([one['low'], one['high']], like)})"
        for one in clients
    ]
    other, other_name = ("baseline", found.baseline_name) if found.is_changed else ("no_skill", "guessing")
    series = [
        Series("dashed", [mean, mean], [-0.5, len(clients) + 0.5], colour="grey"),
        Series(
            "ranges",
            [limits[0], *column(clients, "low")],
            [0, *rows],
            INTERVAL,
            "sky",
            ends=[limits[1], *column(clients, "high")],
        ),
        Series("rings", column(clients, other), rows, other_name, "grey"),
    ]
    for is_behind, label, colour in ((False, "client", "blue"), (True, "clearly behind", "red")):
        scores = [
            one["score"] if (one["client"] in found.marked["behind"]) == is_behind else None
            for one in clients
        ]
        if any(score is not None for score in scores):
            series.append(Series("squares", scores, rows, label, colour, names))
    series.append(Series("diamonds", [mean], [0], "mean client", "green"))
    labels = [f"{shortened(printable(one['client']), 18)} ({one['test']:,})" for one in clients]
    caption = "Each name is followed by its number of tested rows."
    if len(clients) < len(found.scored):
        caption += (
            f" These are the {len(clients):,} worst served of {len(found.scored):,}; the mean is of all."
        )
    ticks: Ticks = dict(enumerate(["mean client", *labels]))
    return Chart(found.of_listed(title), found.scale.axis, "", series, caption, y_ticks=ticks)
