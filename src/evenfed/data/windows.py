"""Where windows of text stand in the text that they were cut from, so that no two parts share any of it.

Windows that overlap by `SHORTEST_OVERLAP` characters, or by half a window if that is less, are found even
when shuffled. Each client's text is cut into consecutive parts, and windows across a cut are left out.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfed.data.federation import Federation
from evenfed.data.parts import LEFT_OUT, TEST, TRAIN, VALIDATION
from evenfed.data.split import stable_order

SHORTEST_OVERLAP = 20  # characters; less may be a common phrase
_MOST_CANDIDATES = 8  # keeps the search linear on text that repeats itself


def with_starts(federation: Federation, texts: Sequence[str]) -> Federation:
    """The federation with overlapping windows located, and kept from straddling any split that it fixes."""
    width = federation.features.values.shape[1]
    starts = np.empty(len(texts), np.int64)
    by_client = np.split(stable_order(federation.owners), np.cumsum(np.bincount(federation.owners))[:-1])
    overlapping = False
    for rows in by_client:
        links = _links([texts[row] for row in rows], min(SHORTEST_OVERLAP, (width + 1) // 2))
        overlapping |= bool(links)
        starts[rows] = _lay_out(links, len(rows), width)
    if not overlapping:
        return federation
    federation = replace(federation, starts=starts)
    if federation.parts is None:
        return federation
    spots = federation.owners.astype(np.int64) << 40 | starts
    parts = federation.parts.copy()
    for part in (VALIDATION, TEST):
        earlier = np.sort(spots[(parts >= TRAIN) & (parts < part)])
        near = np.searchsorted(earlier, spots + width, side="right") > np.searchsorted(earlier, spots - width)
        parts[near & (parts == part)] = LEFT_OUT
    if 2 * np.count_nonzero(parts == LEFT_OUT) <= np.count_nonzero(federation.parts != TRAIN):
        return replace(federation, parts=parts)
    warning = "Most of the files' held-out windows overlap training windows, so the text was split afresh."
    return replace(federation, parts=None, warnings=(*federation.warnings, warning))


def _links(texts: list[str], shortest: int) -> dict[int, tuple[int, int]]:
    """For each window that another continues: the nearest such window, and how much later it starts."""
    by_opening = defaultdict(list)
    for row, text in enumerate(texts):
        by_opening[text[:shortest]].append(row)
    links = {}
    for row, text in enumerate(texts):
        following = [row + 1] if row + 1 < len(texts) else []
        for shift in range(1, len(text) - shortest + 1):
            if candidates := by_opening.get(text[shift : shift + shortest]):
                others = (other for other in following + candidates[:_MOST_CANDIDATES] if other != row)
                found = next((other for other in others if texts[other].startswith(text[shift:])), None)
                if found is not None:
                    links[row] = found, shift
                    break
    return links


def _lay_out(links: dict[int, tuple[int, int]], rows: int, width: int) -> NDArray[np.int64]:
    """Starts that honour the links, with each connected passage clear of the others."""
    passage, offset = [-1] * rows, [0] * rows
    for first in range(rows):
        path, row = [], first
        while passage[row] < 0:
            passage[row] = first
            if row in links:
                path.append(row)
                row = links[row][0]
        for earlier in reversed(path):
            later, shift = links[earlier]
            passage[earlier], offset[earlier] = passage[later], offset[later] - shift
    lengths = np.zeros(rows, np.int64)
    np.maximum.at(lengths, passage, np.negative(offset))
    return np.cumsum(lengths + width + 1)[passage] + offset
