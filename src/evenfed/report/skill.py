"""The verdict's first point: what the model predicts, and whether it does so better than guessing."""

import re
import shlex

import numpy as np

from evenfed.labels import as_text
from evenfed.metrics.diagnostics import Judgement
from evenfed.report.findings import Findings, skill_of
from evenfed.report.words import NAMED, Scale, class_label, column_of, named_clients, shortened, target_of
from evenfed.summary import PooledEvaluation

_MODELS = {
    "trees": "the model of boosted trees",
    "blend": "the blend of trees and a linear model",
    "module": "the PyTorch model",
}
_LEAK = re.compile(r"flatter(s|ing)? the scores|gives the target away")  # as the checks of data word it
_FEW_ROWS = 30
_PERCENT = Scale("auc")


def skill(found: Findings, judgement: Judgement) -> str:
    """Skill comes before fairness: gaps under a model that only guesses say nothing of the model."""
    first = f"{subject(found)} is {_standing(found, judgement)}: {_beside_guessing(found, judgement)}"
    if not judgement.beats_guessing and found.marked["base_rate"]:
        first += f", and {base_rate(found)}"
    sentences = [f"{first}."]
    if _has_hindsight(found, judgement):
        sentences.append(
            "That guess has seen each client's few rows, which favours it; "
            "the model clearly beats one guess for all."
        )
    if judgement.beats_guessing and any(map(_LEAK.search, found.summary["warnings"])):
        sentences.append("The data may flatter these scores: read the warnings before you trust them.")
    if found.is_audit and found.task.has_events and (found.uncertainty["test"]["mean"][1] or 50) < 50:
        sentences.append(
            "Its scores look reversed: a higher one must mean an earlier event. "
            "If they are times or chances of survival, audit their negatives."
        )
    if risk := found.evaluation:
        sentences += [_ranking(found, judgement, risk), _alarms(found, risk) * found.is_rare]
    return " ".join(filter(None, sentences))


def subject(found: Findings) -> str:
    """'At predicting whether "died" is "yes", the logistic model'."""
    target = target_of(found.summary["data"])
    if found.evaluation:
        target = f"whether {target} is {class_label(found.evaluation['positive'])}"
    if found.task.has_events and (event := column_of(found.summary["data"], "event")):
        target = f"the time to {event}"
    if found.run is None:
        return f'At predicting {target}, the model in column "{shortened(found.model_name, 60)}"'
    model = found.run["model"]
    return f"At predicting {target}, {_MODELS.get(model, f'the {model} model')}"


def base_rate(found: Findings) -> str:
    """Of the clients that are behind only as far as guessing is."""
    count = len(found.marked["base_rate"])
    names = named_clients(found.worst(NAMED, "base_rate"), count)
    gap, verb = ("gaps", "are") if count > 1 else ("gap", "is")
    return f"the {gap} of {names} {verb} only {found.cause_of_gap(count > 1)}"


def _standing(found: Findings, judgement: Judgement) -> str:
    if judgement.beats_guessing:
        return "clearly better than guessing"
    if judgement.constant:
        return "no better than guessing, since it gives all of a client's rows one answer"
    gain = max(skill_of(found.summary, found.summary["metric"]) or 0, 0)
    return "not clearly better than guessing" if found.scale.shows(gain) else "no better than guessing"


def _beside_guessing(found: Findings, judgement: Judgement) -> str:
    scale, clients = found.scale, len(found.scored)
    ours, guessed = scale.score(found.test["mean"]), scale.score(found.no_skill["mean"])
    guess = f"always answering {_commonest(found)}"
    if found.guesses_outputs:
        guess = "giving all of a client's rows the model's mean output there"
    elif found.task.has_events:
        guess = "giving every row the same risk"
    elif not found.has_classes:
        guess = f"always answering a client's {'rate' if found.task.has_exposure else 'mean'}"
    elif scale.metric.ranks or not scale.metric.percent:
        guess = "giving every row its client's base rate"
    figures = f"averages {ours} over {clients:,} clients" if clients > 1 else f"is {ours}"
    sentence = f"{scale.label} {figures}, against {guessed} for {guess}"
    if judgement.beats_guessing or judgement.constant or (found.uncertainty["skill"][0] or 0) <= 0:
        return sentence
    return f"{sentence}, but another constant answer does about as well"


def _has_hindsight(found: Findings, judgement: Judgement) -> bool:
    """An audit's guess comes from the audited rows."""
    if not found.is_audit or judgement.beats_guessing or judgement.constant or not judgement.beats_one_guess:
        return False
    return bool(np.median([client["test"] for client in found.scored]) < _FEW_ROWS)


def _commonest(found: Findings) -> str:
    """By name, if one of two classes is every client's guess."""
    if found.evaluation and found.summary["metric"] == "accuracy":
        risks = [(one, one["evaluation"]) for one in found.scored]
        rates = np.array([100 * risk["events"] / one["test"] for one, risk in risks if risk])
        guessed = np.array([one["no_skill"] for one in found.scored], float)
        for label, right in ((_other_class(found), 100 - rates), (found.evaluation["positive"], rates)):
            if np.allclose(guessed, right):
                return class_label(label)
    return "a client's commonest class"


def _ranking(found: Findings, judgement: Judgement, risk: PooledEvaluation) -> str:
    """Over all rows, clients' base rates alone can give a high AUC, so the one within clients decides."""
    if judgement.auc is None or risk["auc"] is None:
        return ""
    within = _PERCENT.score(judgement.auc)
    if judgement.ranking < 0:
        said = f"Its scores look reversed: rows of {class_label(risk['positive'])} rank last (AUC {within})."
        if not judgement.assumed_class:
            return said
        other = _other_class(found)
        return f"{said} If they are for {class_label(other)}, pass --positive {shlex.quote(as_text(other))}."
    if judgement.beats_guessing and not found.is_rare:
        return ""
    if not judgement.ranking:
        chance = f"Within clients, its ranking of risk is not clearly better than chance (AUC {within})."
        return "" if found.scale.metric.ranks else chance
    does, pooled = "ranks" if judgement.beats_guessing else "does rank", _PERCENT.score(risk["auc"])
    return f"It {does} risk better than chance: AUC is {pooled} over all rows, and {within} within clients."


def _alarms(found: Findings, risk: PooledEvaluation) -> str:
    rate, is_event_rare = 100 * found.event_rate, found.event_rate < 0.5
    said = f"The outcome is {'rare' if is_event_rare else 'the rule'}, at {_PERCENT.score(rate)} of rows"
    if ratio := risk["observed_expected"]:
        said += f", where the model expects {_PERCENT.score(rate / ratio)}"
    if risk["sensitivity"] is None:
        return f"{said}."
    who = "It" if risk["brier"] is None else f"From a risk of {100 * risk['threshold']:g}%, it"
    said += f". {who} flags {_PERCENT.score(risk['sensitivity'])} of these cases"
    if is_event_rare and risk["ppv"] is not None:
        said += f", and {_PERCENT.score(risk['ppv'])} of its flags are right"
    elif not is_event_rare and risk["specificity"] is not None:
        said += f", and clears {_PERCENT.score(risk['specificity'])} of the others"
    return f"{said}."


def _other_class(found: Findings) -> object:
    assert found.evaluation is not None
    return next(one for one in found.summary["data"]["classes"] or () if one != found.evaluation["positive"])
