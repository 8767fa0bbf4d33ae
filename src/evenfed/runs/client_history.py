"""client_history.csv: each client's validation figures and weight, round by round."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.engine.log import ClientFigures

COLUMNS = ("round", "client", "score", "loss", "weight")


def client_history_text(tracked: Sequence[ClientFigures], names: Sequence[str]) -> str:
    """A line for each round and each client that it scored or weighed."""
    import polars as pl

    from evenfed.spreadsheet import csv_text

    by_round: dict[int, list[ClientFigures]] = defaultdict(list)
    for figures in tracked:
        by_round[figures[0]].append(figures)
    tables = [_table(number, by_round[number]) for number in sorted(by_round)]
    table = np.concatenate([np.empty((0, len(COLUMNS))), *tables])
    table[~np.isfinite(table)] = np.nan
    frame = pl.DataFrame(dict(zip(COLUMNS, table.T, strict=True))).fill_nan(None)
    clients = pl.Series(names, dtype=pl.String).gather(frame["client"].cast(pl.Int64))
    return csv_text(frame.with_columns(pl.col("round").cast(pl.Int64), client=clients))


def client_history_rows(content: bytes) -> list[dict[str, Any]]:
    """The file's lines, with names as the summary has them."""
    import polars as pl

    from evenfed.spreadsheet import unguarded

    kinds = dict.fromkeys(COLUMNS, pl.Float64()) | {"round": pl.Int64(), "client": pl.String()}
    try:
        frame = pl.read_csv(io.BytesIO(content), schema_overrides=kinds)
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    return frame.with_columns(unguarded(frame["client"])).to_dicts()


def _table(number: int, of_round: Sequence[ClientFigures]) -> np.ndarray:
    clients = np.unique(np.concatenate([some for _, some, _ in of_round]))
    table = np.full((len(clients), len(COLUMNS)), np.nan)
    table[:, 0], table[:, 1] = number, clients
    for _, some, columns in of_round:
        if "weight" in columns:
            table[:, COLUMNS.index("weight")] = 0  # for those that were not in the round
        for name, values in columns.items():
            table[np.searchsorted(clients, some), COLUMNS.index(name)] = values
    return table
