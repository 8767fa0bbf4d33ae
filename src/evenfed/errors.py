"""The two ways a job fails. Each carries one message that names the cause and the remedy."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

_SHOWN_LENGTH = 60
_EXTRAS = {
    "torch": '"torch>=2.4"',
    "flower": '"cloudpickle>=3" "flwr~=1.42.0"',
    "stats": '"pyreadstat>=1.3.3"',
    "onnx": '"onnx>=1.17"',
}


class InputError(ValueError):
    """The data or the options cannot be used. The command exits with 2."""


class TrainingError(RuntimeError):
    """A run began and could not finish. The command exits with 1.

    `run` holds the last good model as a `Run`, where there is one.
    """

    run: Any = None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known word; or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def choose_from(word: object, known: Collection[str], otherwise: str = "") -> str:
    """The remedy for a word that is not among the known ones, with a leading space."""
    return f"{did_you_mean(str(word), known)} Choose from {', '.join(known)}{otherwise}."


def unknown_model(name: str, known: Collection[str]) -> InputError:
    own = ", or give package.module:factory"
    return InputError(f'There is no model "{name}".{choose_from(name, known, own)}')


def missing_extra(cause: str, extra: str) -> InputError:
    """The remedy names the extra's own packages: on PyPI, the name evenfed is not this project's."""
    return InputError(f"{cause}. Install the extra [{extra}] with: pip install {_EXTRAS[extra]}")


def counted(count: int, noun: str, plural: str = "") -> str:
    """A count for a message: `1 row`, `1,200 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some_names(names: Iterable[str], most: int = 5) -> str:
    """Names for a message: `"a", "b" and 3 more`."""
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > most:
        return f"{', '.join(quoted[:most])} and {len(quoted) - most:,} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def shown(text: object) -> str:
    """A user's text for a message: quoted, short, on one line and without control characters."""
    whole = str(text)
    short = whole if len(whole) <= _SHOWN_LENGTH else whole[:_SHOWN_LENGTH] + "..."
    return '"' + "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in short) + '"'
