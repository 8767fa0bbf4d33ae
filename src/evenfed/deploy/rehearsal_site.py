"""One site of a rehearsal: the rows that it is handed, and the process that serves them."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import Fold
from evenfed.data.schema import Column, Features, Schema
from evenfed.data.subgroups import Subgroups
from evenfed.deploy.folders import SiteFolder
from evenfed.deploy.peers import Peers
from evenfed.errors import InputError
from evenfed.options.hooks import picklable
from evenfed.packing import pack, unpack
from evenfed.registry import TASKS
from evenfed.sites.policy import Policy
from evenfed.sites.site import Site

_ROWS, _OWN = "rows.safetensors", "own-options"


def hand_over(folder: Path, rows: Federation, own: dict[str, Any], policy: Policy | None = None) -> None:
    """Give a site its rows, and what a real one would have of its own: the user's module, loss and device.

    Those are Python objects, so they go to the child process pickled, as `multiprocessing` would send them.
    The folder is private and temporary.
    """
    features = rows.features
    features = replace(features, values=np.asarray(features.values[np.arange(len(rows.owners))]))
    (folder / _ROWS).write_bytes(pack(replace(rows, features=features, warnings=())))
    sent = {name: picklable(value) if name == "model" else value for name, value in own.items()}
    try:
        (folder / _OWN).write_bytes(cloudpickle.dumps((sent, policy)))
    except Exception as error:  # the user's code
        raise InputError(
            f"The model or the loss cannot be sent to the sites' processes ({error}). "
            "Give the model as package.module:factory."
        ) from error


def handed_site(folder: Path, name: str) -> Site:
    """The site that `hand_over` described. Its personal model is read from its folder, so it saves no run."""
    rows = unpack(
        (folder / _ROWS).read_bytes(),
        (Federation, Features, Schema, Column, Fold, Subgroups, *TASKS.values()),
    )
    own, policy = cloudpickle.loads((folder / _OWN).read_bytes())
    say = partial(print, flush=True)
    return Site(name, folder, lambda _: rows, lambda *_: None, say, own, lambda: policy, Peers(folder))


def play_site(path: Path) -> None:
    """Serve until stopped, and leave no row behind, even if the rehearsal itself was killed."""
    from evenfed.deploy.joining import join

    folder = SiteFolder(path)
    site = handed_site(path, folder.name)
    try:
        join(folder, site)
    except SystemExit:
        shutil.rmtree(path, ignore_errors=True)
