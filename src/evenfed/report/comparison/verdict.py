"""What a comparison found, in a few sentences."""

from collections.abc import Iterator, Sequence

from evenfed.report.comparison.tables import Standings
from evenfed.report.words import Entry
from evenfed.summary import ComparisonSummary

_METRICS = {"mean": "mean", "worst10": "worst tenth"}
_MOST_NAMES = 6
_ENOUGH_SEEDS = 5


def verdict(summary: ComparisonSummary) -> list[str]:
    """Who leads in the mean and in the worst tenth, and whether that is more than noise."""
    standings = Standings(summary)
    if not standings.ranked:
        return ["No method has a score."]
    tell = _leaders if summary["against"] is None else _against
    sentences = [sentence for key in _METRICS for sentence in tell(standings, key)]
    is_short = len(summary["seeds"]) < _ENOUGH_SEEDS
    if is_short and any("within noise" in sentence for sentence in sentences):
        sentences.append(
            f"With under {_ENOUGH_SEEDS} seeds even a large gap can be within noise. Raise --seeds."
        )
    return sentences + _unlike_models(summary)


def _unlike_models(summary: ComparisonSummary) -> list[str]:
    """Named methods train a linear model, so a lead over them may be the trees' and not the method's."""
    models = {
        one["algorithm"]: {run.get("model") for run in one["runs"]}
        for one in summary["methods"]
        if one["test"]
    }
    with_trees = [name for name, used in models.items() if used & {"trees", "blend"}]
    named = models.keys() - {"auto", "auto-shared", "alone", "pooled"}
    return [
        f"{_listed(with_trees)} used boosted trees on some seeds or all, and named methods cannot, so a "
        f"lead over them may be the model's. Pass --model {summary['model']} to compare the methods alone."
    ] * bool(with_trees and named)


def _leaders(standings: Standings, key: str) -> Iterator[str]:
    for is_personal, methods in standings.kinds.items():
        best = next(method for method in methods if key in method["best"])
        name, score = best["algorithm"], standings.scale.score(best["test"][key])
        others = [method for method in methods if method is not best]
        kind = "personal" if is_personal else "shared"
        sentence = (
            f"Of the {kind} models, {name} has the best {_METRICS[key]} ({score}), {_lead(others, key)}."
            if others
            else f"{name} has a {_METRICS[key]} of {score}."
        )
        if across := best["differences"].get(key):
            finding = across["finding"]
            stands = "within noise of" if finding == "within noise" else f"clearly {finding} than"
            sentence += f" That is {stands} the best shared model."
        yield sentence


def _lead(others: Sequence[Entry], key: str) -> str:
    near = _found(others, key, "within noise")
    if not near:
        return f"clearly ahead of {_listed([method['algorithm'] for method in others])}"
    if len(near) == len(others) > 1:
        return "but all the others are within noise"
    return f"with {_listed(near)} within noise"


def _against(standings: Standings, key: str) -> Iterator[str]:
    findings = {"better": "clearly better", "worse": "clearly worse", "within noise": "within noise"}
    parts = [
        f"{_listed(names)} {'is' if len(names) == 1 else 'are'} {words}"
        for finding, words in findings.items()
        if (names := _found(standings.ranked, key, finding))
    ]
    if parts:
        yield f"Against {standings.summary['against']} in the {_METRICS[key]}, {'; '.join(parts)}."


def _found(methods: Sequence[Entry], key: str, finding: str) -> list[str]:
    return [one["algorithm"] for one in methods if one["differences"].get(key, {}).get("finding") == finding]


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[: _MOST_NAMES - 2])} and {len(names) - _MOST_NAMES + 2} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
