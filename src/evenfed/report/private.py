"""What a private run says of itself: its verdict, its guarantee and its reasons."""

from evenfed.errors import counted
from evenfed.options import TrainOptions
from evenfed.options.privacy import CLIENT, ROW
from evenfed.report.findings import Findings
from evenfed.report.skill import base_rate, subject
from evenfed.report.tables import Table
from evenfed.report.words import INTERVAL, NAMED, capitalised, named_clients
from evenfed.summary import Privacy, RunSummary

COUNTS_HAVE_NOISE = "Counts hold privacy's noise. Ranges and values are the schema's."
NO_EVENT = "Under --epsilon there are no figures by class, so --positive and --threshold were not used."
ROWS_NOT_GROUPS = (
    "Under --epsilon a row is protected, and not its --group: one of k rows has about k times the ε."
)
_NO_CHOICE = (
    "q is 0, since trying others would split ε among their models. To choose one, rehearse with "
    "evenfed compare --epsilon on data that you may see, and pass --q."
)
_ONE_SIDED = 80  # percent right by guessing, from which accuracy says little


def unchecked(file: str, mark: str) -> str:
    return (
        f"The schema {file} is still marked as a draft. What it says is not protected, and a draft says it "
        f"of the rows. Have a person check it, and delete the line that starts with {mark}."
    )


def drowned(unit: str) -> str:
    return (
        f"There are too few {unit}s to count through the noise, so the model is mostly noise too. "
        f"Raise --epsilon, bring more {unit}s, or check the target's values in the schema."
    )


def reasons_for_rows(options: TrainOptions, rounds: int, share_noise: bool) -> list[str]:
    reasons = [
        f"For each of {counted(rounds, 'step')}, every client sent the sum of its rows' clipped gradients, "
        "with noise, and took no local step. The clip and the steps follow from the schema and noisy sums."
    ]
    if not share_noise:
        reasons.append(
            "Each client added all of its own noise, so the smallest count for less than their rows. "
            "With --secure, clients share the noise and every row counts."
        )
    return reasons + _on_q(options)


def reasons_for_clients(options: TrainOptions, rounds: int, rate: float) -> list[str]:
    drawn = "every client trained" if rate == 1 else f"each client trained with a chance of {rate:.3g}"
    clipped = "Updates were clipped at about their median length, and only their sum with noise was used."
    return [f"In each of {counted(rounds, 'round')}, {drawn}. {clipped}", *_on_q(options)]


def _on_q(options: TrainOptions) -> list[str]:
    return [_NO_CHOICE] * (options.algorithm == "auto" and options.q is None)


def verdict(summary: RunSummary) -> list[str]:
    found, privacy = Findings(summary), summary["privacy"]
    assert privacy is not None
    if found.test["mean"] is not None:
        who = _tenth(found) if privacy["unit"] == CLIENT else _who(found)
        return [_skill(found), who, guarantee(privacy)]
    pooled = _pooled(found)
    few = (
        "there are too few clients with test rows"
        if privacy["unit"] == CLIENT
        else "each has too few test rows"
    )
    return [
        f"{subject(found)} has no score at any client, since {few} to show through the noise.{pooled}",
        "So nothing can be said about who is left behind. Raise --epsilon or the test share of --split.",
        guarantee(privacy),
    ]


def guarantee(privacy: Privacy) -> str:
    if privacy["unit"] == ROW:
        change, public = "one row", "The schema and the clients' names are public."
    else:
        change, public = "one client with all its rows", "The schema is public."
    trust = {
        "each site": "Each site added its own noise.",
        "all sites together": "The sites shared the noise, so each relies on the others and on the server.",
        "the server": "The server added the noise, and was trusted with clients' updates.",
    }
    return (
        f"The model and every figure here are differentially private, with ε = {privacy['epsilon']:g} and "
        f"δ = {privacy['delta']:g}, for adding or removing {change}. {public} {trust[privacy['noise_by']]}"
    )


def spending(privacy: Privacy) -> Table:
    rows = (
        [
            one["name"],
            one["rows"],
            f"{100 * privacy['spent'][one['name']]:.3g}%",
            f"{one['times']:,}",
            f"{one['noise']:.4g}",
            f"{one['sampling']:.3g}",
        ]
        for one in privacy["releases"]
    )
    return Table(["release", "rows", "share", "times", "noise", "sampling"], rows, words=["rows"])


def _interval(found: Findings, key: str) -> str:
    return f"({INTERVAL} {found.scale.between(found.uncertainty['test'][key])})"


def _pooled(found: Findings) -> str:
    if found.test["pooled"] is None:
        return ""
    score = found.scale.score(found.test["pooled"])
    return f" Over all rows, {found.scale.label} is {score} {_interval(found, 'pooled')}."


def _skill(found: Findings) -> str:
    scale, (low, high) = found.scale, found.uncertainty["skill"]
    standing = (
        "clearly better than" if low > 0 else "clearly worse than" if high < 0 else "not clearly better than"
    )
    guess = "a constant answer at each" + ", which its noisy counts make a weak guess" * (
        not found.is_anonymous
    )
    over = f"over {counted(len(found.scored), 'client')}" if found.scored else "over clients"
    said = (
        f"{subject(found)} is {standing} guessing: {scale.label} averages {scale.score(found.test['mean'])} "
        f"{over} {_interval(found, 'mean')}, against {scale.score(found.no_skill['mean'])} for {guess}."
        f"{_pooled(found)}"
    )
    is_binary = len(found.summary["data"]["classes"] or ()) == 2
    if (
        is_binary
        and found.summary["metric"] == "accuracy"
        and low <= 0
        and found.no_skill["mean"] >= _ONE_SIDED
    ):
        said += (
            " With one class so common, accuracy says little: --metric auc or balanced-accuracy says more."
        )
    return said


def _who(found: Findings) -> str:
    sentences = ["Only one client has a score, so fairness cannot be judged."]
    if len(found.scored) > 1:
        count = len(found.marked["behind"])
        names = named_clients(found.worst(NAMED, "behind"), count)
        behind = f"{names} {'are' if count > 1 else 'is'} clearly behind"
        behind += f", but {base_rate(found)}" if found.marked["base_rate"] else ""
        sentences = [f"{capitalised(behind)}.", f"{found.worst_tenth()}."]
    if unscored := found.uncertainty["unscored"]:
        why = "too few test rows" + " of some class" * found.scale.metric.needs_two_classes
        why = "no answer, or " * bool(found.run and found.run["faults"]) + why
        sentences.append(
            f"The figures leave out {counted(unscored, 'client')} with {why} to show through the noise. "
            "Small clients are often the worst served, so this may flatter the model."
        )
    return " ".join(sentences)


def _tenth(found: Findings) -> str:
    return (
        f"{found.worst_tenth()}. That is on each one's few test rows, whose luck makes a tenth look more "
        "extreme. No client is named or scored by itself, as that would give it away."
    )
