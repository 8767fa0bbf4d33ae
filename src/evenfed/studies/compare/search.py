"""A fixed number of trials, each one change away from the best so far."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Point = tuple[int, ...]
Setting = dict[str, Any]


@dataclass(frozen=True)
class Choices:
    """The values that one setting may take. A ladder is walked a rung at a time, and others in any order."""

    values: tuple[Any, ...]
    start: int = 0
    is_ladder: bool = False


def ladder(middle: float, below: int, above: int) -> Choices:
    """Rungs a factor of 3 apart, from `middle`."""
    return Choices(tuple(middle * 3.0**power for power in range(-below, above + 1)), below, is_ladder=True)


def search(
    space: Mapping[str, Choices], criterion: Callable[[Setting], float], trials: int
) -> list[tuple[Setting, float]]:
    """The settings tried with their criteria, the lowest first. A trial of no use has an infinite one.

    The first trial is the defaults. Values that no trial has had yet go first, so that a small budget
    reaches every setting before it refines one.
    """
    axes = list(space.values())
    tried: dict[Point, float] = {}

    def setting(point: Point) -> Setting:
        return {name: axis.values[at] for (name, axis), at in zip(space.items(), point, strict=True)}

    def rank(point: Point) -> tuple[float, int]:
        rungs = sum(at for axis, at in zip(axes, point, strict=True) if axis.is_ladder)
        return tried[point], rungs if math.isinf(tried[point]) else 0  # the way out of divergence is down

    def moves(point: Point) -> Iterator[tuple[int, Point]]:
        for index, (axis, at) in enumerate(zip(axes, point, strict=True)):
            rungs = (at - 1, at + 1) if math.isinf(tried[point]) else (at + 1, at - 1)
            for to in rungs if axis.is_ladder else range(len(axis.values)):
                moved = (*point[:index], to, *point[index + 1 :])
                if 0 <= to < len(axis.values) and moved not in tried:
                    yield sum(other[index] == to for other in tried), moved

    point = tuple(axis.start for axis in axes)
    for _ in range(trials):
        tried[point] = criterion(setting(point))
        open_moves = next(filter(None, (list(moves(best)) for best in sorted(tried, key=rank))), None)
        if open_moves is None:
            break
        _, point = min(open_moves, key=lambda move: move[0])
    return [(setting(point), tried[point]) for point in sorted(tried, key=rank)]
