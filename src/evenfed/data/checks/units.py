"""Clients whose numbers are in another unit than the rest's, from each client's moments."""

from collections.abc import Sequence

import numpy as np

from evenfed.errors import some_names
from evenfed.moments import Moments

FEWEST_CELLS = 8
_MANY_CLIENTS = 10
_APART = 6  # standard deviations
_TIGHT = 0.4  # spread over size, up to which a column is one such as weight
_CLOSE = 1.2  # and half of the clients' sizes are within this factor of the usual one
_TIGHT_RATIO = 1.95
_LOOSE_RATIOS, _TELLING_CELLS = (300, 36, 6), (5, 20)  # the more cells, the less it takes


def origin_warning(subject: str, clients: Sequence[str], moments: Moments) -> str | None:
    """For a unit with another zero, as kelvin has: a client's values lie apart, while the others' overlap."""
    usable = np.flatnonzero((moments.count >= FEWEST_CELLS) & (moments.spread() > 0))
    if len(usable) < 3:
        return None
    mean, spread = moments.mean[usable], moments.spread()[usable]
    usual = np.argsort(mean)[len(mean) // 2]
    distance = np.abs(mean - mean[usual]) / np.maximum(spread, spread[usual])
    odd = distance > _APART
    if not 0 < 2 * odd.sum() < len(odd) or distance[~odd].max() > 1:
        return None
    return (
        f"At {some_names(clients[one] for one in usable[odd])}, {subject} is near "
        f"{mean[distance.argmax()]:.4g}, and at the other clients near {mean[usual]:.4g}, with no overlap. "
        "If that is another unit, convert it."
    )


def unit_warning(subject: str, clients: Sequence[str], moments: Moments) -> str | None:
    """`moments` holds one column, with an entry for each client.

    A change of unit multiplies size and spread alike, which another case mix does not. And the other
    clients must agree with one another, or else differing is just what these clients do.
    """
    usable = np.flatnonzero((moments.count >= FEWEST_CELLS) & (moments.spread() > 0))
    if len(usable) < 2:
        return None
    count, mean, spread = moments.count[usable], moments.mean[usable], moments.spread()[usable]
    size = np.hypot(mean, spread)
    order = np.argsort(size)
    usual = max(order[(len(order) - 1) // 2], order[len(order) // 2], key=lambda one: count[one])
    shift, widening = np.log(size / size[usual]), np.log(spread / spread[usual])
    distance, noise = np.abs(shift), np.sqrt(1 / count + 1 / count[usual])
    tight = np.maximum(spread / size, (spread / size)[usual]) < _TIGHT
    tight &= np.quantile(distance, 0.5, method="lower") < np.log(_CLOSE)
    leeway = np.maximum(distance - 1, 0) / 4  # a large factor speaks for itself
    scaled = np.abs(widening - shift) < np.minimum(distance / 3 + noise, 1 + leeway)
    shaped = np.abs(mean / size - (mean / size)[usual]) < 0.1 + 2 * noise + leeway
    # Of a column that has one sign and is mostly zeros, only a few cells tell the size.
    telling = count * (mean / size) ** 2
    telling = np.where(telling.min() > 0.99 and np.ptp(np.sign(mean)) == 0, telling, count)
    loose = np.array(_LOOSE_RATIOS)[np.digitize(np.minimum(telling, telling[usual]), _TELLING_CELLS)]
    least = np.where(tight, _TIGHT_RATIO, loose)
    odd = scaled & shaped & (distance > np.log(least))
    if not odd.any() or 2 * odd.sum() > len(odd):
        return None
    rest = distance[~odd]
    by_chance = np.quantile(rest, 0.75) * (3 if len(rest) < _MANY_CLIENTS else 6)
    odd &= distance > max(2 * rest.max(), min(by_chance, np.log(_LOOSE_RATIOS[1])))
    if not odd.any():
        return None
    ratio = np.exp(shift[odd][distance[odd].argmax()])
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    others = some_names([clients[usable[usual]]]) if len(usable) == 2 else "the other clients"
    return (
        f"At {some_names(clients[one] for one in usable[odd])}, {subject} is about {factor:,.15g} "
        f"times as {'large' if ratio > 1 else 'small'} as at {others}. If that is another unit, "
        f"convert it{'; if a decimal mark was misread, pass --decimal' * bool(700 < factor < 1400)}."
    )
