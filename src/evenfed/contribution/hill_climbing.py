"""A short search along one setting."""

from collections.abc import Callable, Sequence
from functools import cache

_WORTH_A_MOVE = 0.01


def hill_climb(settings: Sequence[float], start: float, value: Callable[[float], float]) -> float:
    """Walk from `start` to its neighbours in `settings` for as long as the value clearly rises."""
    value, place = cache(value), settings.index(start)
    for direction in (1, -1):
        while 0 <= place + direction < len(settings):
            here, there = value(settings[place]), value(settings[place + direction])
            if not there > here * (1 + _WORTH_A_MOVE if here > 0 else 1 - _WORTH_A_MOVE):
                break
            place += direction
    return settings[place]
