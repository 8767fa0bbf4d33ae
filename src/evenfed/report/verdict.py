"""The verdict in plain sentences."""

from collections.abc import Sequence

import numpy as np

from evenfed.errors import counted
from evenfed.metrics.diagnostics import Judgement
from evenfed.report.findings import Findings
from evenfed.report.skill import base_rate, skill, subject
from evenfed.report.subgroups import subgroups_point
from evenfed.report.words import INTERVAL, NAMED, capitalised, clients_are, named_clients
from evenfed.summary import ClientEntry, RunSummary, Summary


def verdict(summary: Summary, judgement: Judgement, model_reason: str | None = None) -> list[str]:
    """Skill, who is behind, any subgroups, the change from the baseline, the model, and training alone."""
    found = Findings(summary)
    if found.scored:
        points = [skill(found, judgement), _who(found, judgement), subgroups_point(found)]
        points += [_against_baseline(found), model_reason or "", _alone(found)]
    else:
        points = [
            f"{subject(found)} has no score at any client, since {_unscored_reason(found)}.",
            f"So nothing can be said about {'which client' if found.subgroups else 'who'} is left behind.",
            subgroups_point(found),
            _how_to_score(found),
            model_reason or "",
        ]
    return [point for point in points if point]


def _how_to_score(found: Findings) -> str:
    if (found.summary["data"].get("split") or "").endswith("/0"):
        return "The split keeps no test rows. --folds 5, in place of --split, fits on all rows and tests too."
    return f"Give clients more {'rows' if found.is_audit else 'test rows'}, or choose another --metric."


def _who(found: Findings, judgement: Judgement) -> str:
    scale, intervals = found.scale, found.uncertainty["test"]
    if len(found.scored) == 1:
        only = "There is one client" if len(found.summary["clients"]) == 1 else "One client has a score"
        fairness = "fairness" + " between clients" * bool(found.subgroups)
        mean = scale.between(intervals["mean"])
        sentences = [f"{only}, so {fairness} cannot be judged. Its {scale.label} has the {INTERVAL} {mean}."]
    else:
        sentences = [_behind(found, judgement), f"{found.worst_tenth()}, and {_spread(found)}."]
    if unscored := found.uncertainty["unscored"]:
        sentences.append(
            f"The figures leave out {counted(unscored, 'client')}, since {_unscored_reason(found)}."
        )
    return " ".join(sentences)


def _behind(found: Findings, judgement: Judgement) -> str:
    sentence = f"{_are(found, 'behind', found.worst(NAMED, 'behind'))} clearly behind"
    if found.marked["base_rate"] == found.marked["behind"] != set() and not judgement.beats_guessing:
        sentence += ", but so is guessing there"  # the first point has said why
    elif found.marked["base_rate"]:
        sentence += f", but {base_rate(found)}"
    if found.is_rare and (names := set(judgement.behind_by_auc)) and not found.scale.metric.ranks:
        ranked = [client for client in found.summary["clients"] if client["client"] in names]
        by_auc = clients_are(ranked[:NAMED], len(ranked))
        sentence = f"by AUC, {by_auc} clearly behind; by {found.scale.label}, {sentence}"
    return f"{capitalised(sentence)}."


def _spread(found: Findings) -> str:
    share = found.uncertainty["noise_share"]
    if share is None:
        return "every client scored the same"
    if not found.uncertainty["test"]["variance"][0] and not found.marked["behind"]:
        return "the spread between clients may be only sampling noise"
    ours, guessed = (np.array([one[key] for one in found.scored], float) for key in ("score", "no_skill"))
    with np.errstate(all="ignore"):
        as_guessed = not found.guesses_outputs and np.var(ours - guessed) < np.var(ours) / 2
        if found.marked["behind"] == found.marked["base_rate"] and as_guessed:
            cause = "their base rates" if found.has_classes else "the spread of each one's target"
            return f"the spread between clients is real, but mostly {cause}"
    part = "under 1%" if share < 0.01 else "most" if share > 0.95 else f"about {share:.0%}"
    return f"the spread between clients is real: sampling noise makes up {part} of its variance"


