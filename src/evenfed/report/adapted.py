"""What `adapt` chose, and whether it helps, in plain sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.errors import counted, some_names
from evenfed.metrics.diagnostics import Judgement
from evenfed.report.findings import Findings
from evenfed.report.skill import skill
from evenfed.report.words import INTERVAL, NAMED, capitalised, clients_are, interval, shortened
from evenfed.summary import RunSummary

Settings = Mapping[str, Any]
_KINDS_SHOWN = 3
_NOT_FAIR = (
    "The shared model was made fairer over subgroups, and a personal model can undo that, as it weighs all "
    "rows alike. Before you use it, compare the two with evenfed audit --subgroup."
)
_NOT_PRIVATE = (
    "The shared model was trained with differential privacy, but this folder is not private: its figures "
    "and personal models come from these rows without noise. Keep it with the rows."
)


def verdict(summary: RunSummary, judgement: Judgement, was_private: bool) -> list[str]:
    """Whether adapting helps, that it gives no privacy, and the skill of the result."""
    found = Findings(summary)
    points = [_one(found, summary) if found.clients == 1 else _many(found, summary)]
    points += [_NOT_FAIR] * (summary["fair_over"] == "subgroup" and summary["personalized"])
    return points + [_NOT_PRIVATE] * was_private + ([skill(found, judgement)] if found.scored else [])


def reasons(chosen: Sequence[Settings], usual: Settings, folds: int) -> list[str]:
    """The rule, what each client's rows chose by it, and how the figures came about."""
    rule = "The run chose no personal models, so one had to clearly lower the loss in cross-validation."
    if usual:
        rule = (
            f"The run's own clients have {_named(usual)}. That had to lower the loss in cross-validation, "
            "and any other setting had to do so clearly."
        )
    kinds = Counter(map(_named, filter(None, chosen))).most_common()
    if not kinds:
        return [rule, "None was chosen, so the figures are those of the shared model."]
    listed = [kind + f" ({counted(count, 'client')})" * (len(chosen) > 1) for kind, count in kinds]
    more = [f"and {len(kinds) - _KINDS_SHOWN:,} more"] * (len(kinds) > _KINDS_SHOWN)
    return [
        rule,
        f"Chosen, and then fitted on all rows: {'; '.join(listed[:_KINDS_SHOWN] + more)}.",
        f"Each of a client's {folds} folds was tested by a model that its other folds chose and fitted, "
        "so the rows that judge had no say.",
    ]


def _named(settings: Settings) -> str:
    return ", ".join(key if value is True else f"{key} {value:g}" for key, value in settings.items())


def _one(found: Findings, summary: RunSummary) -> str:
    (client,) = summary["clients"]
    name, scale, rows = f'"{shortened(client["client"], 60)}"', found.scale, counted(client["test"], "row")
    if not summary["personalized"]:
        kept = f"{name} keeps the shared model: its {rows} do not show that a personal one would do better."
        if not found.scored:
            return f"{kept} {_unscored(found)}"
        limits = interval([client["low"], client["high"]], scale.like)
        return f"{kept} Its {scale.label} is {scale.score(client['score'])} ({INTERVAL} {limits})."
    return f"{name} has a personal model. {_change(found, f'on its {rows}, each held out in turn')}"


def _many(found: Findings, summary: RunSummary) -> str:
    kept = [shortened(entry["client"], 60) for entry in summary["adapted"] if not entry["settings"]]
    everyone = "Both" if found.clients == 2 else f"All {found.clients:,}"
    if len(kept) == found.clients:
        return (
            f"{everyone} clients keep the shared model: "
            "their rows do not show that personal ones would do better."
        )
    who = f"{everyone} clients have a personal model"
    if kept:
        count = found.clients - len(kept)
        who = (
            f"{count:,} of {found.clients:,} clients {'have' if count > 1 else 'has'} a personal model; "
            f"{some_names(kept, NAMED)} {'keep' if len(kept) > 1 else 'keeps'} the shared one"
        )
    better, worse = (
        clients_are(found.worst(NAMED, key), len(found.marked[key])) for key in ("better_off", "worse_off")
    )
    change = _change(found, "for the mean client, on rows held out in turn")
    return f"{who}. {change} {capitalised(better)} clearly better off, and {worse} clearly worse off."


def _change(found: Findings, where: str) -> str:
    scale = found.scale
    if not found.scored or (change := found.change("mean")) is None:
        return _unscored(found)
    limits = interval((found.uncertainty["change"] or {}).get("mean"), scale.like, signed=True)
    figures = (
        f"{where}, {scale.label} is {scale.score(found.test['mean'])} against "
        f"{scale.score(found.baseline['mean'])} for the shared model, "
        f"a change of {scale.amount(change, signed=True)} ({INTERVAL} {limits})"
    )
    if not found.is_clear("mean"):
        return f"Whether adapting helps is not clear beyond noise: {figures}."
    # One client is held to the test of its line in the table of clients too.
    if found.clients == 1 and not (found.marked["better_off"] or found.marked["worse_off"]):
        return f"{capitalised(figures)}. That rests on too few rows to be called clear."
    if found.sign * change > 0:
        return f"Adapting clearly helps: {figures}."
    return f"Adapting clearly harms: {figures}. Predict with --shared."


def _unscored(found: Findings) -> str:
    return f"There is no score, since {found.scale.label} needs rows of two classes."
