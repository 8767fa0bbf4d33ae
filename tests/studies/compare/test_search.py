import math

import pytest

from evenfed.studies.compare.search import Choices, ladder, search

SPACE = {"lr": ladder(1.0, 8, 8), "q": Choices((1, 0.1, 2, 5)), "weighting": Choices(("size", "uniform"))}


def bowl(best_lr):
    def criterion(setting):
        return (
            abs(math.log(setting["lr"] / best_lr)) + abs(setting["q"] - 2) + (setting["weighting"] == "size")
        )

    return criterion


@pytest.mark.parametrize("best_lr", [1 / 27, 1, 81])
def test_twelve_different_trials_find_the_bottom_of_a_bowl(best_lr):
    ranked = search(SPACE, bowl(best_lr), 12)
    assert ranked[0][0] == {"lr": pytest.approx(best_lr), "q": 2, "weighting": "uniform"}
    assert len({tuple(setting.values()) for setting, _ in ranked}) == 12
    assert [criterion for _, criterion in ranked] == sorted(criterion for _, criterion in ranked)


def test_one_trial_is_the_defaults():
    assert search(SPACE, bowl(1), 1) == [({"lr": 1.0, "q": 1, "weighting": "size"}, 2.0)]


def test_a_diverged_start_walks_down_the_ladder():
    ranked = search(SPACE, lambda setting: math.inf if setting["lr"] > 0.02 else 1.0, 5)
    assert ranked[0] == ({"lr": pytest.approx(1 / 81), "q": 1, "weighting": "size"}, 1.0)


def test_a_space_smaller_than_the_budget_is_tried_once():
    assert len(search({"a": Choices((1, 2)), "b": Choices((1, 2, 3))}, lambda setting: 0.0, 12)) == 6
