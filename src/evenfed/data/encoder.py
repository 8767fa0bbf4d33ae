"""Features to the inputs of a model, by what the training rows' sums say."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from evenfed.data.bounds import Bounds, without_wild
from evenfed.data.lazy import LazyRows, blocks, gather, take
from evenfed.data.schema import Column, Features, Inputs, Schema
from evenfed.data.sums import Sums
from evenfed.data.text import first_words, to_width
from evenfed.errors import InputError
from evenfed.labels import folded, positions
from evenfed.moments import too_large
from evenfed.tasks.task import Task, stored_task

Form = Literal["flat", "shaped", "raw"]
PADDING, UNKNOWN = 0, 1
_MOST_CHANNELS = 4


@dataclass(frozen=True, repr=False)
class Encoder:
    """Encodes rows for linear models and the mlp ("flat"), the cnn and lstm ("shaped") or a module ("raw").

    A number x becomes (x − mean) · gain, or stays x without `standardize`; a missing one counts as the mean.
    With `standardize`, one that is outside its column's bounds is missing.
    Flat text is codes: a bag of words, or each character with its position.
    """

    schema: Schema
    form: Form
    standardize: bool
    source_shape: tuple[int, ...]  # of one row's values before encoding
    task: Task
    mean: tuple[float, ...] = ()  # for each value of a flattened row
    gain: tuple[float, ...] = ()  # 1 / std, and 0 for a value that never varied
    flagged: tuple[int, ...] = ()  # the values that gain a 0/1 input for "missing"
    categories: tuple[tuple[str, ...], ...] = ()  # each category column's folded levels
    vocabulary: tuple[str, ...] = ()
    tokens: int = 0  # how many token numbers there are; in an integer array the last stands for any unseen
    bounds: tuple[tuple[int, float, float], ...] = ()  # the columns that have any, with their low and high
    ranges: tuple[tuple[float, float], ...] = ()  # of a public schema, to which each value is clipped
    # For people, and not stored: each category column's levels as written, and "" if it has empty cells.
    spellings: tuple[tuple[str, ...], ...] = field(default=(), compare=False)

    @classmethod
    def fit(
        cls,
        sums: Sums,
        task: type[Task],
        *,
        standardize: bool = True,
        form: Form = "flat",
        scale_target: bool = True,
    ) -> "Encoder":
        """The encoder for the rows that `sums` describes."""
        if sums.rows == 0:
            raise InputError('There are no training rows. Label some rows "train" in the split.')
        fitted = task.fit(sums.classes, sums.target)
        encoder = cls(
            sums.schema, form, standardize, sums.shape, fitted if scale_target else fitted.unscaled()
        )
        if sums.schema.kind in ("characters", "words"):
            return encoder.with_vocabulary(sums.tokens)
        if sums.schema.kind != "table" and form == "raw":
            return encoder
        numbers, repeats = sums.numbers, 1
        if encoder._is_flat:
            encoder = replace(encoder, flagged=tuple(np.flatnonzero(numbers.count < sums.rows).tolist()))
        elif are_tokens(sums.shape, np.dtype(sums.dtype)):
            return replace(encoder, tokens=sums.largest + 2)
        else:
            channels = sums.shape[0] if len(sums.shape) == 3 and sums.shape[0] <= _MOST_CHANNELS else 1
            numbers, repeats = numbers.pooled(channels), math.prod(sums.shape) // channels
        spread = numbers.spread()
        if not np.isfinite(spread).all():
            raise too_large(encoder._number_names()[np.argmin(np.isfinite(spread)) * repeats])
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        bounded = np.flatnonzero(np.isfinite(sums.bounds).all(axis=0) & standardize).tolist()
        return replace(
            encoder,
            bounds=tuple(zip(bounded, *sums.bounds[:, bounded].tolist(), strict=True)),
            mean=tuple(numbers.mean.repeat(repeats).tolist()),
            gain=tuple(gain.repeat(repeats).tolist()),
            categories=tuple(tuple(sorted(sums.levels[name])) for name in sums.schema.names("category")),
            spellings=tuple(
                (*sums.spellings[name], *[""] * (sum(sums.levels[name].values()) < sums.rows))
                for name in sums.schema.names("category")
            ),
        )

    def with_vocabulary(self, tokens: Iterable[str]) -> "Encoder":
        vocabulary = ("<padding>", "<unknown>", *sorted(tokens))
        return replace(self, vocabulary=vocabulary, tokens=len(vocabulary))

    @property
    def _is_flat(self) -> bool:
        return self.form == "flat" or self.schema.kind == "table"

    @property
    def _text_as_codes(self) -> bool:
        return self.form == "flat" and bool(self.vocabulary)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one encoded row's values."""
        return (len(self.mean) + len(self.flagged),) if self._is_flat else self.source_shape

    @property
    def category_columns(self) -> int:
        """How many codes a row has."""
        return self.source_shape[0] if self._text_as_codes else len(self.categories)

    @property
    def levels(self) -> int:
        """How many different codes there are, over all columns."""
        if self._text_as_codes:
            return (self.tokens - 2) * (1 if self.schema.kind == "words" else self.category_columns)
        return sum(map(len, self.categories))

    def _number_names(self) -> list[str]:
        return self.schema.number_names(self.source_shape)

    def bounds_array(self) -> Bounds:
        """The bounds of every value of a flattened row."""
        bounds = np.full((2, len(self.mean)), np.nan)
        for column, *ends in self.bounds:
            bounds[:, column] = ends
        return bounds

    def encode(self, features: Features, rows: NDArray[np.int64] | None = None) -> Inputs:
        """The inputs of all rows, or of `rows` in that order."""
        if self.schema.kind == "characters":
            features = replace(features, values=to_width(features.values, self.source_shape[0]))
        if self.schema.kind == "words":
            features = first_words(features, self.source_shape[0])
        values = features.values
        given = (*values.shape[1:], features.codes.shape[1])
        if given != (*self.source_shape, len(self.categories)):
            hint = " Pass a single row as [row]." if values.shape == self.source_shape else ""
            raise InputError(
                f"The model takes rows of shape {self.source_shape}, but these have shape {given[:-1]}.{hint}"
                if given[-1] == len(self.categories)
                else f"The model takes {len(self.categories)} category columns, not {given[-1]}."
            )
        order = np.arange(len(values)) if rows is None else rows
        if self.vocabulary:
            return self._encode_text(features, order)
        codes = np.empty((len(order), len(self.categories)), np.int32)
        offset = 0
        for column, levels in enumerate(self.categories):
            table = np.append(positions(map(folded, features.levels[column]), levels), np.int32(-1))
            table[table >= 0] += offset
            codes[:, column] = table[features.codes[order, column]]
            offset += len(levels)
        if self.form == "raw" and not self._is_flat:
            return Inputs(self._clipped(values if rows is None else take(values, rows)), codes)
        if values.dtype.kind == "c":
            raise InputError("The model takes real numbers, but these rows hold complex ones.")
        dtype = np.dtype(np.int64 if self.tokens else np.float32)
        scaling = np.array(self.mean), np.array(self.gain), self.bounds_array()

        def read(items: NDArray[np.int64]) -> np.ndarray:
            encoded = np.empty((len(items), *self.shape), dtype)
            for block in blocks(len(items), self.shape):
                cells = gather(values, items[block])
                encoded[block] = self._known_tokens(cells) if self.tokens else self._scaled(cells, *scaling)
            return encoded

        stays_lazy = isinstance(values, LazyRows) and not self._is_flat
        return Inputs(LazyRows(read, order, self.shape, dtype) if stays_lazy else read(order), codes)

    def _clipped(self, values: Any) -> Any:
        """Raw rows within their one range, if they have one, and of their own type."""
        if not self.ranges:
            return values
        if isinstance(values, LazyRows):
            return replace(values, read=lambda items: self._clipped(values.read(items)))
        return values.clip(*np.array(self.ranges[0])).astype(values.dtype)

    def _known_tokens(self, cells: np.ndarray) -> np.ndarray:
        cells = cells.astype(np.int64)
        return np.where((cells >= 0) & (cells < self.tokens), cells, self.tokens - 1)

    def _scaled(self, cells: np.ndarray, mean: np.ndarray, gain: np.ndarray, bounds: Bounds) -> np.ndarray:
        numbers = cells.reshape(len(cells), len(mean)).astype(np.float64)
        numbers = without_wild(numbers, bounds) if self.bounds else numbers
        numbers = numbers.clip(*np.transpose(self.ranges)) if self.ranges else numbers
        missing = np.isnan(numbers)
        np.copyto(numbers, mean, where=missing)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.standardize:
                numbers -= mean
                numbers *= gain
            scaled = numbers.astype(np.float32)
        if not np.isfinite(scaled).all():
            raise too_large(self._number_names()[np.argmin(np.isfinite(scaled).all(axis=0))])
        if self.flagged:
            scaled = np.hstack([scaled, missing[:, self.flagged]])
        return scaled.reshape(len(cells), *self.shape)

    def _encode_text(self, features: Features, rows: NDArray[np.int64]) -> Inputs:
        table = np.append(positions(features.vocabulary, self.vocabulary, UNKNOWN), np.int32(PADDING))
        numbers = np.empty((len(rows), *self.source_shape), np.int64 if self.form == "raw" else np.int32)
        step = self.tokens - 2 if self.schema.kind == "characters" else 0
        offsets = np.arange(self.source_shape[0]) * step - 2
        for block in blocks(len(rows), self.source_shape):
            found = table[features.values[rows[block]]]
            numbers[block] = np.where(found > UNKNOWN, found + offsets, -1) if self._text_as_codes else found
        if self._text_as_codes:
            return Inputs(np.empty((len(rows), 0), np.float32), numbers)
        return Inputs(numbers, np.empty((len(rows), 0), np.int32))

    def to_json(self) -> str:
        """Text from which `from_json` rebuilds this encoder exactly."""
        plain: dict[str, Any] = {}
        for name, value in vars(self).items():
            plain |= value.to_json() if name == "task" else {name: value}
        del plain["spellings"]
        for name in ("bounds", "ranges"):
            if not plain[name]:  # as older releases wrote it
                del plain[name]
        return json.dumps(plain | {"schema": asdict(self.schema)}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Encoder":
        """Undo `to_json`. Anything else is a `ValueError`."""
        try:
            plain = json.loads(text, object_hook=lambda entry: {key: _frozen(entry[key]) for key in entry})
            columns = tuple(Column(**column) for column in plain["schema"]["columns"])
            plain |= {"schema": Schema(**{**plain["schema"], "columns": columns}), "task": stored_task(plain)}
            plain = {"bounds": (), "ranges": ()} | plain | {"spellings": ()}
            encoder = cls(**{field.name: plain[field.name] for field in fields(cls)})
            sound = len(encoder.mean) == len(encoder.gain) in (0, math.prod(encoder.source_shape))
            sound &= all(0 <= index < len(encoder.mean) for index in encoder.flagged)
            sound &= all(0 <= at < len(encoder.mean) and low - high < 0 for at, low, high in encoder.bounds)
            sound &= np.shape(encoder.ranges) in ((0,), (len(encoder.mean) or 1, 2))
            sound &= len(encoder.categories) == len(encoder.schema.names("category"))
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"not an encoder ({error!r})") from error
        if not sound:
            raise ValueError("not an encoder (its columns do not match)")
        return encoder


def are_tokens(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether such rows are sequences of token numbers. Bytes are taken for pixels."""
    return len(shape) == 1 and dtype.kind in "iu" and dtype != "uint8"


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
