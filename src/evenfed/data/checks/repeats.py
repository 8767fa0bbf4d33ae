"""Copies of rows, and groups, on both sides of the split."""

import numpy as np
from numpy.typing import NDArray

from evenfed.data.copies import find_copies
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST
from evenfed.data.split import assign_folds
from evenfed.errors import counted


def repeat_warnings(federation: Federation, parts: NDArray[np.int8], seed: int) -> list[str]:
    return [said for said in (_of_copies(federation, parts, seed), _of_groups(federation, parts)) if said]


def _of_copies(federation: Federation, parts: NDArray[np.int8], seed: int) -> str | None:
    owners, originals = federation.owners, federation._copies
    outcome = "No test row has a copy in training."
    if originals is not None and all(
        one is None for one in (federation.parts, federation.groups, federation.keys)
    ):
        outcome = "Copies were kept on one side of the split."
    if originals is None and len(federation.clients) > 1 and federation._has_columns:
        # Copies under other clients cannot be kept together: a client's split follows from its own rows.
        originals = find_copies(federation.features, federation._first_target, np.zeros_like(owners))
    if originals is None:
        return None
    copied = originals != np.arange(len(originals))
    leaked = seen_in_training(originals, parts)
    if fold := federation.fold:  # one fold of rows stands for folds of clients
        sides = assign_folds(federation, seed) if fold.count > 1 else owners
        leaked = np.isin(originals, originals[sides != sides[originals]])
    if seen := leaked.sum():
        outcome = f"The split puts a copy of {counted(seen, 'test row')} in training, flattering the scores."
    whose = ", some under another client" if (owners[originals] != owners).any() else ""
    return (
        f"{counted(copied.sum(), 'row is a copy', 'rows are copies')} of earlier rows{whose} "
        f"(first at {federation._place(int(copied.argmax()))}). {outcome} "
        "Remove the copies, unless they are separate cases."
    )


def _of_groups(federation: Federation, parts: NDArray[np.int8]) -> str | None:
    if federation.groups is None or federation.parts is None:
        return None
    leaked = seen_in_training(federation.owners.astype(np.int64) << 32 | federation.groups, parts)
    if not leaked.any():
        return None
    (name,) = [f'"{column}"' for column in federation.schema.names("group")] or ["group"]
    return (
        f"The given split has {counted(leaked.sum(), 'test row')} whose {name} is in training too "
        f"(first at {federation._place(int(leaked.argmax()))}), which flatters the scores. "
        "Correct the split, or leave it out so that --group can make one."
    )


def seen_in_training(units: np.ndarray, parts: NDArray[np.int8]) -> NDArray[np.bool_]:
    """The test rows whose unit also has training or validation rows."""
    return (parts == TEST) & np.isin(units, units[parts != TEST])
