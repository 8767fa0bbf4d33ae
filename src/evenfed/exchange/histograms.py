"""Tallies' histograms through an aggregator that hides terms. The other figures stay listed by client."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Aggregator, Encoding, Plain, Summed
from evenfed.exchange.checks import InvalidReply, expect
from evenfed.metrics.histogram import EMPTY, GRID, Histogram, merge
from evenfed.metrics.tallies import Detail, Tally, histogram_is_sound
from evenfed.packing import records_in

_COUNTS = Summed((2, len(GRID)), rounded=True)


def encode_histogram(bins: Histogram, encoding: Encoding) -> Any:
    return bins if isinstance(encoding, Plain) else encoding.encode(bins.on_grid(), 0.0, _COUNTS)


def check_histogram(encoded: Any, aggregator: Aggregator, rows: int) -> None:
    """Of a client with so many rows."""
    if not aggregator.transparent:
        aggregator.check(encoded, _COUNTS)
    elif not histogram_is_sound(encoded) or encoded.positives.sum() + encoded.negatives.sum() > rows:
        raise InvalidReply("sent impossible counts")


def add_histograms(encoded: Sequence[Any], aggregator: Aggregator) -> Histogram:
    if aggregator.transparent:
        return merge(encoded)
    return Histogram.from_grid(aggregator.add(encoded, np.zeros(len(encoded)), _COUNTS))


def encode_histograms(reply: Any, encoding: Encoding) -> Any:
    """At a client, in place."""
    if not isinstance(encoding, Plain):
        for detail in records_in(reply, Detail):
            detail.histograms = [encode_histogram(one, encoding) for one in detail.histograms]
    return reply


def checked_histograms(tally: Any, aggregator: Aggregator) -> Tally:
    """A client's tally for the other checks, with empty histograms in place of encoded ones."""
    expect(tally, Tally)
    if aggregator.transparent or not isinstance(tally.detail, Detail):
        return tally
    expect(tally.detail.histograms, list)
    for encoded in tally.detail.histograms:
        aggregator.check(encoded, _COUNTS)
    return replace(tally, detail=replace(tally.detail, histograms=[EMPTY] * len(tally.detail.histograms)))


def pool_histograms(replies: list[Any], aggregator: Aggregator) -> None:
    """In place: the first of clients' replies gets the sums of all encoded histograms, and the rest none."""
    if aggregator.transparent:
        return
    for first, *others in zip(*(records_in(reply, Detail) for reply in replies), strict=True):
        each = zip(first.histograms, *(other.histograms for other in others), strict=True)
        first.histograms = [add_histograms(terms, aggregator) for terms in each]
        for other in others:
            other.histograms = [EMPTY] * len(first.histograms)
