"""auto's choices in plain sentences."""

from collections.abc import Sequence

from evenfed.errors import counted
from evenfed.search.choice import EVEN, WORST, Candidate, gain, helps_the_worst, lowers_the_mean

ONE_CLIENT = "There is one client, so it was trained on its own: fairness needs at least two."


def explain_shared(
    chosen: Candidate, simpler: Candidate, others: Sequence[Candidate], max_drop: float, given: bool
) -> str:
    """Why the shared model has its q and weighting."""
    if given:
        return f"{_named(chosen)} was given, so nothing else was tried."
    whose = "clients" if simpler.groups is None else "subgroups"
    if chosen is not simpler:
        evidence = _evidence(chosen, simpler, WORST)
        further = chosen.groups and any(gain(one, simpler)[0] > gain(chosen, simpler)[0] for one in others)
        return f"Chose {_named(chosen)} over {_named(simpler)}: the worst served {whose}' {evidence}." + (
            f" A --max-drop above {max_drop:g} would let it go further." if further else ""
        )
    if not simpler.uneven:
        why = "clients' validation losses differ no more than chance would make them"
    elif any(helps_the_worst(other, simpler) for other in others):
        why = f"whatever served the worst {whose} better cost more of the mean than --max-drop {max_drop:g}"
    else:
        why = f"on validation rows, nothing else served the worst {whose} clearly better"
    return f"Kept {_named(simpler)}: {why}."


def explain_personal(chosen: Candidate, shared: Candidate, unit: str = "proximal coefficient") -> str:
    """Why clients have personal models, or not. `unit` says what a strength is."""
    if chosen is shared:
        return "Kept one shared model: on validation rows, personal models were not clearly better."
    return f"Added personal models ({unit} {chosen.strength:g}): clients' {_evidence(chosen, shared, EVEN)}."


def explain_personal_trees(chosen: Candidate, shared: Candidate) -> str:
    """`explain_personal`, for trees."""
    if chosen is shared:
        return explain_personal(chosen, shared)
    fit = chosen.fit
    kinds = ["personal leaves" if fit.leaf_l2 else "personal intercepts"] if fit.intercept_l2 else []
    kinds += [f"{fit.own_trees} trees of each client's own"] * bool(fit.own_trees)
    instead = ", in place of the shared ones" * fit.alone
    return f"Added {' and '.join(kinds)}{instead}: clients' {_evidence(chosen, shared, EVEN)}."


def explain_model(
    linear_name: str, chosen: Candidate, linear: Candidate, blends: Sequence[Candidate], trees: int
) -> str:
    """Which of a linear model, trees and a blend was chosen, and why."""
    name, share = "linear" if linear_name == "linear" else f"linear ({linear_name})", chosen.fit.share
    if not share:
        why = "neither boosted trees nor a blend was clearly better"
        if any(lowers_the_mean(blend, linear) for blend in blends):
            why = "trees lowered the mean loss, but hurt the worst served or cost more than --max-drop"
        return f"The model is {name}: on validation rows, {why}."
    model = counted(trees, "boosted tree")
    model = model if share == 1 else f"a blend, {share:.0%} from {model} and the rest from a linear model"
    return (
        f"The model is {model}: against the linear model, clients' {_evidence(chosen, linear, EVEN)}. "
        f"The baseline is {'trees' if share == 1 else 'a blend'} too, so this gain is not called fairness."
    )


def too_costly(max_drop: float) -> str:
    """The warning for given options that auto would not have chosen."""
    return (
        "On validation rows, the q and weighting that were given cost more of the mean than "
        f"--max-drop {max_drop:g}. Leave them out to have auto stay within it."
    )


def _named(candidate: Candidate) -> str:
    weights = "equal weights" if candidate.objective.weighting == "uniform" else "weights by size"
    return f"q = {candidate.objective.q:g} with {weights}"


def _evidence(chosen: Candidate, simpler: Candidate, power: int) -> str:
    mean, error = gain(chosen, simpler, power)
    share = mean / max(abs(simpler.criterion(power)), 1e-300)
    size = "over 99%" if share > 0.99 else f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
    return f"validation loss fell by {size}, or {mean / error:.1f} standard errors"
