"""Who added what, and who gains, in plain sentences."""

import math
from collections.abc import Iterator, Sequence

from evenfed.errors import counted, some_names
from evenfed.registry import TASKS
from evenfed.report.contribution.ranking import Ranking, money
from evenfed.report.words import shortened
from evenfed.summary import ContributionEntry, ContributionSummary

NAMED = 5
_HOW_IT_HARMS = {
    "exact": "on average, a coalition's model gets worse with {}. A small harm may be the luck of the split, "
    "so try another --seed before you exclude anyone",
    "shapley": "on average, a round goes worse with {}. Data that is only unlike the others' can do that "
    "too, so see --method loo before you exclude anyone",
    "loo": "it is clearly better without {}. Data that is only unlike the others' can do that too",
}
_NOTHING_OF = {"loo": " that the others do not already bring", "cgsv": " that agrees with the others"}


def verdict(summary: ContributionSummary) -> list[str]:
    """Who adds most, who harms or adds nothing, and what joining is worth."""
    ranking = Ranking(summary)
    return [*_who_adds(ranking), *_who_does_not(ranking), *_joining(ranking)]


def _who_adds(ranking: Ranking) -> Iterator[str]:
    summary, top = ranking.summary, ranking.ranked[0]
    budget = summary["budget"]
    if not top["share"]:
        split = f" The budget of {money(budget)} is split evenly, for want of shares." if budget else ""
        yield f"Nobody adds anything: no client's contribution is above zero, so every share is 0.{split}"
        return
    if summary["beats_untrained"] is False:
        yield (
            "Nobody clearly adds anything: on validation rows, the model of all clients together "
            "does not beat an untrained one beyond chance. The shares may be noise."
        )
    # Two significant digits at least, or among many clients all shares would round to a tie.
    style = f".{max(1, 1 - math.floor(math.log10(100 * top['share'])))}%"
    share = format(top["share"], style)
    first = [client for client in ranking.ranked if format(client["share"], style) == share]
    paid = f" ({money(top['payout'])} of {money(budget)})" if budget and len(first) == 1 else ""
    share += " each" * (len(first) > 1)
    yield f"{_named(first, 'adds', 'add')} the most, with a share of {share}{paid}."


def _who_does_not(ranking: Ranking) -> Iterator[str]:
    harmful, idle, unclear = (
        [client for client in reversed(ranking.ranked) if client["finding"] == finding]
        for finding in ("harms", "nothing", "unclear")
    )
    method = ranking.summary["method"]
    if harmful:
        how = _HOW_IT_HARMS[method].format("it" if len(harmful) == 1 else "each")
        yield f"{_named(harmful, 'harms', 'harm')} the model: {how}."
    if idle:
        yield f"{_named(idle, 'adds', 'add')} nothing{_NOTHING_OF.get(method, '')}."
    if ranking.summary["beats_untrained"] is False or (unclear and not ranking.is_sampled):
        if negative := [client for client in unclear if client["contribution"] < 0]:
            yield (
                f"{_named(negative, 'has', 'have')} a contribution below zero, but that may be noise: "
                "it does not show harm."
            )
    elif unclear:
        more = 4 * ranking.summary["settings"]["orders"]
        yield (
            f"For {counted(len(unclear), 'client')}, the interval leaves open whether anything is added. "
            f"Narrow it with --method shapley --orders {more}."
        )
    elif not (harmful or idle):
        yield "Every client adds something."


def _joining(ranking: Ranking) -> Iterator[str]:
    joining, scale = ranking.joining, ranking.scale
    if joining["gain"] is None:
        yield "No client has a test score, so gains by joining are not measured."
        return
    gains = [client["gain"] for client in ranking.ranked if client["gain"] is not None]
    summary = ranking.summary
    is_linear = not ranking.by_cosine and summary["model"] in TASKS[summary["data"]["task"]].losses
    train = "evenfed train" + f" --model {summary['model']}" * is_linear
    models = "its reward" if ranking.by_cosine else f"the model that {train} gives it"
    yield (
        f"The mean client's {scale.label} is {scale.score(joining['alone'])} alone and "
        f"{scale.score(joining['score'])} with {models}; {sum(gain > 0 for gain in gains):,} of "
        f"{counted(len(gains), 'client')} would gain by joining."
    ) + " Without --model, train may try trees too, so both scores can differ there." * is_linear
    if names := set(joining["better_alone"]):
        loners = [client for client in ranking.ranked if client["client"] in names]
        yield f"{_named(loners, 'does', 'do')} clearly better alone, and may leave unless paid to stay."
    if ranking.by_cosine and joining["correlation"] is not None:
        change = "gain" if joining["gain"] >= 0 else "loss"
        yield (
            f"Rewarded scores have a correlation of {joining['correlation']:.2f} with scores alone, for a "
            f"mean {change} of {scale.amount(joining['gain'])}. "
            "Not collaborating would score 1, with no gain."
        )


def _named(clients: Sequence[ContributionEntry], singular: str, plural: str) -> str:
    names = some_names((shortened(client["client"], 60) for client in clients), NAMED)
    return f"{names} {singular if len(clients) == 1 else plural}"
