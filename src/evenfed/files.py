"""Writing files so that they appear whole or not at all, and reading settings."""

import os
import tomllib
from pathlib import Path
from typing import Any

from evenfed.errors import InputError

PARTIAL = ".partial"
_MOST_TOML_BYTES = 1 << 20


def read_toml(path: Path, kind: str) -> tuple[str, dict[str, Any]]:
    """A file's text, and what it says."""
    try:
        if path.stat().st_size > _MOST_TOML_BYTES:
            raise InputError(f"{path} is over 1 MB, so it is no {kind}. Check the path.")
        text = path.read_text("utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Check its path and its owner."
        ) from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path}: {error}. Write each line as key = value, with names in "straight quotes".'
        ) from error


def write_whole(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step; after a crash or a full disk the old file is still there."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        path.write_bytes(_encoded(content))
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        write_durably(partial, content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_out(path: Path, content: bytes | str) -> None:
    """`write_whole` for the file that --out names, whose folder need not exist."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Choose another --out.") from error


def write_durably(path: Path, content: bytes | str) -> None:
    """Return only once the bytes are on the disk, so that a power cut cannot leave a renamed, empty file."""
    with path.open("wb") as file:
        file.write(_encoded(content))
        file.flush()
        os.fsync(file.fileno())


def _encoded(content: bytes | str) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content