def _against_baseline(found: Findings) -> str:
    summary = found.run
    if not found.baseline:
        if summary is None:
            return "Only one model was audited; pass --against to see who gains and who loses by another."
        return (
            f"{summary['algorithm']} ran without a baseline, so its gain is not measured; "
            "evenfed compare sets it beside other methods."
        )
    other = found.other
    if not found.is_changed:
        if summary is None or _settings(summary) or summary["personalized"]:
            return f"Every client scores the same as with {other}."
        if _tried_q(summary):
            return f"Nothing clearly beat {other} on the validation rows, so that is the model you get."
        return f"The model is that of {other}, since no other q was tried."
    moved = _moved(found, "mean")
    if len(found.scored) > 1:
        losers = _are(found, "worse_off", found.hardest_hit(NAMED))
        moved += f" and {_moved(found, 'worst10')}; {losers} clearly worse off"
    return f"Compared with {other}, {moved}.{_source(found, summary) if summary else ''}"


def _source(found: Findings, summary: RunSummary) -> str:
    """How much of the change came from the shared model's objective, and how much from personal models."""
    settings, shared = _settings(summary), summary.get("shared")
    if not (settings and summary["personalized"]):
        cause = settings or "personal models" * summary["personalized"]
        return f" All of the change came from {cause}." if cause else ""
    if not shared or None in (found.baseline["mean"], shared["mean"]):
        return ""
    mean, worst = (
        found.scale.amount(shared[key] - found.baseline[key], signed=True) for key in ("mean", "worst10")
    )
    return (
        f" By itself, {settings} moved the mean by {mean} and the {found.label('worst10')} by {worst}; "
        "personal models did the rest."
    )


def _alone(found: Findings) -> str:
    if not (found.run and (alone := found.run.get("alone")) and alone["mean"] is not None):
        return ""
    loners = named_clients(found.worst(NAMED, "better_alone"), len(found.marked["better_alone"]))
    has_trees = any(one.get("model") == "trees" for one in found.run.get("candidates") or ())
    how = ", with a linear model or trees," * has_trees
    return (
        f"Training alone{how} would give a mean of {found.scale.score(alone['mean'])}, and "
        f"{found.scale.score(alone['worst10'])} for the {found.label('worst10')}; "
        f"{loners} would clearly do better that way."
    ) * (len(found.scored) > 1)


def _settings(summary: RunSummary) -> str:
    """Where the shared model's objective differs from the baseline's."""
    units = "subgroups" if summary.get("fair_over") == "subgroup" else "clients"
    settings = [f"q = {summary['q']:g}{' over subgroups' * (units != 'clients')}"] if summary["q"] else []
    return " with ".join(settings + [f"equal weights for {units}"] * (summary["weighting"] == "uniform"))


def _tried_q(summary: RunSummary) -> bool:
    return any(candidate["q"] for candidate in summary["candidates"])


def _moved(found: Findings, key: str) -> str:
    subject = "the mean" if key == "mean" else f"the {found.label(key)}"
    if (change := found.change(key)) is None:
        return f"{subject} cannot be compared"
    if not found.scale.shows(change):
        return f"{subject} stayed the same"
    verb = "improved" if found.sign * change > 0 else "got worse"
    return f"{subject} {verb} by {found.scale.amount(change)}" + " (within noise)" * (not found.is_clear(key))


def _are(found: Findings, finding: str, first: Sequence[ClientEntry]) -> str:
    return clients_are(first, len(found.marked[finding]))


def _unscored_reason(found: Findings) -> str:
    rows = "rows" if found.is_audit else "test rows"
    has_policy = any("min_rows = " in warning for warning in found.summary["warnings"])
    enough = ", as many as the site's policy asks for" * has_policy
    if found.scale.metric.needs_two_classes:
        return f"{found.scale.label} needs {rows} of two classes{enough}"
    if found.scale.metric.of_pairs:
        return f"the C-index needs {rows} with an event, and others that outlast it{enough}"
    return f"a score needs {rows}{enough}"
