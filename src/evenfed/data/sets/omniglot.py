"""Omniglot (Lake, Salakhutdinov and Tenenbaum; MIT licence) as five-way tasks, a client each.

A task's rows are 10 support images of each class and then 10 query images of each. All are training rows in a
training task. A held-out task has other characters: its support rows are validation rows, and its query rows
test rows.
"""

from collections import defaultdict
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.sets.published import labelled

ARCHIVES = "images_*.zip"
TRAINING_TASKS, HELD_OUT_TASKS = 300, 100
WAYS, SHOTS, SIDE = 5, 10, 28
_CHARACTERS = 1623
_MOST_IMAGE_BYTES = 1 << 16
_HELD_OUT = (
    "Omniglot's test rows belong to held-out tasks with characters of their own, so a model scores about 20% "
    'there until it adapts to each. "evenfed reproduce qmaml" adapts it before scoring.'
)


def omniglot(folder: Path, seed: int) -> Federation:
    """Tasks drawn by the seed, with images of shape (1, 28, 28) in which ink is 1."""
    drawings = _drawings(folder)
    if len(drawings) < 4 * WAYS:
        raise ValueError(
            f"only {len(drawings)} characters have {2 * SHOTS} drawings, of the {4 * WAYS} needed"
        )
    random = np.random.default_rng([seed, 0x0A1])
    held_out, training = np.split(random.permutation(len(drawings)), [len(drawings) // 4])
    pools = {f"task-{task:03}": training for task in range(TRAINING_TASKS)}
    pools |= {f"held-out-{task:03}": held_out for task in range(HELD_OUT_TASKS)}
    images = []
    for pool in pools.values():
        characters = random.choice(pool, WAYS, replace=False)
        order = np.argsort(random.random((2 * SHOTS, WAYS)), axis=0)
        images.append(drawings[characters, order].reshape(-1, 1, SIDE, SIDE))
    halves = ["train", "train"] * TRAINING_TASKS + ["validation", "test"] * HELD_OUT_TASKS
    clients, parts = np.repeat(list(pools), 2 * SHOTS * WAYS), np.repeat(halves, SHOTS * WAYS)
    labels = np.arange(len(clients)) % WAYS
    federation = Federation.from_arrays(np.concatenate(images), labels, clients, split=parts)
    source = labelled("omniglot", len(drawings), _CHARACTERS, "characters")
    return replace(federation, source=source, warnings=(_HELD_OUT,))


def _drawings(folder: Path) -> np.ndarray:
    """(characters, 20, 28, 28). A character that is in several archives counts once."""
    found: dict[tuple[str, ...], dict[str, np.ndarray]] = defaultdict(dict)
    for path in sorted(folder.glob(ARCHIVES)):
        with ZipFile(path) as archive:
            for entry in archive.infolist():
                *character, name = entry.filename.split("/")[-3:]
                if not name.endswith(".png") or name.startswith(".") or name in found[tuple(character)]:
                    continue
                with archive.open(entry) as file:
                    found[tuple(character)][name] = _ink(file.read(_MOST_IMAGE_BYTES), entry.filename)
    complete = [found[character] for character in sorted(found) if len(found[character]) >= 2 * SHOTS]
    return np.array([[images[name] for name in sorted(images)[: 2 * SHOTS]] for images in complete])


def _ink(png: bytes, name: str) -> np.ndarray:
    from PIL import Image

    try:
        image = Image.open(BytesIO(png), formats=["PNG"]).convert("L")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{name} is not a drawing") from error
    return 1 - np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX), np.float32) / 255
