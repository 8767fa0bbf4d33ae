"""Tables whose cells have types: Parquet files, and pandas and Polars frames."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from evenfed.data.tables import limits
from evenfed.data.tables.cells import trimmed
from evenfed.data.tables.grid import name_columns
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, shown
from evenfed.options.data import FileOptions

FRAME = "the data frame"
_CELLS_AT_ONCE = 2_000_000
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_USUAL_CELL_BYTES = 200  # cells of ordinary size may pack to any ratio, as a sorted or constant column does


def read_parquet(path: Path, options: FileOptions) -> Table:
    """A Parquet file, whose columns stay on disk until they are asked for."""
    with _reading(path):
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        try:
            header = scan.collect_schema().names()
        except pl.exceptions.DuplicateError:
            return _with_repeated_names(path, options)
        height = scan.select(pl.len()).collect().item()
    packed = path.stat().st_size
    together = max(1, _CELLS_AT_ONCE // max(height, 1))  # each read parses the whole footer

    @lru_cache(1 if together > 1 else 0)
    def batch(first: int, count: int) -> pl.DataFrame:
        columns = scan.select(pl.nth(range(first, min(first + count, len(header)))))
        with _reading(path):
            # Polars does not tell a file's unpacked size, so longer and longer starts of it are measured.
            for power in range(1, height.bit_length(), 2):
                start = columns.select(~cs.numeric()).head(2**power).collect()
                usual = _USUAL_CELL_BYTES * start.height * start.width
                limits.check_unpacked(str(path), packed, int(start.estimated_size()) - usual)
            return columns.collect()

    def read(index: int) -> pl.Series:
        nonlocal together
        try:
            cells = batch(index - index % together, together).to_series(index % together)
        except InputError:  # the fault may lie in a column that nobody asks for
            together, cells = 1, None
        if cells is None:  # outside the handler, whose traceback holds the rows that were measured
            cells = batch(index, 1).to_series()
        if len(cells) != height:
            raise _damaged(path)
        if cells.dtype in _TEXT_TYPES:  # a dictionary's one copy of a long text is about to become many
            lengths = cells.str.len_bytes() if cells.dtype == pl.String else cells.cat.len_bytes()
            text_bytes = int(lengths.cast(pl.Int64).sum()) - _USUAL_CELL_BYTES * height
            limits.check_unpacked(str(path), packed, text_bytes)
        return cells

    return typed_table(str(path), header, height, read, options)


def _with_repeated_names(path: Path, options: FileOptions) -> Table:
    """Polars cannot open such a file, but pyarrow, which writes them, can."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(
            f"{path} has two columns of one name. To --drop or choose one, first run: pip install pyarrow"
        ) from None
    try:
        file = parquet.ParquetFile(path)
        about, header = file.metadata, file.schema_arrow.names
        limits.check_shape(str(path), about.num_rows, len(header))
        unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.check_unpacked(str(path), path.stat().st_size, unpacked)
        columns = [pl.Series(column) for column in file.read().columns]
    except ArrowException:
        raise _damaged(path) from None
    return typed_table(str(path), header, about.num_rows, columns.__getitem__, options)


def read_frame(frame: Any, options: FileOptions) -> Table:
    """A Polars or pandas frame, which is never changed. A pandas index that has a name is a column."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return typed_table(FRAME, frame.columns, frame.height, frame.to_series, options)
    if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        raise InputError(
            f"A table is a path, or a pandas or Polars data frame, not {type(frame).__name__}. "
            "For arrays, use Federation.from_arrays."
        )
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    header = [str(name) for name in frame.columns]
    return typed_table(FRAME, header, len(frame), lambda index: _from_pandas(frame.iloc[:, index]), options)


def typed_table(
    name: str, header: list[str], height: int, read: Callable[[int], pl.Series], options: FileOptions
) -> Table:
    """A table whose columns `read` gives by their places in the header."""
    limits.check_shape(name, height, len(header))
    columns, unnamed, repeats = name_columns([*header], name)
    indexes = {column: index for index, column in enumerate(columns)}

    def cells(column: str) -> pl.Series:
        return _plain(read(indexes[column]), name, column)

    return Table(name, columns, height, cells, options, unnamed=unnamed, repeats=repeats)


def _plain(cells: pl.Series, name: str, column: str) -> pl.Series:
    """Cells as text, numbers, booleans or times, with null for every missing one."""
    kind = cells.dtype
    if kind.is_decimal():
        return cells.cast(pl.String).cast(pl.Float64)
    if kind.is_float():
        return cells.fill_nan(None) if cells.is_nan().any() else cells
    if kind == pl.Duration:
        return cells.dt.total_microseconds() / 86_400e6
    if kind == pl.Datetime:
        return cells.cast(pl.Int64).cast(pl.Datetime(kind.time_unit))  # type: ignore[attr-defined]
    if kind.is_integer() or kind in (pl.Boolean, pl.Date):
        return cells
    try:
        if kind == pl.Object:
            cells = pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
        text = None if kind.is_nested() else cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        text = None
    if text is None:
        raise InputError(
            f"Column {shown(column)} of {name} holds {kind.base_type()} values, not numbers, text or dates. "
            "Give each value a column of its own, or pass --drop."
        )
    limits.check_cells(text, lambda row: f"{name}, row {row + 1}")
    return trimmed(text)


def _from_pandas(cells: Any) -> pl.Series:
    """Goes through NumPy, since Polars' own conversion needs pyarrow."""
    if getattr(cells.dtype, "tz", None) is not None:
        cells = cells.dt.tz_convert(None)
    kind = getattr(cells.dtype, "kind", "O")
    if isinstance(cells.dtype, np.dtype) and kind in "Mm":
        return pl.Series(cells.to_numpy().astype(f"{kind}8[us]"))
    if kind == "f":
        precision = np.float32 if cells.dtype == "float32" else np.float64
        return pl.Series(cells.to_numpy(precision, na_value=np.nan))
    if isinstance(cells.dtype, np.dtype) and kind in "iub":
        return pl.Series(cells.to_numpy())
    try:
        codes, distinct = cells.factorize()
    except (TypeError, NotImplementedError):  # lists and other cells that have no hash
        return pl.Series([[0]] * len(cells))
    values = distinct.tolist()
    if set(map(type, values)) != {bool}:
        values = [str(value).removesuffix(".0" if isinstance(value, float) else "") for value in values]
        values = [value.encode(errors="replace").decode() for value in values]
    return pl.Series([*values, None]).gather(codes)  # a missing cell has the code -1


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is a damaged or unfinished Parquet file. Copy or save it again.")
