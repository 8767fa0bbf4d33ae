"""predictions.csv: the rows behind a run's figures."""

from collections.abc import Sequence

import numpy as np

from evenfed.exchange.keeping import PERSONAL, SHARED, Kept
from evenfed.labels import as_text
from evenfed.tasks.task import stored_task, with_offsets


def predictions_text(kept: Sequence[Kept], model: str) -> str:
    """A line for each row, in the source's order."""
    import polars as pl

    from evenfed.spreadsheet import csv_text

    frames = []
    for one in kept:
        task = stored_task(one.task)
        target, beside = pl.Series(one.truth[:, 0] if task.has_events else one.truth), {}
        if task.has_events:
            beside["event"] = pl.Series(one.truth[:, 1]).cast(pl.Int8)
        if one.offsets is not None:
            beside["exposure"] = pl.Series(np.exp(one.offsets)).round_sig_figs(12)
        if task.classes:
            labels = np.array([*map(as_text, task.classes), ""], object)[one.truth]
            labels[one.truth < 0] = one.unknown
            target = pl.Series(labels.tolist(), dtype=pl.String)
        clients = pl.Series(one.clients).gather(np.repeat(np.arange(len(one.clients)), one.counts))
        made = task.columns(with_offsets(one.outputs.get(PERSONAL, one.outputs[SHARED]), one.offsets), model)
        frames.append(pl.DataFrame({"row": one.rows, "client": clients, "target": target} | made | beside))
    return csv_text(pl.concat(frames, how="vertical_relaxed").sort("row"))
