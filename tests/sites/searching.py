"""Searching messages for rows."""

from dataclasses import fields, is_dataclass

import numpy as np

from evenfed.exchange import SecondMoments
from evenfed.sites.messages import Description, read_message, read_sums

NUMBERS = ("age", "dose", "pulse")


def parts(value):
    """Every array, number and text in a message, and each Gram matrix's lines over their diagonal entry."""
    if isinstance(value, Description):
        value = [value.counts, value.notes, read_sums(value)]
    if isinstance(value, SecondMoments):
        yield value.gram / np.maximum(np.diag(value.gram), 1e-9)[:, None]
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for entry in value:
            yield from parts(entry)
    elif value is not None:
        yield value


def rows_in(found, rows):
    """The rows whose numbers all stand in one line of some array."""
    arrays = [np.atleast_2d(part) for part in found if isinstance(part, np.ndarray) and part.size]
    lines = [line for array in arrays for line in (*array, *array.T) if len(line) >= rows.shape[1]]
    close = (np.abs(rows[:, :, None] - line).min(axis=2).max(axis=1) < 1e-5 for line in lines)
    return sorted({row for marks in close for row in np.flatnonzero(marks).tolist()})


def assert_no_rows(calls, replies, rows, encoder):
    """No row is in the payloads, as it was typed or as it is scaled. Returns all of their parts."""
    found = [
        part
        for message in (*map(read_message, calls), *map(read_message, replies))
        for part in parts(message)
    ]
    raw = np.array([[float(row[name]) for name in NUMBERS] for row in rows if row["dose"]])
    scaled = (raw - encoder.mean) * encoder.gain
    assert rows_in(found, raw) == rows_in(found, scaled) == []
    assert rows_in([*found, np.append(scaled[5], 1.0).astype(np.float32)], scaled) == [5]  # the search works
    return found
