"""Rows from torch-style data sets of (x, y), whose inputs stay unread until they are needed."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from evenfed.data.keywords import as_record, outline
from evenfed.data.lazy import LazyRows
from evenfed.data.parts import TRAIN
from evenfed.errors import InputError
from evenfed.labels import as_array, as_numbers, as_text

_TARGET_KEYS = ("labels", "label")
_READ_AGAIN = 16  # of a client's items, to find a target that is augmented at random


def read_datasets(
    by_part: Mapping[int, Mapping[Any, Any]], split: str | None
) -> tuple[LazyRows, Any, np.ndarray, np.ndarray | None, list[str]]:
    """Each row's input, target, client and any part; and the clients without rows.

    `by_part` maps TRAIN, VALIDATION and TEST to clients' data sets.
    """
    if not all(isinstance(datasets, Mapping) for datasets in by_part.values()):
        raise InputError("Give the data sets as a mapping from each client's name to its Dataset.")
    held = [(as_text(client), part, each) for part in by_part for client, each in by_part[part].items()]
    for client, _, each in held:
        if not (hasattr(each, "__len__") and hasattr(each, "__getitem__")):
            raise InputError(f'Client "{client}" needs a Dataset with a length, not a {type(each).__name__}.')
        if isinstance(each, tuple) and len(each) == 2 and all(hasattr(half, "shape") for half in each):
            raise InputError(f'Client "{client}" has a pair of arrays. Use Federation.from_arrays for those.')
    fixed = any(part != TRAIN for _, part, _ in held)
    if fixed and split is not None:
        raise InputError("Give either split, or validation and test data sets, but not both.")
    filled = [entry for entry in held if len(entry[2])]
    if not filled:
        raise InputError("The data sets hold no items.")
    clients, parts, datasets = map(list, zip(*filled, strict=True))
    sizes = np.array([len(each) for each in datasets])
    example = _input(datasets[0], 0, clients[0])
    reader = partial(_read_items, clients, datasets, np.cumsum(sizes) - sizes, example)
    return (
        LazyRows(reader, np.arange(sizes.sum()), example.shape, example.dtype),
        _targets(clients, datasets),
        np.repeat(clients, sizes),
        np.repeat(parts, sizes).astype(np.int8) if fixed else None,
        sorted({client for client, _, _ in held}.difference(clients)),
    )


def _read_items(
    clients: list[str], datasets: list[Any], firsts: np.ndarray, example: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """The inputs of `items`, which are numbered one data set after another, from each set's `firsts`."""
    rows = np.empty((len(items), *example.shape), example.dtype)
    holders = np.searchsorted(firsts, items, side="right") - 1
    for row, (holder, index) in enumerate(zip(holders, items - firsts[holders], strict=True)):
        x = _input(datasets[holder], int(index), clients[holder])
        if not _fits(x, example):
            raise _unlike(_place(clients[holder], index), x, example)
        rows[row] = x
    return rows


def _fits(x: np.ndarray, example: np.ndarray) -> bool:
    if x.shape != example.shape or x.dtype.names != example.dtype.names:
        return False
    if x.dtype.names:
        return all(_fits(x[key], example[key]) for key in x.dtype.names)
    return np.can_cast(x.dtype, example.dtype, "same_kind")


def _unlike(place: str, x: np.ndarray, example: np.ndarray) -> InputError:
    own, first = (outline(one.dtype) or f"{one.dtype} of shape {one.shape}" for one in (x, example))
    return InputError(
        f"{place} is {own}, but the first item is {first}. Give every item the same type and shape."
    )


def _place(client: str, index: int) -> str:
    return f'Item {index} of client "{client}"'


def _pair(dataset: Any, index: int, client: str) -> tuple[Any, Any]:
    item = dataset[index]
    if isinstance(item, Mapping) and (target := next((key for key in _TARGET_KEYS if key in item), None)):
        return {key: item[key] for key in item if key != target}, item[target]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f'{_place(client, index)} is not a pair (x, y), nor a dict that has "labels".')
    return item[0], item[1]


def _input(dataset: Any, index: int, client: str) -> np.ndarray:
    x = _pair(dataset, index, client)[0]
    return (as_record if isinstance(x, Mapping) else as_numbers)(x, _place(client, index))


def _targets(clients: list[str], datasets: list[Any]) -> Any:
    """Numbers keep their shape and type."""
    each = list(map(_labels, datasets, clients))
    for client, own in zip(clients, each, strict=True):
        if own.shape[1:] != each[0].shape[1:] and own.size + each[0].size > len(own) + len(each[0]):
            raise _unlike(f"{_place(client, 0)} has a target that", own[0, ...], each[0][0, ...])
    if all(own.dtype.kind in "biuf" and own.shape[1:] == each[0].shape[1:] for own in each):
        return np.concatenate(each)
    return [label for own in each for label in own.reshape(len(own), -1).squeeze(1).tolist()]


def _labels(dataset: Any, client: str) -> np.ndarray:
    if (stored := _stored_labels(dataset)) is not None:
        return stored
    found = [_target(dataset, index, client) for index in range(len(dataset))]
    if max(one.size for one in found) == 1 and len({(one.shape, one.dtype) for one in found}) > 1:
        return np.array([one.item() for one in found], object)
    for index, one in enumerate(found):
        if one.shape != found[0].shape:
            raise _unlike(f"{_place(client, index)} has a target that", one, found[0])
    for index in range(min(len(found), _READ_AGAIN)) if found[0].size > 1 else ():
        if _target(dataset, index, client).tobytes() != found[index].tobytes():
            raise InputError(
                f"{_place(client, index)} has another target each time that it is read. Targets are read "
                "once and inputs at each use, so the two would not match. Augment only the inputs."
            )
    return np.stack(found)


def _target(dataset: Any, index: int, client: str) -> np.ndarray:
    return np.array(as_array(_pair(dataset, index, client)[1], "y"))


def _stored_labels(dataset: Any) -> np.ndarray | None:
    """The labels without reading any input, where the code that serves items is known not to alter them."""
    getter = type(dataset).__getitem__
    origin = f"{getattr(getter, '__module__', '')}.{getattr(getter, '__qualname__', '')}"
    if origin == "torch.utils.data.dataset.TensorDataset.__getitem__" and len(dataset.tensors) == 2:
        return as_array(dataset.tensors[1], "y")
    if origin == "torch.utils.data.dataset.Subset.__getitem__":
        whole = _stored_labels(dataset.dataset)
        return None if whole is None else whole[as_array(dataset.indices, "indices")]
    plain = origin.startswith("torchvision.datasets.") and getattr(dataset, "target_transform", None) is None
    if plain and len(getattr(dataset, "targets", ())) == len(dataset):
        return as_array(dataset.targets, "y")
    return None
