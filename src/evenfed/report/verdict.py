"""The verdict in plain sentences."""

from collections.abc import Iterator, Sequence

from evenfed.errors import counted, some_names
from evenfed.report.findings import Findings
from evenfed.report.words import capitalised, shortened
from evenfed.summary import ClientEntry, FairnessMetrics, RunSummary, Summary

NAMED = 3


def verdict(summary: Summary, model_reason: str | None = None) -> list[str]:
    """Three sentences on who is left behind, how sure that is and what the fix did; then the details."""
    found, model = Findings(summary), [model_reason] if model_reason else []
    if not found.scored:
        return [
            f"No client has a score, since {_unscored_reason(found)}.",
            "So nothing can be said about who is left behind.",
            "Give clients more test rows, or choose another --metric.",
            *model,
        ]
    return [_who(found), _how_sure(found), _fix(found), *model, *_details(found)]


def _who(found: Findings) -> str:
    scale, clients = found.scale, len(found.scored)
    mean, worst = scale.score(found.test["mean"]), scale.score(found.test["worst10"])
    if clients == 1:
        only = "There is one client" if len(found.summary["clients"]) == 1 else "One client has a score"
        return f"{only}, whose {scale.label} is {mean}; fairness needs more than one to compare."
    behind = "no single client is"
    if found.marked["behind"]:
        behind = _are(found, "behind", found.worst(NAMED, "behind"))
    return (
        f"{capitalised(scale.label)} averages {mean} over {clients:,} clients and is {worst} for the "
        f"{found.label('worst10')}; {behind} clearly behind."
    )


def _how_sure(found: Findings) -> str:
    scale, intervals = found.scale, found.uncertainty["test"]
    mean, worst = (" to ".join(map(scale.score, intervals[key])) for key in ("mean", "worst10"))
    if len(found.scored) == 1:
        return f"With 95% confidence, its true {scale.label} is {mean}."
    share = found.uncertainty["noise_share"]
    if share is None:
        spread = "Every client scored the same"
    elif not intervals["variance"][0] and not found.marked["behind"]:
        spread = "The spread between clients may be only sampling noise"
    else:
        part = "under 1%" if share < 0.01 else "most" if share > 0.95 else f"about {share:.0%}"
        spread = f"The spread between clients is real, and sampling noise makes up {part} of its variance"
    tail = found.label("worst10")
    return (
        f"{spread}; with 95% confidence, the true figures are {mean} for the mean and {worst} for the {tail}."
    )


def _fix(found: Findings) -> str:
    summary = found.run
    if not found.baseline:
        if summary is None:
            return "Only one model was audited; pass --against to see who gains and who loses by another."
        return (
            f"{summary['algorithm']} ran without a baseline, so its gain is not measured; "
            "evenfed compare sets it beside other methods."
        )
    other = f'"{found.baseline_name}"' if found.is_audit else "plain federated training (q = 0)"
    if not found.is_changed:
        if summary is None or _settings(summary) or summary["personalized"]:
            return f"Every client scores the same as with {other}."
        if _tried_q(summary):
            return f"Nothing beat {other} on the validation rows, so that is the model you get."
        return f"The model is that of {other}, since no other q was tried."
    if len(found.scored) == 1:
        return f"Compared with {other}, {_moved(found, 'mean')}."
    return (
        f"Compared with {other}, {_moved(found, 'mean')} and {_moved(found, 'worst10')}; "
        f"{_are(found, 'worse_off', found.hardest_hit(NAMED))} clearly worse off."
    )


