"""A finished run."""

import os
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.data.checks.cells import new_cell_warnings
from evenfed.data.new_rows import Rows, load_new_rows
from evenfed.data.schema import Features
from evenfed.errors import InputError
from evenfed.exchange import Vector
from evenfed.exchange.model import Model
from evenfed.families.family import family_of
from evenfed.labels import as_column, as_text, folded, is_missing
from evenfed.options.data import FileOptions
from evenfed.options.fields import sort_keywords
from evenfed.options.output import FolderOptions
from evenfed.options.predict import PredictOptions
from evenfed.progress import QUIET
from evenfed.runs import storage
from evenfed.runs.client_history import client_history_rows
from evenfed.runs.folder import claim, write_results
from evenfed.runs.storage import StoredModel
from evenfed.runs.survival_at import SurvivalAt
from evenfed.summary import RunSummary
from evenfed.tasks.losses import softmax
from evenfed.tasks.task import with_offsets

_UNTRAINED_LAYERS = (
    "This run's local layers are trained only for each client, so rows that get the shared model get them "
    "untrained. Name each row's client; at real sites, predict from the site's own run folder."
)


class Run:
    """A trained model with its metrics. `evenfed.train` and `evenfed.load` return one.

    `summary` is what `run.json` holds, and `history` the rows of `history.csv`.
    """

    def __init__(
        self, summary: RunSummary, history: list[dict[str, Any]], stored: StoredModel, layout: Model
    ) -> None:
        self.summary, self.history = summary, history
        self._stored, self._layout, self._task = stored, layout, stored.encoder.task
        self._vector: Vector = layout.from_tensors(stored.tensors)
        self._folder: Path | None = None
        self._predictions: str | None = None  # the text of predictions.csv
        self._client_history: bytes | None = None

    @property
    def classes(self) -> np.ndarray | None:
        """The labels in sorted order, as `predict_proba` has its columns; None for regression."""
        return np.array(self._task.classes) if self._task.classes else None

    @cached_property
    def model(self) -> Any:
        """The shared model: a trained copy of a module, or a linear `weight` and `bias`, and any `trees`."""
        return self._layout.export(self._vector)

    @cached_property
    def client_history(self) -> list[dict[str, Any]] | None:
        """The rows of `client_history.csv`, if the run was trained with `track_clients`."""
        try:
            return None if self._client_history is None else client_history_rows(self._client_history)
        except ValueError as error:
            raise InputError(f"{storage.CLIENT_HISTORY} is damaged ({error}). Copy it again.") from error

    def predict(
        self, X: Any, clients: Any = None, *, shared: bool = False, at: Any = None, **reading: Any
    ) -> np.ndarray:
        """A label or a number for each row of an array, a data frame or a file.

        A row of a known client gets its personal model. `clients` names each row's client, or one for all;
        a table's own client column serves too. With `shared`, every row gets the shared model.
        Of a survival run it is the log relative hazard; or with the times `at`, a column for each time of
        the chance to be free of the event then.
        Other keywords say how a file is read, as in `evenfed.read`: `sheet`, `decimal`, `data_dir` and so on.
        """
        if at is None:
            return self._task.decode(self._outputs_for(X, clients, shared, reading)[0])
        survival = SurvivalAt(self._stored, PredictOptions(at=at, shared=shared), QUIET.warn)
        return survival.of(*self._outputs_for(X, clients, shared, reading, for_baselines=True))

    def predict_proba(
        self, X: Any, clients: Any = None, *, shared: bool = False, **reading: Any
    ) -> np.ndarray:
        """Each row's probability of each class. The arguments are those of `predict`."""
        if not self._task.loss(self._stored.spec["name"]).gives_probabilities:
            raise InputError(
                f"This run's model ({self.summary['model']}) gives no probabilities. Use predict."
            )
        return softmax(self._outputs_for(X, clients, shared, reading)[0])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, report: bool = True) -> None:
        """Write the run folder. One that already holds a run is replaced only with `overwrite`."""
        if self._folder and storage.PREDICTIONS in storage.optional_files(self._folder):
            self._predictions = (
                self._predictions or (self._folder / storage.PREDICTIONS).read_bytes().decode()
            )
        names = *storage.FILES, *self._optional_files()
        with claim(FolderOptions(out=Path(path), overwrite=overwrite), names) as folder:
            self._write(folder, report)

    def __repr__(self) -> str:
        summary = self.summary
        clients = (
            summary["data"]["clients"]
            if "site" in summary or summary.get("privacy")
            else len(summary["clients"])
        )
        about = f"{summary['algorithm']} on {clients:,} clients"
        metrics = ((key, summary["test"][key]) for key in ("mean", "worst10"))
        shown = ", ".join(f"{key} {value:.4g}" for key, value in metrics if value is not None)
        return f"<Run of {about}: {summary['metric']} {shown}>"

    def _repr_html_(self) -> str:
        from evenfed.report.page import notebook

        return notebook(self.summary, self.history)

    def _write(self, folder: Path, report: bool) -> None:
        write_results(folder, self._files(folder, report))
        self._folder = folder

    def _files(self, folder: Path, report: bool) -> dict[str, bytes | str | None]:
        from evenfed.report import clients_table
        from evenfed.report.coefficients import coefficients_csv
        from evenfed.report.page import render

        history = storage.history_text(self.history)
        return {
            **dict.fromkeys(storage.optional_files(folder)),  # an earlier run's are removed
            **self._optional_files(),
            storage.MODEL: storage.model_bytes(self._stored, self.summary, history),
            storage.CLIENTS: clients_table(self.summary),
            storage.HISTORY: history,
            storage.COEFFICIENTS: coefficients_csv(self.summary),
            storage.PAGE: render(self.summary, self.history) if report else None,
            storage.SUMMARY: storage.summary_text(self.summary),  # last: it marks the run as finished
        }

    def _optional_files(self) -> dict[str, bytes | str]:
        files = (storage.PREDICTIONS, self._predictions), (storage.CLIENT_HISTORY, self._client_history)
        return {name: content for name, content in files if content is not None}

    def _outputs_for(
        self, source: Any, clients: Any, shared: bool, reading: dict[str, Any], for_baselines: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """With each row's client, where rows name any. The shared model needs those only `for_baselines`."""
        data_dir, seed = reading.pop("data_dir", None), self.summary["seed"]
        (options,) = sort_keywords(reading, FileOptions)
        schema = self._stored.encoder.schema
        rows = load_new_rows(source, schema, options, seed=seed, data_dir=data_dir and Path(data_dir))
        clients = self._clients_of(rows) if clients is None else clients
        is_unused = clients is None or (shared and not for_baselines)
        owners = None if is_unused else self._owners(clients, len(rows.features.codes))
        outputs = self._row_outputs(rows, None if shared else owners)
        for warning in new_cell_warnings(rows.features, self._stored.encoder, rows.place):
            QUIET.warn(warning)
        return outputs, owners

    def _row_outputs(self, rows: Rows, owners: np.ndarray | None) -> np.ndarray:
        exposures = rows.exposures if self._task.has_exposure else None
        return with_offsets(
            self._outputs(rows.features, owners), None if exposures is None else np.log(exposures)
        )

    def _clients_of(self, rows: Rows) -> Any:
        """Each row's client. In a site's own folder, rows that name none are the site's."""
        if rows.clients is None and "site" in self.summary:
            import polars as pl

            return pl.Series([self.summary["site"]]).new_from_index(0, len(rows.features.codes))
        return rows.clients

    def _outputs(self, features: Features, owners: np.ndarray | None) -> np.ndarray:
        inputs, personal = self._stored.encoder.encode(features), self._stored.personal
        if "local_layers" in self._stored.spec and (personal is None or owners is None or (owners < 0).any()):
            QUIET.warn(_UNTRAINED_LAYERS)
        if personal is None or owners is None:
            return self._layout.outputs(self._vector, inputs)
        slots = np.full(len(self.summary["clients"]) + 1, -1)
        slots[personal.clients] = np.arange(len(personal.clients))
        return self._layout.outputs(self._vector, inputs, personal, slots[owners])

    def _owners(self, clients: Any, rows: int) -> np.ndarray:
        """Each row's index among the run's clients, or -1."""
        names = [entry["client"] for entry in self.summary["clients"]]
        known = {name: index for index, name in enumerate(names)}
        if self._stored.encoder.schema.kind == "table":  # where training took spellings as one client
            known = {folded(name): index for name, index in known.items()} | known

        @cache
        def place(client: Any) -> int:
            name = as_text(client)
            return -1 if is_missing(client) else known.get(name, known.get(folded(name), -1))

        if np.isscalar(clients):
            return np.full(rows, place(clients))
        return np.fromiter(map(place, as_column(clients, "clients", rows).tolist()), np.int64, rows)


def load(path: str | os.PathLike[str], model: Any = None, *, device: str = "cpu") -> Run:
    """Open a run folder. No code that it names is run, so for a module of your own, pass it as `model`."""
    folder = Path(path)
    summary = storage.read_summary(folder)
    history = storage.read_history(folder)
    stored = storage.read_model(folder, summary)
    try:
        layout = family_of(stored.spec).restore(stored.spec, stored.encoder, model, device)
        run = Run(summary, history, stored, layout)
        if stored.personal is not None:
            layout.check_personal(run._vector, stored.personal)
    except InputError as error:
        raise InputError(f"{folder / storage.MODEL}: {error}") from error
    run._folder = folder
    if storage.CLIENT_HISTORY in storage.optional_files(folder):
        run._client_history = (folder / storage.CLIENT_HISTORY).read_bytes()
    return run
