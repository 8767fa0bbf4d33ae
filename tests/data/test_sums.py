from dataclasses import replace

import numpy as np
import pytest

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import arrange, prepare
from evenfed.data.schema import Column
from evenfed.data.sums import RECORDS, measure, merge
from evenfed.errors import InputError
from evenfed.packing import pack, unpack
from evenfed.tasks.classification import Classification
from evenfed.tasks.regression import Regression
from tests.data.builders import table


def sums_of(data):
    return unpack(pack(measure(data, data.parts)), RECORDS)


def test_sites_with_other_columns_order_levels_and_classes_encode_as_the_pooled_rows():
    north = table({"a": [1, 2], "b": [7, None], "w": ["X", "y"], "v": ["p", "q"]}, ["no", "no"])
    south = table({"w": [" x", "z"], "v": [None, None], "B ": [9, 5], "a": [4, 8]}, ["yes", "No"])
    columns = {"a": [1, 2, 4, 8], "b": [7, None, 9, 5], "w": list("xyxz"), "v": ["p", "q", None, None]}
    pooled = prepare(table(columns, ["no", "no", "yes", "no"]), 0)
    encoder = Encoder.fit(merge([sums_of(north), sums_of(south)]), Classification)
    sites = [arrange(site, site.parts, encoder) for site in (north, south)]
    assert np.allclose(np.vstack([site.inputs.values for site in sites]), pooled.inputs.values)
    assert np.vstack([site.inputs.codes for site in sites]).tolist() == [[0, 3], [1, 4], [0, -1], [2, -1]]
    assert [site.target.tolist() for site in sites] == [[0, 0], [1, 0]]


def test_small_spreads_of_large_numbers_survive_blocks_and_merging():
    X = 1.7e9 + np.random.default_rng(0).normal(0, 0.01, (300_000, 2))
    halves = [
        Federation.from_arrays(x, x[:, 0], np.zeros(len(x)), split=["train"] * len(x)) for x in (X[:9], X[9:])
    ]
    encoder = Encoder.fit(merge([sums_of(half) for half in halves]), Regression)
    std = (X - 1.7e9).std(axis=0)
    assert 1 / np.array(encoder.gain) == pytest.approx(std, rel=1e-6)
    assert encoder.task.target_scale == pytest.approx(std[0], rel=1e-6)


@pytest.mark.parametrize(
    ("columns", "y", "message"),
    [
        ({"agee": [1, 2]}, [0, 1], 'Site "north" has no column "agee"'),
        (
            {"age": ["old", "young"]},
            [0, 1],
            '"age" is a category at site "south", but a number at site "north"',
        ),
    ],
)
def test_a_site_that_does_not_match_is_named(columns, y, message):
    sites = [sums_of(table({"age": [1, 2]}, [0, 1])), sums_of(table(columns, y))]
    with pytest.raises(InputError, match=message):
        merge(sites, ["north", "south"])


def test_a_site_that_lacks_a_column_is_named():
    sites = [sums_of(table({"age": [1, 2], "bmi": [3, 4]}, [0, 1])), sums_of(table({"age": [1, 2]}, [0, 1]))]
    with pytest.raises(InputError, match='Site "south" has no column "bmi"'):
        merge(sites, ["north", "south"])


def test_a_column_that_a_site_dropped_is_missing_there_only_if_it_was_empty():
    full, lacking = table({"age": [1, 2], "bmi": [3, 5]}, [0, 1]), table({"age": [1, 2]}, [0, 1])

    def dropped(note):
        columns = (Column("bmi", "dropped", note), *lacking.schema.columns)
        return replace(lacking, schema=replace(lacking.schema, columns=columns))

    site = dropped("empty")
    encoder = Encoder.fit(merge([sums_of(site), sums_of(full)]), Classification)
    assert (encoder.schema.names("number"), encoder.flagged) == (("bmi", "age"), (0,))
    assert arrange(site, site.parts, encoder).inputs.values.tolist() == [[0, -1, 1], [0, 1, 1]]
    with pytest.raises(InputError, match=r'"bmi" is left out \(row id\) at site "south"'):
        merge([sums_of(full), sums_of(dropped("row id"))], ["north", "south"])
