"""A chart as plain data, and its axes. The page draws it as SVG, and `evenfed.plots` with matplotlib."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from evenfed.report.words import printable, shortened

# Okabe and Ito's colours, which the colour-blind can tell apart. Shapes and dashes repeat the message.
COLOURS = {
    "blue": "#0072b2",
    "grey": "#7b8794",
    "red": "#d55e00",
    "green": "#009e73",
    "orange": "#e69f00",
    "purple": "#cc79a7",
    "sky": "#56b4e9",
}
Kind = Literal["line", "dashed", "dots", "rings", "squares", "diamonds", "choice", "ranges", "bars"]
Ticks = Mapping[float, str]


def even_ticks(low: float, high: float, most: int = 7, cover: bool = False) -> dict[float, str]:
    """Round values between `low` and `high`, with their labels; to `cover`, also the next ones outside."""
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low -= abs(low) / 100 or 1
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * (1 - 1e-9))
    first, last = round(low / step, 6), round(high / step, 6)
    start, stop = (math.floor(first), math.ceil(last)) if cover else (math.ceil(first), math.floor(last))
    decimals = -math.floor(math.log10(step) + 1e-9)
    values = [round(index * step, decimals) + 0.0 for index in range(start, stop + 1)]
    plain = 1e-5 < step < 1e6
    return {value: f"{value:,.{max(decimals, 0)}f}" if plain else f"{value:.6g}" for value in values}


def _log_ticks(low: float, high: float) -> dict[float, str]:
    """Round values for a logarithmic axis."""
    if high < 8 * low:
        return even_ticks(low, high, most=5)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    sizes = (1, 2, 5) if high < 150 * low else (1,)
    values = [size * 10.0**power for power in powers[:: 1 + len(powers) // 8] for size in sizes]
    within = [value for value in values if low <= value <= high]
    return {value: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}" for value in within}


def row_ticks(names: Sequence[str]) -> Ticks:
    """A row for each name, from the bottom up."""
    return {row: shortened(printable(name), 22) for row, name in enumerate(names)}


class Axis:
    """The range of some values, with a margin."""

    def __init__(self, values: np.ndarray, log: bool = False, ticks: Ticks | None = None) -> None:
        self.log = log
        values = self._scaled(np.concatenate([values, list(ticks or ())]))
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        margin = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 20 or 1
        if ticks:
            margin = max(margin, 0.5 * (high - low) / max(len(ticks) - 1, 1))
        self.low, self.high = low - margin, high + margin
        self.limits = (10**self.low, 10**self.high) if log else (self.low, self.high)
        self.ticks = ticks or (_log_ticks if log else even_ticks)(*self.limits)

    def place(self, values: np.ndarray | float) -> np.ndarray:
        """From 0 at the axis's start to 100 at its end; NaN for what it cannot show."""
        return 100 * (self._scaled(np.asarray(values, dtype=float)) - self.low) / (self.high - self.low)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log10(np.where(values > 0, values, np.nan)) if self.log else values


@dataclass(frozen=True)
class Series:
    """Points in one style. Ranges and bars run along the x axis, from `x` to `ends`. None is a gap."""

    kind: Kind
    x: Any
    y: Any
    label: str = ""  # for the legend
    colour: str = "blue"
    names: Sequence[str] = ()  # of the points, shown on hover
    ends: Any = None
    annotate: bool = False  # write the names beside the points

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, y, ends = (np.array(part, dtype=float) for part in (self.x, self.y, self.ends))
        return x, y, x if self.ends is None else ends


@dataclass(frozen=True)
class Chart:
    """Series on one pair of axes. Ticks that are given name categories; `y_ticks` make a row of each."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    x_log: bool = False
    y_log: bool = False
    x_ticks: Ticks | None = None
    y_ticks: Ticks | None = None

    def axes(self) -> tuple[Axis, Axis]:
        x, y, ends = (np.concatenate(parts) for parts in zip(*(s.arrays() for s in self.series), strict=True))
        y = np.array(list(self.y_ticks)) if self.y_ticks else y  # so that rows line up across charts
        return Axis(np.concatenate([x, ends]), self.x_log, self.x_ticks), Axis(y, self.y_log, self.y_ticks)
