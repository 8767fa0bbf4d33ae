"""The next character in Shakespeare's plays, by speaker, from blocks of "Speaker:" and lines."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.schema import Schema
from evenfed.data.text import character_features

TEXTS = ("tinyshakespeare.txt", "input.txt")
SPEAKERS, WIDTH, STRIDE = 31, 80, 5


def from_play_text(path: Path) -> Federation:
    """The speakers who say most, with a window of 80 characters starting at every fifth."""
    speeches: dict[str, list[str]] = defaultdict(list)
    for block in path.read_text(encoding="utf-8-sig").split("\n\n"):
        speaker, _, lines = block.strip().partition("\n")
        if speaker.endswith(":"):
            speeches[speaker[:-1]] += lines.split()
    texts = {speaker: " ".join(words) for speaker, words in speeches.items()}
    ranked = sorted(texts, key=lambda speaker: (-len(texts[speaker]), speaker))[:SPEAKERS]
    rows = [(name, start) for name in ranked for start in range(0, len(texts[name]) - WIDTH, STRIDE)]
    if not rows:
        raise ValueError(f'{path.name} has no blocks of "Speaker:" and lines')
    features = character_features([texts[name][start : start + WIDTH] for name, start in rows], WIDTH)
    following = [texts[name][start + WIDTH] for name, start in rows]
    federation = Federation.from_arrays(features.values, following, [name for name, _ in rows])
    return replace(
        federation,
        features=features,
        schema=Schema("characters"),
        starts=np.array([start for _, start in rows]),
        source=f"shakespeare (stand-in: {len(federation.clients)} speakers of {path.name})",
    )
