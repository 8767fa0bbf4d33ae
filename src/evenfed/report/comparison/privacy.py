"""Who pays for privacy: the mean client and the worst tenth against ε."""

from statistics import fmean

from evenfed.errors import counted
from evenfed.report.chart import Chart, Series
from evenfed.report.comparison.tables import Standings
from evenfed.report.findings import METRIC_LABELS
from evenfed.report.words import Entry
from evenfed.summary import ComparisonSummary

NOT_PRIVATE = (
    "This comparison is not private: it trains without noise too, and scores every model on the true test "
    "rows. Make it only on data that its readers may see."
)
_KEYS = ("mean", "worst10")


def label(epsilon: float | None, q: float) -> str:
    return f"{'no privacy' if epsilon is None else f'ε = {epsilon:g}'}, q = {q:g}"


def charts(standings: Standings) -> list[Chart]:
    """For the mean and for the worst tenth, a line for each q. No privacy stands at the right."""
    methods = [one for one in standings.summary["methods"] if one in standings.ranked]
    epsilons = list(dict.fromkeys(one["epsilon"] for one in methods))
    ticks = {float(place): "none" if one is None else f"{one:g}" for place, one in enumerate(epsilons)}

    def chart(key: str) -> Chart:
        series = []
        for q, colour, shape in zip(
            sorted({one["q"] for one in methods}), ("blue", "red"), ("dots", "diamonds"), strict=False
        ):
            own = [one for one in methods if one["q"] == q]
            x, y = [epsilons.index(one["epsilon"]) for one in own], [one["test"][key] for one in own]
            series += [
                Series("line", x[:-1], y[:-1], colour=colour),
                Series("dashed", x[-2:], y[-2:], colour=colour),
            ]
            series.append(Series(shape, x, y, f"q = {q:g}", colour, [one["algorithm"] for one in own]))  # type: ignore[arg-type]
        title = f"The {METRIC_LABELS[key]} against ε (not private)"
        return Chart(
            title,
            "ε, and no privacy",
            standings.scale.axis,
            series,
            "A smaller ε protects more.",
            x_ticks=ticks,
        )

    return [chart(key) for key in _KEYS] if methods else []


def verdict(summary: ComparisonSummary) -> list[str]:
    standings = Standings(summary)
    scored = {(one["epsilon"], one["q"]): one for one in summary["methods"] if one in standings.ranked}
    if (None, 0.0) not in scored:
        return [NOT_PRIVATE, "No model has a score."]
    sentences = [NOT_PRIVATE]
    for (epsilon, q), method in scored.items():
        if epsilon is not None and not q:
            costs = " and ".join(_cost(standings, method, key) for key in _KEYS)
            fairer = [one for (other, tilt), one in scored.items() if other == epsilon and tilt]
            sentences.append(
                f"At ε = {epsilon:g}, {costs}." + "".join(_by_q(standings, one, method) for one in fairer)
            )
    return sentences


def _cost(standings: Standings, method: Entry, key: str) -> str:
    found = method["differences"][key]
    if not standings.scale.shows(found["difference"]):
        return f"the {METRIC_LABELS[key]} stays the same"
    verb = "gains" if standings.scale.metric.sign * found["difference"] > 0 else "loses"
    noise = " (within noise)" * (found["finding"] == "within noise")
    noise = " (too few seeds to tell from noise)" if found["low"] is None else noise
    return f"the {METRIC_LABELS[key]} {verb} {standings.scale.amount(found['difference'])}{noise}"


def _by_q(standings: Standings, fairer: Entry, plain: Entry) -> str:
    sign, pairs = standings.scale.metric.sign, zip(fairer["runs"], plain["runs"], strict=True)
    gains = [sign * (ours["test"]["worst10"] - theirs["test"]["worst10"]) for ours, theirs in pairs]
    moved = f"{'better' if fmean(gains) > 0 else 'worse'} by {standings.scale.amount(fmean(gains))}"
    if not standings.scale.shows(fmean(gains)):
        moved = "the same"
    helped = f"it helped on {sum(gain > 0 for gain in gains)} of {counted(len(gains), 'seed')}"
    return f" With q = {fairer['q']:g} that tenth is {moved} on average; {helped}."
