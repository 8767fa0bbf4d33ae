"""The clients that --holdout-clients keeps from training."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from evenfed.data.arrays import ArrayTarget
from evenfed.data.federation import Federation
from evenfed.data.keys import client_keys, mix
from evenfed.errors import InputError, counted, did_you_mean, shown
from evenfed.labels import as_text, folded

_SALT = 19  # so that the choice is not tied to a client's own split


def held_out(given: Sequence[str], clients: Sequence[str], seed: int) -> tuple[str, ...]:
    """The named clients, or a share of them that follows from the seed. A client's name comes first."""
    if not given:
        return ()
    known = {folded(name): name for name in clients} | {name: name for name in clients}
    found = {name: known.get(name) or known.get(folded(name)) or known.get(_whole(name)) for name in given}
    if len(given) == 1 and not found[given[0]] and 0 < (share := _share(given[0])) < 1:
        order = np.argsort(mix(client_keys(clients, seed), _SALT))
        chosen = {clients[index] for index in order[: max(round(share * len(clients)), 1)]}
    else:
        for name in (name for name, client in found.items() if client is None):
            raise InputError(
                f"--holdout-clients names {shown(name)}, which is no client."
                f"{did_you_mean(name, clients[:1000])} Give clients' names, or a share such as 0.2 or 20%."
            )
        chosen = set(filter(None, found.values()))
    if len(chosen) == len(clients):
        raise InputError(
            f"--holdout-clients leaves none of {counted(len(clients), 'client')} to train. Hold out fewer."
        )
    return tuple(sorted(chosen))


def without_clients(federation: Federation, names: Collection[str]) -> Federation:
    """The other clients' rows. A class that only these have is not named."""
    if not names:
        return federation
    rest = federation.subset(set(federation.clients).difference(names))
    if not rest.classes or rest.classes_stated or len(np.unique(rest.target)) == len(rest.classes):
        return rest
    task = rest.learning_task
    task, target = task.read(ArrayTarget(task.as_given(rest.target), len(rest.target), task.name))
    return replace(rest, learning_task=task, target=target)


def _share(text: str) -> float:
    with suppress(ValueError):
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    return 0.0


def _whole(text: str) -> str:
    """A data frame's 7.0 is the client 7."""
    with suppress(ValueError):
        return as_text(float(text))
    return text
