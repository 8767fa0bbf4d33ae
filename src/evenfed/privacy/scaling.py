"""Columns' means and spreads, from two releases. A range alone centres and scales a column poorly."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.errors import some_names
from evenfed.exchange import Vector
from evenfed.privacy.statistics import COUNT_SHARE, Deviations, Means, Scaling, Statistic

# From a release's name, share and statistic: its total, and the noise in each entry of that.
Total = Callable[[str, float, Statistic], tuple[Vector, float]]

MEANS, SPREADS = 0.06, 0.03  # shares of the budget
_INDICATOR_GAIN = 1.5  # a category of even levels then weighs about as much as a number
_NORMAL_SPREAD = math.sqrt(math.pi / 2)  # over the mean absolute deviation
_TYPICAL_DEVIATION = 0.7  # in half ranges; few rows are further out in all their columns


@dataclass(frozen=True, eq=False)
class Columns:
    """What the releases say."""

    scaling: Scaling
    count: float  # of what was summed, under its weights
    answers: Vector  # each class's rate, or the target's mean
    squared_length: float  # of a typical row's scaled inputs
    warnings: list[str]


def measure_columns(encoder: Encoder, total: Total) -> Columns:
    numbers, has_classes = len(encoder.mean), bool(encoder.task.classes)
    bound = math.sqrt(numbers + encoder.category_columns + 1)
    sums, noise = total("means", MEANS, Means(bound))
    count = max(sums[0], noise) / math.sqrt(COUNT_SHARE)
    unit = bound / math.sqrt(1 - COUNT_SHARE) / count
    means, rates, answers = np.split(sums[1:] * unit, [numbers, 2 * numbers + encoder.levels])
    noise *= unit
    warnings = _mostly_missing(encoder, rates, noise) + _lacking_classes(encoder, answers, noise)

    # A cell that no row is seen to lack gets no weight for that, as it would be noise alone.
    is_used = (np.arange(len(rates)) >= numbers) | (rates > 2 * noise)
    rates = np.where(is_used & (rates > noise), rates.clip(0, 1), 0)
    filled = np.maximum(1 - rates[:numbers], 0.1 + noise)
    trust = 1 / (1 + 4 * noise**2)  # a mean is seldom further than half a range's half from its middle
    centre = np.append((trust * means / filled).clip(-1, 1), rates)
    if has_classes:
        answers = np.maximum(answers, max(noise, 1e-4))
        answers /= answers.sum()
    else:
        answers = (trust * answers).clip(-1, 1)
    target_centre = 0.0 if has_classes else float(answers[0])

    spreads = np.ones(numbers + (not has_classes))
    if len(spreads):
        bound = _TYPICAL_DEVIATION * math.sqrt(len(spreads))
        centred = Scaling(centre, np.ones(len(centre)), target_centre)
        sums, noise = total("spreads", SPREADS, Deviations(centred, bound))
        # Noise must not make a spread small, since its column would then crowd out all others.
        spreads = (_NORMAL_SPREAD * np.hypot(sums.clip(0), 2 * noise) * bound / count).clip(1e-4, 1)
    gain = np.append(1 / spreads[:numbers], _INDICATOR_GAIN * is_used)
    scaling = Scaling(centre, gain, target_centre, 1.0 if has_classes else float(spreads[-1]))
    squared_length = 1 + numbers + _INDICATOR_GAIN**2 * float(rates @ (1 - rates))
    return Columns(scaling, float(count), answers, squared_length, warnings)


def _mostly_missing(encoder: Encoder, rates: Vector, noise: float) -> list[str]:
    """The one sign of a schema that does not fit, as no cell may be remarked on."""
    numbers, sizes = len(encoder.mean), np.array([len(levels) for levels in encoder.categories], np.int64)
    listed = np.bincount(np.repeat(np.arange(len(sizes)), sizes), rates[numbers:], len(sizes))
    most_filled = np.append(1 - rates[:numbers] + 3 * noise, listed + 3 * noise * np.sqrt(sizes))
    names = [*encoder.schema.number_names(encoder.source_shape), *encoder.schema.names("category")]
    empty = [name for name, filled in zip(names, most_filled, strict=True) if filled < 0.25]
    advice = "Check that the schema has their values as the file writes them."
    return [f"Most cells are empty or unknown to the schema in {some_names(empty)}. {advice}"] * bool(empty)


def _lacking_classes(encoder: Encoder, rates: Vector, noise: float) -> list[str]:
    classes = encoder.task.classes or ()
    lacking = [str(label) for label, rate in zip(classes, rates, strict=False) if rate < 2 * noise]
    advice = "If the data has it, check that the schema writes it as the file does."
    seen = noise < 0.5 / max(len(classes), 1)
    return [f"No rows show through the noise for the class {some_names(lacking)}. {advice}"] * bool(
        lacking and seen
    )