def _details(found: Findings) -> Iterator[str]:
    run, scale = found.run, found.scale
    if found.is_changed and len(found.scored) > 1:
        yield f"{capitalised(_moved(found, 'best10'))}."
        yield _gains(found)
    for client in found.hardest_hit(1):
        before, after = scale.score(client["baseline"]), scale.score(client["score"])
        yield f"Hardest hit is {_named([client], 1)}, which went from {before} to {after}."
    if found.is_changed and run:
        yield from _sources(found, run)
    if run and (alone := run.get("alone")) and alone["mean"] is not None and len(found.scored) > 1:
        loners = _named(found.worst(NAMED, "better_alone"), len(found.marked["better_alone"]))
        yield (
            f"Training alone would give a mean of {scale.score(alone['mean'])}, and "
            f"{scale.score(alone['worst10'])} for the {found.label('worst10')}; "
            f"{loners} would clearly do better that way."
        )
    if unscored := found.uncertainty["unscored"]:
        yield f"The figures leave out {counted(unscored, 'client')}, since {_unscored_reason(found)}."


def _gains(found: Findings) -> str:
    gains = found.gains()
    words = {0: "none", len(gains): "all"}
    gained, lost = (words.get(count, f"{count:,}") for count in ((gains > 0).sum(), (gains < 0).sum()))
    sure = {"gain": len(found.marked["better_off"]), "loss": len(found.marked["worse_off"])}
    clear = [counted(count, noun, "losses" * (noun == "loss")) for noun, count in sure.items() if count]
    chance = "no single client's change is"
    if clear:
        chance = f"{' and '.join(clear)} {'is' if sum(sure.values()) == 1 else 'are'}"
    scored = f"{gained} scored better and {lost} scored worse"
    return f"Of {len(gains):,} clients, {scored}; {chance} beyond noise."


def _sources(found: Findings, summary: RunSummary) -> Iterator[str]:
    """How much of the change came from the shared model's objective, and how much from personal models."""
    settings, shared, scale = _settings(summary), summary.get("shared"), found.scale
    if not summary["q"] and _tried_q(summary):
        yield "No q above 0 beat q = 0 on the validation rows."
    if not summary["personalized"]:
        if settings:
            yield f"All of the change came from {settings}; there are no personal models."
    elif not settings:
        yield "All of the change came from personal models."
    elif shared and None not in (found.baseline["mean"], shared["mean"]):

        def part(before: FairnessMetrics, after: FairnessMetrics) -> str:
            mean, worst = (scale.amount(after[key] - before[key], signed=True) for key in ("mean", "worst10"))
            return f"moved the mean by {mean} and the {found.label('worst10')} by {worst}"

        yield f"The choice of {settings} {part(found.baseline, shared)}."
        yield f"Personal models then {part(shared, found.test)}."


def _settings(summary: RunSummary) -> str:
    """Where the shared model's objective differs from the baseline's."""
    settings = [f"q = {summary['q']:g}"] if summary["q"] else []
    return " with ".join(settings + ["equal weights for clients"] * (summary["weighting"] == "uniform"))


def _tried_q(summary: RunSummary) -> bool:
    return any(candidate["q"] for candidate in summary["candidates"])


def _moved(found: Findings, key: str) -> str:
    subject = "the mean" if key == "mean" else f"the {found.label(key)}"
    if (change := found.change(key)) is None:
        return f"{subject} cannot be compared"
    if found.scale.number(abs(change)) == found.scale.number(0):
        return f"{subject} stayed the same"
    verb = "improved" if found.sign * change > 0 else "got worse"
    return f"{subject} {verb} by {found.scale.amount(change)}" + " (within noise)" * (not found.is_clear(key))


def _are(found: Findings, finding: str, first: Sequence[ClientEntry]) -> str:
    count = len(found.marked[finding])
    return f"{_named(first, count)} {'are' if count > 1 else 'is'}"


def _named(first: Sequence[ClientEntry], count: int) -> str:
    """The first few of `count` clients."""
    if not count:
        return "no client"
    names = [shortened(client["client"], 60) for client in first]
    return f"client{'s' * (count > 1)} {some_names(names + [''] * (count - len(names)), NAMED)}"


def _unscored_reason(found: Findings) -> str:
    rows = "rows" if found.is_audit else "test rows"
    return f"AUC needs {rows} of two classes" if found.summary["metric"] == "auc" else f"a score needs {rows}"
