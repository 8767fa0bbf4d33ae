import numpy as np
import pytest

from evenfed.data.leaf import read_leaf
from evenfed.data.parts import LEFT_OUT, TEST, TRAIN
from evenfed.data.split import assign_parts
from tests.data.builders import write_leaf

WIDTH = 40
TEXT = "".join(np.random.default_rng(0).choice(list("abcdefgh "), 1500))


def windows(starts, text=TEXT):
    return {"role": ([text[at : at + WIDTH] for at in starts], [text[at + WIDTH] for at in starts])}


def assert_no_shared_text(starts, parts):
    covered = [{at + step for at in starts[parts == part] for step in range(WIDTH + 1)} for part in range(3)]
    assert all(covered)
    assert sum(map(len, covered)) == len(set.union(*covered))


@pytest.mark.parametrize("stride", [1, 7])
@pytest.mark.parametrize("shuffled", [False, True])
def test_windows_of_one_file_never_straddle_the_split(tmp_path, stride, shuffled):
    starts = np.arange(0, 1400, stride)
    starts = np.random.default_rng(1).permutation(starts) if shuffled else starts
    parts = assign_parts(read_leaf(write_leaf(tmp_path / "plays.json", windows(starts))), 0)
    assert_no_shared_text(starts, parts)
    assert (parts == LEFT_OUT).sum() == 2 * (WIDTH // stride)
    assert (parts == TEST).sum() == round(0.2 * (parts != LEFT_OUT).sum())


def test_a_repeated_passage_does_not_hide_an_overlap(tmp_path):
    text, starts = TEXT[:900] + TEXT[100:200] + TEXT[900:], np.arange(1500)
    data = read_leaf(write_leaf(tmp_path / "plays.json", windows(starts, text)))
    assert_no_shared_text(starts, assign_parts(data, 0))


def test_the_files_split_loses_only_the_test_windows_that_overlap(tmp_path):
    write_leaf(tmp_path / "train" / "0.json", windows(range(1000)))
    write_leaf(tmp_path / "test" / "0.json", windows(range(1000, 1400)))
    data = read_leaf(tmp_path)
    assert data.parts.tolist() == [TRAIN] * 1000 + [LEFT_OUT] * WIDTH + [TEST] * (400 - WIDTH)
    assert_no_shared_text(np.arange(1400), assign_parts(data, 0, need_validation=True))


def test_files_that_interleave_their_windows_are_split_afresh(tmp_path):
    starts = np.random.default_rng(2).permutation(1400)
    write_leaf(tmp_path / "train" / "0.json", windows(starts[:1100]))
    write_leaf(tmp_path / "test" / "0.json", windows(starts[1100:]))
    data = read_leaf(tmp_path)
    assert "split afresh" in data.warnings[0]
    assert_no_shared_text(starts, assign_parts(data, 0))


def test_a_client_too_short_for_a_gap_only_trains(tmp_path):
    data = read_leaf(write_leaf(tmp_path / "plays.json", windows(range(30))))
    assert assign_parts(data, 0).tolist() == [TRAIN] * 30
