"""A stored run's predictions for a file, as a table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.checks.cells import new_cell_warnings
from evenfed.data.checks.unseen import unseen_categories
from evenfed.data.new_rows import Rows, load_new_rows
from evenfed.errors import InputError, some_names
from evenfed.files import write_out
from evenfed.options.data import FileOptions
from evenfed.options.predict import PredictOptions
from evenfed.runs import storage
from evenfed.runs.run import Run, load
from evenfed.runs.survival_at import SurvivalAt
from evenfed.spreadsheet import csv_text


def predict_file(
    folder: Path, source: str, options: PredictOptions, reading: FileOptions, note: Callable[[str], None]
) -> str | None:
    """The CSV; or nothing, once it is written to `options.out`."""
    if options.out:
        names = *storage.FILES, *storage.optional_files(folder)
        _check_out(options.out, [Path(source), *(folder / name for name in names)])
    run = load(folder, options.model, device=options.device)
    survival = SurvivalAt(run._stored, options, lambda text: note(f"Warning: {text}")) if options.at else None
    encoder, seed = run._stored.encoder, run.summary["seed"]
    rows = load_new_rows(source, encoder.schema, reading, seed=seed, data_dir=options.data_dir)
    rows = replace(rows, clients=run._clients_of(rows))
    kept = _kept_columns(rows.table, options.keep)
    owners = None if rows.clients is None else run._owners(rows.clients, len(rows.clients))
    outputs = run._row_outputs(rows, None if options.shared else owners)
    made = encoder.task.columns(outputs, run._stored.spec["name"])
    if survival:
        chances = zip(options.at, survival.of(outputs, owners).T, strict=True)
        made |= {f"survival_{time}": pl.Series(one, nan_to_null=True) for time, one in chances}
    if clash := kept.keys() & made.keys():
        raise InputError(
            f"--keep {some_names(sorted(clash))} has the name of an output column. Rename it first."
        )
    for warning in _warnings(run, rows):
        note(f"Warning: {warning}")
    if not options.shared and run.summary["personalized"] and (remark := _who_is_shared(run, rows, owners)):
        note(remark)
    table = pl.DataFrame(kept | made)
    if options.out is None:
        return csv_text(table)
    _write(table, options.out)
    return None


def stopped_warning(run: Run) -> str:
    return f"This run did not finish, and its last good model is used. {run.summary['stopped']}"


def _check_out(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() in (".xlsx", ".xls", ".json", ".gz"):
        raise InputError(f"--out writes CSV, or Parquet if its name ends in .parquet. Rename {out}.")
    for path in inputs:
        if out.is_file() and path.is_file() and out.samefile(path):
            raise InputError(f"--out would replace {path}, which is an input. Choose another file.")


def _kept_columns(table: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if names and table is None:
        raise InputError("--keep copies the columns of a table, and this data is not one.")
    return {column: table.text(column) for column in (table.require(name, "--keep") for name in names)}


def _warnings(run: Run, rows: Rows) -> Iterator[str]:
    if run.summary["stopped"]:
        yield stopped_warning(run)
    if rows.table is not None:
        yield from rows.table.warnings
    encoder = run._stored.encoder
    yield from unseen_categories(rows.features, encoder.schema, encoder.categories)
    yield from new_cell_warnings(rows.features, encoder, rows.place)


def _who_is_shared(run: Run, rows: Rows, owners: np.ndarray | None) -> str | None:
    if run._stored.personal is None:
        return "This folder has the shared model only: personal models stay in each site's own folder."
    if rows.clients is None or owners is None:
        column = some_names(run._stored.encoder.schema.names("client") or ["client"])
        return f"The data has no column {column}, so every row got the shared model."
    unknown = rows.clients.filter(owners < 0)
    if unknown.is_empty():
        return None
    names = some_names(unknown.fill_null("").unique(maintain_order=True))
    return f"{len(unknown):,} of {len(owners):,} rows got the shared model: the run does not know {names}."


def _write(table: pl.DataFrame, out: Path) -> None:
    content: bytes | str
    if out.suffix.lower() == ".parquet":
        table.write_parquet(buffer := BytesIO())
        content = buffer.getvalue()
    else:
        content = csv_text(table)
    write_out(out, content)
