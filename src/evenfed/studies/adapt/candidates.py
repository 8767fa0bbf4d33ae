"""The personal models that a new client tries, as the requests that fit them in training."""

from dataclasses import replace
from typing import Any, NamedTuple

from evenfed.errors import InputError
from evenfed.exchange import Personalize, Work
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.families.family import family_of
from evenfed.runs.run import Run
from evenfed.search.linear import PROXIMAL_TERMS
from evenfed.search.network import EPOCHS
from evenfed.training.named import DEFAULT_BATCH

# From mild to bold. The proximal term is for the linear part of a blend.
_TREE_FITS = (
    LocalFit(proximal=300.0, intercept_l2=300.0),
    LocalFit(proximal=100.0, intercept_l2=30.0),
    LocalFit(proximal=30.0, intercept_l2=30.0, leaf_l2=300.0),
    LocalFit(proximal=10.0, intercept_l2=30.0, leaf_l2=30.0),
    LocalFit(proximal=3.0, intercept_l2=30.0, leaf_l2=3.0),
    LocalFit(proximal=1.0, intercept_l2=30.0, leaf_l2=0.3),
    LocalFit(proximal=3.0, anchor=0.3, own_trees=40, alone=True),
)
_STEP = 0.05  # of a network whose run took no local steps


class Candidate(NamedTuple):
    settings: dict[str, Any]  # as a summary names them; none for the shared model
    request: Personalize | PersonalizeTrees | None


def candidates_for(run: Run) -> tuple[list[Candidate], int]:
    """The shared model and its challengers, and the place of the one that the run gave its own clients."""
    family = family_of(run._stored.spec)
    tried, usual = (_tree_fits if _has_trees(run) else _proximal if family.solves_personal else _epochs)(run)
    by_settings = {tuple(one.settings.items()): one for one in (Candidate({}, None), *tried, *usual)}
    found = list(by_settings.values())
    return found, [one.settings for one in found].index(usual[0].settings) if usual else 0


def _has_trees(run: Run) -> bool:
    return len(run._vector) > run._layout.size


def _proximal(run: Run) -> tuple[list[Candidate], list[Candidate]]:
    def candidate(term: float, anchor: float) -> Candidate:
        request = Personalize(run._vector, (term,), keep=True, anchor=anchor)
        return Candidate(LocalFit(proximal=term, anchor=anchor).settings(), request)

    own = _own_fit(run)
    tried = [candidate(term, anchor) for anchor, terms in PROXIMAL_TERMS.items() for term in terms]
    return tried, [candidate(own.proximal, own.anchor)] if own.proximal else []


def _tree_fits(run: Run) -> tuple[list[Candidate], list[Candidate]]:
    own = _own_fit(run)

    def candidate(fit: LocalFit) -> Candidate:
        fit = replace(fit, share=own.share) if own.share < 1 else fit.of_trees()
        return Candidate(replace(fit, share=1.0).settings(), PersonalizeTrees(run._vector, (fit,), keep=True))

    return list(map(candidate, _TREE_FITS)), [candidate(own)] * own.is_personal


def _epochs(run: Run) -> tuple[list[Candidate], list[Candidate]]:
    summary, settings = run.summary, run.summary["settings"]
    if "local_layers" in settings:
        raise InputError(
            "This run has --local-layers, so it has no whole shared model to adapt. "
            "Train again with the new client, or without --local-layers."
        )
    local = {name: settings[name] for name in ("optimizer", "momentum", "clip") if name in settings}
    if summary.get("privacy"):  # its clip bounds a client's update, and not a batch's gradient
        local.pop("clip", None)
    work = Work(summary["lr"] or _STEP, 1, settings.get("batch_size", DEFAULT_BATCH), summary["l2"], **local)

    def candidate(epochs: int) -> Candidate:
        return Candidate({"personal_epochs": epochs}, Personalize(run._vector, (epochs,), work, keep=True))

    own = settings.get("personal_epochs")
    return list(map(candidate, EPOCHS)), [candidate(own)] if own else []


def _own_fit(run: Run) -> LocalFit:
    """Undo `LocalFit.settings`."""
    said = run.summary["settings"].get
    return LocalFit(
        share=said("tree_share", 1.0),
        proximal=said("personal_pull"),
        anchor=said("personal_anchor", 1.0),
        intercept_l2=said("intercept_l2"),
        leaf_l2=said("leaf_l2"),
        own_trees=said("own_trees", 0),
        alone=said("own_trees_only", False),
    )
