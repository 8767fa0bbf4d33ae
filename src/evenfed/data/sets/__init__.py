"""The data sets that load by name: those of the q-FFL paper, and heart.

The addresses match other projects' public code, and no download from them has been tested.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from evenfed.data.federation import Federation
from evenfed.data.leaf import leaf_path, read_leaf
from evenfed.data.sets import fashion, omniglot, shakespeare
from evenfed.data.sets.published import Published, labelled
from evenfed.data.sets.synthetic import ALIKE, synthetic
from evenfed.forks import check_polars

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_GITHUB = "https://raw.githubusercontent.com"
_PAPER = "https://github.com/litian96/fair_flearn"
_LEAF = ("*.json", "train/*.json", "data/train/*.json")
_HEART_FILES = {name: f"processed.{name}.data" for name in ("cleveland", "hungarian", "switzerland", "va")}

PUBLISHED = {
    published.name: published
    for published in (
        Published("vehicle", _PAPER, patterns=_LEAF),
        Published("sent140", _PAPER, patterns=_LEAF),
        Published(
            "shakespeare",
            f"{_GITHUB}/karpathy/char-rnn/master/data/tinyshakespeare/",
            ("input.txt",),
            (*shakespeare.TEXTS, *_LEAF),
        ),
        Published("adult", f"{_UCI}/adult/", ("adult.data", "adult.test")),
        Published(
            "fashion-mnist",
            f"{_GITHUB}/zalandoresearch/fashion-mnist/master/data/fashion/",
            (*fashion.FILES["train"], *fashion.FILES["test"]),
            ("*-ubyte",),
        ),
        Published(
            "omniglot",
            f"{_GITHUB}/brendenlake/omniglot/master/python/",
            ("images_background.zip", "images_evaluation.zip"),
            (omniglot.ARCHIVES,),
        ),
        Published("heart", f"{_UCI}/heart-disease/", tuple(_HEART_FILES.values())),
    )
}
NAMES = (*ALIKE, *PUBLISHED)

# The sets that are tables, with the roles of their columns.
TABLES: dict[str, dict[str, Any]] = {
    "heart": {"client": "hospital", "target": "disease"},
    "adult": {"client": "degree", "target": "income", "split_column": "split"},
}

# The kind of rows, and the paper's clients and rows as we recall them.
_LEAF_SETS = {
    "vehicle": ("array", 23, 43_695),
    "sent140": ("words", 1_101, 58_170),
    "shakespeare": ("characters", 31, 116_214),
}


def built_in_name(source: Any, data_dir: Path | None) -> str | None:
    """The built-in set that `source` names. An existing path wins, unless --data-dir shows a set is meant."""
    if not isinstance(source, str) or source.lower() not in NAMES:
        return None
    return None if Path(source).exists() and data_dir is None else source.lower()


def load_frame(name: str, data_dir: Path | None) -> tuple[Any, str]:
    """One of `TABLES` as a Polars frame, and its name with a label if it is not the whole set."""
    from evenfed.data.sets import uci

    check_polars("read a table")
    with PUBLISHED[name].opened(data_dir) as folder:
        frame = uci.heart(folder, _HEART_FILES) if name == "heart" else uci.adult(folder)
    return frame, labelled(name, len(frame), uci.ROWS[name], "rows")


def load_set(name: str, data_dir: Path | None, seed: int) -> Federation:
    """A set that is not a table. The seed generates Synthetic and draws Omniglot's tasks."""
    if name in ALIKE:
        return synthetic(seed, name)
    with PUBLISHED[name].opened(data_dir) as folder:
        if name == "fashion-mnist":
            return fashion.fashion_mnist(folder)
        if name == "omniglot":
            return omniglot.omniglot(folder, seed)
        texts = [folder / text for text in shakespeare.TEXTS if (folder / text).exists()]
        if name == "shakespeare" and texts and not leaf_path(folder):
            return shakespeare.from_play_text(texts[0])
        return _recognised(read_leaf(folder, "classification"), name)


def _recognised(federation: Federation, name: str) -> Federation:
    kind, clients, rows = _LEAF_SETS[name]
    if federation.schema.kind != kind:
        raise ValueError(f"it should hold {kind} rows, not {federation.schema.kind} rows")
    held = len(federation.clients), len(federation.owners)
    if held == (clients, rows):
        return replace(federation, source=name)
    label = "subset" if held[0] == clients and held[1] < rows else "stand-in"
    size = f"{held[1]:,} of {rows:,} rows" if label == "subset" else f"not the paper's {rows:,} rows"
    return replace(federation, source=f"{name} ({label}: {size})")
