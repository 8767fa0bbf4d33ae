"""The requests for subgroups' figures. All parts are summed, so --secure hides each site's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Encoding, Summed
from evenfed.exchange.checks import InvalidReply, expect, expect_list
from evenfed.exchange.histograms import add_histograms, check_histogram, encode_histogram
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import ALL_ROWS, Part, Vector
from evenfed.exchange.subgroup_names import Grouping
from evenfed.exchange.suppression import reported
from evenfed.metrics.group_sums import DEGREES, GroupSums, Layout, Tested, sum_groups
from evenfed.metrics.histogram import FEWEST_IN_A_BIN
from evenfed.metrics.risk import Said, said_of
from evenfed.packing import message
from evenfed.tasks.losses import softmax


class BySubgroup(Request):
    """A question about the rows of `part` in each listed group. Its reply has an entry for each column."""

    __slots__ = ()

    sends = "sums by subgroup"
    groupings: list[Grouping]
    part: Part
    min_rows: int  # a site raises it to its policy's

    def has_sums(self, setup: Setup) -> bool:
        return True

    def _codes(self, data: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each column: each row's group or -1, and whether the row counts in figures by class."""
        index, own = data.index(self.part), data.subgroups
        classes = data.encoder.task.rare_kinds(data.truth[index])
        codes, shown, by_class = reported(own.only(index), classes, self.min_rows)
        for column, grouping in enumerate(self.groupings):
            places = grouping.places(own.values[column])[codes[:, column]]
            yield np.where(shown[:, column], places, -1), by_class[:, column]


@message
@dataclass(slots=True, eq=False)
class SumTargets(BySubgroup):
    """For guessing. A column's reply has a line a group: its rows by class, or its rows and their sum."""

    groupings: list[Grouping]
    part: Part
    min_rows: int = 1

    def answer(self, backend: Any) -> list[Vector]:
        target = backend.data.target[backend.data.index(self.part)]
        found = [np.zeros(part.shape) for part in self._parts(backend)]
        for sums, (codes, _) in zip(found, self._codes(backend.data), strict=True):
            if backend.classes:
                kept = (codes >= 0) & (target >= 0)
                np.add.at(sums, (codes[kept], target[kept]), 1)
            else:
                terms = np.column_stack([np.ones(len(target)), backend.task.summands(target)])
                np.add.at(sums, codes[codes >= 0], terms[codes >= 0])
        return found

    def suits(self, setup: Setup) -> bool:
        return self.part in (ALL_ROWS, "test") and Request.suits(self, setup)

    def encode(self, reply: list[Vector], setup: Setup, encoding: Encoding) -> list[Any]:
        return [
            encoding.encode(sums, 0.0, part) for sums, part in zip(reply, self._parts(setup), strict=True)
        ]

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        columns = zip(expect_list(reply, len(self.groupings)), self._parts(setup), strict=True)
        rows = setup.roster.rows(self.part)[client]
        finite = [setup.aggregator.check(sums, part) for sums, part in columns]
        for sums in reply if setup.aggregator.transparent else ():
            _check_counts(sums if setup.classes else sums[:, 0], rows)
        return all(finite)

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> list[Vector]:
        columns = enumerate(self._parts(setup))
        return [_added([one[place] for one in replies.values()], part, setup) for place, part in columns]

    def _parts(self, setup: Setup) -> list[Summed]:
        return [Summed((len(one.values), setup.classes or 1 + setup.task.summed)) for one in self.groupings]


