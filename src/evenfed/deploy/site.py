"""A `Site` on its own file, which ends each run with a run folder of its own."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.federation import Federation
from evenfed.deploy.folders import SiteFolder, policy_of
from evenfed.deploy.peers import Peers
from evenfed.errors import InputError
from evenfed.options import DataOptions
from evenfed.options.data import FileOptions
from evenfed.options.deploy import SiteOptions
from evenfed.sites.messages import Deliver
from evenfed.sites.policy import FILE
from evenfed.sites.record import check_record
from evenfed.sites.site import Site
from evenfed.sites.store import KeptOutputs
from evenfed.summary import RunSummary


def join_with_file(
    path: Path, file: Path, saved: FileOptions, own: SiteOptions, say: Callable[[str], None]
) -> None:
    """`evenfed deploy join`. Bad input is refused before Flower is loaded."""
    from evenfed.data.leaf import leaf_path
    from evenfed.data.tables import load_table

    folder = SiteFolder(path)
    if own.model is not None and ":" not in own.model:
        raise InputError(
            "The server chooses among the built-in models. Here, --model takes package.module:factory."
        )
    policy_of(path)
    if not leaf_path(file):
        load_table(file, saved)  # a wrong path should not wait for the first run
    check_record(path)
    if not (path / FILE).exists():
        say(f"Warning: {path} has no {FILE}. `evenfed deploy preview` shows what it allows without one.")
    from evenfed.deploy.joining import join

    join(folder, site_on_file(folder.name, path, file, saved, own, say))


def site_on_file(
    name: str, folder: Path, file: Path, saved: FileOptions, own: SiteOptions, say: Callable[[str], None]
) -> Site:
    def read(reading: dict[str, Any]) -> Federation:
        from evenfed.sites.site_file import read_site_file  # most messages need no table reader

        given = {key: reading[key] for key in reading.keys() - {"allowed", "public"}}
        options = DataOptions(**given | saved.given())
        return read_site_file(file, name, options, own.share_names, reading["allowed"], reading["public"])

    learning = replace(own, share_names=()).given()
    deliver = partial(_write_run, folder, say)
    return Site(name, folder, read, deliver, say, learning, partial(policy_of, folder), Peers(folder))


def _write_run(
    folder: Path, say: Callable[[str], None], call: Deliver, backend: LocalBackend, kept: KeptOutputs
) -> None:
    """The server's summary and shared model, with what only this site has, such as its personal model."""
    from evenfed.runs.folder import folder_stem
    from evenfed.runs.predictions import predictions_text
    from evenfed.runs.run import Run
    from evenfed.runs.storage import StoredModel
    from evenfed.runs.survival import survival_of

    name, model, personal = backend.roster.names[0], backend.model.delivered(call.model), None
    summary: RunSummary = json.loads(call.summary) | {"site": name}
    names = [entry["client"] for entry in summary["clients"]]
    if summary["personalized"] and backend.personal is not None and len(backend.personal.clients):
        personal = replace(backend.personal, clients=np.array([names.index(name)]))
    folds = kept.folds() if backend.task.has_events else []
    baselines, summary["survival"] = survival_of(backend, call.model, personal is not None, folds)
    baselines = baselines.placed(names.index(name), len(names)) if baselines and name in names else None
    stored = StoredModel(model.spec, backend.data.encoder, model.to_tensors(call.model), personal, baselines)
    stem = folder_stem(call.name)
    paths = (folder / "runs" / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    path = next(path for path in paths if not path.exists())
    run = Run(summary, call.history, stored, model)
    run._predictions = predictions_text([rows], model.spec["name"]) if (rows := kept.predictions()) else None
    run.save(path, report=call.report)
    say(f"The run has ended. Its {'personal' if personal else 'shared'} model for this site is in {path}.")
