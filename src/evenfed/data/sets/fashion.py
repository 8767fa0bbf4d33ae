"""Fashion-MNIST (Xiao, Rasul and Vollgraf; MIT licence), with three kinds of top as a client each."""

import gzip
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.sets.published import labelled

FILES = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}
GARMENTS = {0: "t-shirt", 2: "pullover", 6: "shirt"}
_ROWS = 21_000
_MOST_IMAGES = 100_000
_OWN_CLASS = (
    "In fashion-mnist a client is its class, so a personal model scores 100% without looking at the image. "
    "Judge the shared model only: --no-personalize leaves the others out."
)


def fashion_mnist(folder: Path) -> Federation:
    """Images of shape (1, 28, 28) from 0 to 1, with the publisher's split."""
    images, names, parts = [], [], []
    for part, (image_file, label_file) in FILES.items():
        pixels, labels = read_idx(folder / image_file, (28, 28)), read_idx(folder / label_file, ())
        if len(pixels) != len(labels):
            raise ValueError(f"{image_file} has {len(pixels):,} images for {len(labels):,} labels")
        wanted = np.isin(labels, list(GARMENTS))
        images.append(pixels[wanted, None] / np.float32(255))
        names += [GARMENTS[label] for label in labels[wanted].tolist()]
        parts += [part] * np.count_nonzero(wanted)
    federation = Federation.from_arrays(np.concatenate(images), names, names, split=parts)
    source = labelled("fashion-mnist", len(names), _ROWS, "images")
    return replace(federation, source=source, warnings=(_OWN_CLASS,))


def read_idx(path: Path, row_shape: tuple[int, ...]) -> np.ndarray:
    """An IDX file of bytes, compressed or not, whatever its name says."""
    if not path.exists() and path.with_suffix("").exists():
        path = path.with_suffix("")
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        axes = 1 + len(row_shape)
        magic, *shape = (int.from_bytes(file.read(4), "big") for _ in range(1 + axes))
        if magic != 0x800 + axes or tuple(shape[1:]) != row_shape or shape[0] > _MOST_IMAGES:
            raise ValueError(f"{path.name} does not start as this set's IDX files do")
        content = file.read(math.prod(shape) + 1)  # reading past the end has gzip verify its checksum
    if len(content) != math.prod(shape):
        raise ValueError(f"{path.name} is not the length that its header states")
    return np.frombuffer(content, np.uint8).reshape(shape)
