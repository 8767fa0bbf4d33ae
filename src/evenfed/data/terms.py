"""A linear model's terms in the columns' own units, each as a sum of multiples of its weights."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.data.encoder import Encoder
from evenfed.labels import folded

INTERCEPT = "intercept"
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Term:
    name: str
    factors: Mapping[int, float]  # by the input whose weight it multiplies; the intercept's is 0

    def of(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Its coefficients, from (inputs, outputs) weights."""
        return np.array(list(self.factors.values())) @ weights[list(self.factors)]


@dataclass(frozen=True)
class Category:
    """A column of categories. The first of its `levels` is the reference."""

    name: str
    levels: tuple[tuple[str, int], ...]  # each as it was written, with its input
    has_missing: bool

    @property
    def inputs(self) -> list[int]:
        return [place for _, place in self.levels]

    @property
    def reference(self) -> str:
        return f"{self.name}={self.levels[0][0]}"

    def terms(self) -> Iterator[Term]:
        (_, reference), *others = self.levels
        for level, place in others:
            yield Term(f"{self.name}={level}", {place: 1.0, reference: -1.0})
        if self.has_missing:  # such a row has none of the column's inputs
            yield Term(_missing(self.name), {reference: -1.0})


def categories_of(encoder: Encoder) -> list[Category]:
    """With their levels in sorted order: by value if all are numbers."""
    found, start = [], 1 + encoder.shape[0]
    for column, (name, levels) in enumerate(
        zip(encoder.schema.names("category"), encoder.categories, strict=True)
    ):
        written = encoder.spellings[column] if encoder.spellings else ("",)
        spelling = {folded(one): one for one in written}
        named = sorted((spelling.get(level, level), place) for place, level in enumerate(levels, start))
        if all(_NUMBER.fullmatch(level) for level in levels):
            named.sort(key=lambda one: float(one[0]))
        found += [Category(name, tuple(named), "" in written)] * bool(named)
        start += len(levels)
    return found


def number_names(encoder: Encoder) -> list[str]:
    names = encoder.schema.number_names(encoder.source_shape)
    return [f"{name} (column)" if name == INTERCEPT else name for name in names]


def terms_of(encoder: Encoder, categories: list[Category]) -> list[Term]:
    """The intercept, and then each column's in the table's order.

    A number that never varied has no factors, as the intercept takes its part.
    """
    intercept = {0: 1.0} | {category.inputs[0]: 1.0 for category in categories}
    flags = {number: place for place, number in enumerate(encoder.flagged, 1 + len(encoder.mean))}
    by_column = {category.name: list(category.terms()) for category in categories}
    columns = encoder.schema.number_names(encoder.source_shape)
    for number, (column, name) in enumerate(zip(columns, number_names(encoder), strict=True)):
        mean, gain, place = encoder.mean[number], encoder.gain[number], 1 + number
        if encoder.standardize:
            intercept[place] = -mean * gain
        elif not gain:
            intercept[place] = mean
        by_column[column] = [Term(name, {place: gain if encoder.standardize else 1.0} if gain else {})]
        if number in flags:
            by_column[column].append(Term(_missing(name), {flags[number]: 1.0}))
    order = encoder.schema.features or columns
    return [Term(INTERCEPT, intercept), *(term for column in order for term in by_column.get(column, ()))]


def contrasts(terms: list[Term], inputs: int) -> NDArray[np.float64]:
    """Each term's factors as a row."""
    matrix = np.zeros((len(terms), inputs))
    for row, term in zip(matrix, terms, strict=True):
        row[list(term.factors)] = list(term.factors.values())
    return matrix


def _missing(column: str) -> str:
    return f"{column} (missing)"