@message
@dataclass(slots=True, eq=False)
class ScoreSubgroups(BySubgroup):
    """On test rows. A column's reply is its `GroupSums`."""

    groupings: list[Grouping]
    model: Vector
    personal: bool
    against: Vector | None  # the baseline
    guesses: list[Vector]  # for each column, each group's outputs
    positive: int | None  # of two classes, the event's index
    threshold: float
    unit: float  # about the size of a row's result, so that its powers fit a secure sum
    min_rows: int = 1
    coarse: bool = False  # a site with a policy joins the bins of histograms

    part: Part = "test"

    def answer(self, backend: Any) -> list[GroupSums]:
        index = backend.data.index("test")
        truth, predictions = backend.data.truth[index], partial(backend.predictions, index=index)
        if not len(index):
            return [self._layout(backend).empty(len(one.values)) for one in self.groupings]
        outputs = backend.part_outputs(self.model, "test", backend.personal if self.personal else None)
        ours, risk = predictions(outputs), self._risk(backend, outputs, truth)
        others = (
            [] if self.against is None else [predictions(backend.part_outputs(self.against, "test", None))]
        )
        owners = np.repeat(backend.roster.everyone, backend.roster.rows("test"))
        in_a_bin, found = max(self.min_rows, FEWEST_IN_A_BIN) if self.coarse else 1, []
        for guesses, (codes, by_class) in zip(self.guesses, self._codes(backend.data), strict=True):
            guess = predictions(np.vstack([guesses, np.zeros(outputs.shape[1])]).astype(np.float32)[codes])
            tested = Tested(truth, [ours, guess, *others], risk, owners)
            found.append(sum_groups(self._layout(backend), tested, codes, len(guesses), by_class, in_a_bin))
        return found

    def suits(self, setup: Setup) -> bool:
        shapes = [(len(one.values), setup.task.outputs) for one in self.groupings]
        known = self.positive in ((0, 1) if setup.classes == 2 else (None,)) and self.part == "test"
        return known and list(map(np.shape, self.guesses)) == shapes and Request.suits(self, setup)

    def encode(self, reply: list[GroupSums], setup: Setup, encoding: Encoding) -> list[GroupSums]:
        def encoded(sums: Vector) -> Any:
            return encoding.encode(sums, 0.0, Summed(sums.shape))

        return [
            GroupSums(
                encoded(one.powers / self.unit**DEGREES),
                encoded(one.counts),
                [encode_histogram(bins.rounded(), encoding) for bins in one.histograms],
                None if one.pairs is None else encoded(one.pairs),
            )
            for one in reply
        ]

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        finite, rows = [], setup.roster.rows("test")[client]
        for one, grouping in zip(expect_list(reply, len(self.groupings)), self.groupings, strict=True):
            expect(one, GroupSums)
            like = self._layout(setup).empty(len(grouping.values))
            finite.append(setup.aggregator.check(one.powers, Summed(like.powers.shape)))
            finite.append(setup.aggregator.check(one.counts, Summed(like.counts.shape)))
            if like.pairs is not None:
                finite.append(setup.aggregator.check(one.pairs, Summed(like.pairs.shape)))
            for bins in expect_list(one.histograms, len(like.histograms)):
                check_histogram(bins, setup.aggregator, rows)
            for counts in (one.powers[:, 0, :, 0], *one.counts.T) if setup.aggregator.transparent else ():
                _check_counts(counts, rows)
        return all(finite)

    def merge(self, replies: Mapping[int, list[GroupSums]], setup: Setup) -> list[GroupSums]:
        found = []
        for place, grouping in enumerate(self.groupings):
            like = self._layout(setup).empty(len(grouping.values))
            if not (sites := [one[place] for one in replies.values()]):
                found.append(like)
                continue
            powers = _added([one.powers for one in sites], Summed(like.powers.shape), setup)
            counts = _added([one.counts for one in sites], Summed(like.counts.shape), setup)
            each = zip(*(one.histograms for one in sites), strict=True)
            histograms = [add_histograms(terms, setup.aggregator) for terms in each]
            if like.pairs is not None:
                like.pairs = _added([one.pairs for one in sites], Summed(like.pairs.shape), setup)
            found.append(GroupSums(powers * self.unit**DEGREES, counts, histograms, like.pairs))
        return found

    def _layout(self, setup: Setup) -> Layout:
        return Layout(setup.metric, setup.classes, self.against is not None, self.positive is not None)

    def _risk(self, backend: Any, outputs: np.ndarray, truth: np.ndarray) -> Said | None:
        if self.positive is None:
            return None
        chances = softmax(outputs)[:, self.positive]
        return said_of(truth == self.positive, chances, self.threshold, backend.loss.gives_probabilities)


def _check_counts(counts: np.ndarray, rows: int) -> None:
    if (counts < 0).any() or counts.sum() > rows * (1 + 1e-9):
        raise InvalidReply("sent impossible counts")


def _added(terms: list[Any], part: Summed, setup: Setup) -> Vector:
    try:
        return setup.aggregator.add(terms, np.zeros(len(terms)), part)
    except OverflowError:
        return np.full(part.shape, np.nan)
