"""Rows, sums and scores without what too few rows stand behind. `Gate` decides when."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import LEFT_OUT, TEST, TRAIN
from evenfed.data.prepared import Prepared
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums
from evenfed.errors import counted
from evenfed.exchange import ALL_ROWS
from evenfed.metrics.risk import SUMS, Risks
from evenfed.metrics.strata import POWERS, Strata
from evenfed.metrics.tallies import Detail, Tally
from evenfed.moments import Moments
from evenfed.packing import records_in


def without_rare_classes(rows: Federation, parts: np.ndarray, fewest: int) -> np.ndarray:
    """Parts that leave out a class with few training rows. Its weights' gradient is the sum of those rows."""
    rare = _is_rare(rows.target[:, None], parts == TRAIN, len(rows.classes or ()), fewest)[:, 0]
    return np.where(rare & (parts != TEST), LEFT_OUT, parts).astype(parts.dtype)


def without_rare_events(rows: Federation, parts: np.ndarray, fewest: int) -> np.ndarray:
    """Parts that leave out few training rows with an event, or with a count above 0.

    A gradient is the sum of those rows' inputs, less a mean of all rows.
    """
    events = rows.learning_task.summands(rows.target)[:, 0] > 0
    is_rare = np.count_nonzero(events & (parts == TRAIN)) < fewest
    return np.where(is_rare & events & (parts != TEST), LEFT_OUT, parts).astype(parts.dtype)


def without_rare_values(rows: Federation, parts: np.ndarray, fewest: int) -> tuple[Federation, list[str]]:
    """A category, word or number column that few training rows have is missing in all but test rows.

    Not naming it would not do: another site may name it, and its part of a gradient is then these rows'.
    """
    features, schema, held = rows.features, rows.schema, []
    training, learned = parts == TRAIN, (parts != TEST)[:, None]
    if features.vocabulary:
        tokens = np.asarray(features.values)
        rare = learned & _is_rare(tokens, training, len(features.vocabulary), fewest)
        if rare.any():
            held.append(counted(len(np.unique(tokens[rare])), schema.kind[:-1]))
            features = replace(features, values=np.where(rare, -1, tokens))
    if schema.kind != "table":
        return replace(rows, features=features), held
    codes = features.codes.copy()
    for column, (name, levels) in enumerate(zip(schema.names("category"), features.levels, strict=True)):
        cells = codes[:, column, None]
        if (rare := learned & _is_rare(cells, training, len(levels), fewest)).any():
            held.append(f'{counted(len(np.unique(cells[rare])), "category", "categories")} of "{name}"')
            cells[rare] = -1
    filled, names = ~np.isnan(features.values), np.array(schema.names(*NUMBER_ROLES), object)
    few = filled[training].sum(axis=0) < fewest
    held += [f'the cells of "{name}"' for name in names[few & (filled & learned).any(axis=0)]]
    columns = tuple(replace(one, typical=0.0) if one.name in names[few] else one for one in schema.columns)
    features = replace(features, values=np.where(learned & few, np.nan, features.values), codes=codes)
    return replace(rows, features=features, schema=replace(schema, columns=columns)), held


def _is_rare(codes: np.ndarray, training: np.ndarray, size: int, fewest: int) -> np.ndarray:
    """Of (rows, cells) of codes. A row counts once for a code, however often it has it."""
    ordered = np.sort(codes[training], axis=1)
    firsts = np.diff(ordered, axis=1, prepend=-1) != 0
    rows = np.bincount(ordered[firsts], minlength=size)
    return np.append(rows < fewest, False)[codes]


def coarse_sums(sums: Sums, earlier: Sums | None, fewest: int) -> Sums:
    if fewest == 1:
        return sums
    numbers, columns = sums.numbers, np.arange(len(sums.numbers.count))
    if earlier is not None:  # two sums that differ by a few cells would give those away
        gained = numbers.count - earlier.numbers.count
        kept = (gained > 0) & (gained < fewest)
        pairs = zip(vars(earlier.numbers).values(), vars(numbers).values(), strict=True)
        numbers = Moments(*(np.where(kept, old, new) for old, new in pairs))
        columns[(gained < 0) & (-gained < fewest)] = -1
    columns[numbers.count < fewest] = -1
    return replace(sums, numbers=numbers.pick(columns), wild=min(sums.wild, 1))


def level_inputs(rows: Prepared, fewest: int) -> int:
    """In place: where all but a few training rows have one input, those get it too. Returns how often.

    The gradient of such an input, as of the flag for one missing cell, would spell those rows out.
    """
    training, learned, levelled = rows.index("train"), rows.index(ALL_ROWS), 0
    few = min(fewest, len(training) / 2)
    for cells in rows.inputs.values.T if len(training) else ():
        usual = np.sort(cells[training])[len(training) // 2]
        if np.count_nonzero(cells[training] != usual) < few and (cells[learned] != usual).any():
            cells[learned], levelled = usual, levelled + 1
    for codes in rows.inputs.codes.T:  # a missing category shows as the intercept less all categories
        missing = learned[codes[learned] < 0]
        if len(missing) and np.count_nonzero(codes[training] < 0) < few:
            codes[missing], levelled = np.bincount(codes[training] + 1)[1:].argmax(), levelled + 1
    return levelled


def group_histograms(replies: list[Any], fewest: int) -> None:
    for detail in records_in(replies, Detail):
        detail.histograms = [one.grouped(fewest) for one in detail.histograms]


def withhold_by_class(replies: list[Any], fewest: int) -> bool:
    """Figures that are taken class by class go if some class has too few rows. Says whether any went."""
    held = False
    for risks in records_in(replies, Risks):
        rows, events = risks.sums[0, :2]
        if 0 < events < fewest or 0 < rows - events < fewest:
            risks.sums[0, SUMS.index("events flagged") :], risks.slopes[:] = np.nan, np.nan
            held = True
    for tally in records_in(replies, Tally):
        detail = tally.detail
        if detail and detail.strata and (detail.strata.sums[:, 0] < fewest).any():
            tally.scores[:] = np.nan
            nothing = np.zeros(0, np.int64)
            detail.strata = Strata.of(1, nothing, nothing, np.zeros((0, POWERS)))
            for figures in (detail.sizes, detail.variances, detail.blind, detail.paired, detail.recalls):
                if figures is not None:
                    figures[:] = 0
            held = True
    return held
