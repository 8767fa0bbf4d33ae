"""A summary for people: the verdict, the terminal's tables and the page."""

from collections.abc import Mapping
from typing import Any


def clients_table(summary: Mapping[str, Any]) -> str:
    """The text of clients.csv: all that the summary has on each client, and what is clear beyond noise."""
    import polars as pl

    from evenfed.spreadsheet import csv_text

    clients = summary["clients"]
    if not clients:  # where they are protected
        return "client,score\n"
    columns = {key: [client[key] for client in clients] for key in clients[0]}
    risks = columns.pop("evaluation", [None])
    added = {key: columns.pop(key) for key in ["no_skill"] if key in columns}
    added |= {key: [risk[key] for risk in risks] for key in risks[0] or ()}
    tested = ["behind"]
    tested += ["worse_off", "better_off"] if summary.get("baseline") else []
    tested += ["better_alone"] if summary.get("alone") else []
    marks = {
        key: pl.col("client").is_in(pl.Series(summary["uncertainty"][key], dtype=pl.String).implode())
        for key in tested
    }
    # Released columns keep their places.
    frame = pl.DataFrame(columns | added, strict=False).select(
        *columns, **marks, **{key: key for key in added}
    )
    return csv_text(frame)
