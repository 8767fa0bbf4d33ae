"""Folders of results: one writer at a time, nothing replaced unasked, and no file half written."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from evenfed.errors import InputError, TrainingError
from evenfed.files import PARTIAL, write_durably
from evenfed.forks import check_polars
from evenfed.options.output import FolderOptions

RUNS = Path("runs")
_LOCK, _OLD = ".lock", ".old"


def folder_stem(source: str) -> str:
    """A short, safe folder name from the name of some data."""
    stem = source.split(" (")[0].replace("\\", "/").rstrip("/").rsplit("/", 1)[-1].split(".")[0]
    return re.sub(r"[^\w-]+", "-", stem).strip("-").lower()[:40] or "run"


def new_folder(source: str) -> Path:
    """Make the first free folder of `runs/NAME-1`, `runs/NAME-2` and so on."""
    for number in count(1):
        folder = RUNS / f"{folder_stem(source)}-{number}"
        with suppress(FileExistsError), _writable(folder):
            RUNS.mkdir(exist_ok=True)
            folder.mkdir()
            break
    return folder


@contextmanager
def claim(options: FolderOptions, names: Collection[str], source: str = "run") -> Iterator[Path]:
    """Hold `options.out`, or a new folder named after `source`, while its files `names` are made.

    A folder that has any of them is refused without `overwrite`. If nothing gets written, no folder is left.
    """
    check_polars("write results")
    folder = options.out or new_folder(source)
    lock = FileLock(folder / _LOCK)
    with _writable(folder):
        new = [path for path in (folder, *folder.parents) if not path.exists()]
        made = new if options.out else [folder, RUNS]
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give --out a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another run is writing {folder}. Wait for it, or choose another --out."
            ) from None
    try:
        if any(_same_file(folder / name, source) for name in names):
            raise InputError(f"The results would replace the data, {source}. Choose another --out.")
        if not options.overwrite:
            refuse_results(folder, names)
        yield folder
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


def refuse_results(folder: Path, names: Collection[str]) -> None:
    """Refuse a folder that has any of the files `names`."""
    if held := [name for name in names if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds results ({held[0]}). Choose another --out, or pass --overwrite."
        )


def write_results(folder: Path, files: Mapping[str, bytes | str | None]) -> None:
    """Write all of the files or none, and remove those that are None.

    The last file marks the results as whole: it is never there beside a mix of old and new ones.
    """
    staged = {name: folder / f".{name}{PARTIAL}" for name, content in files.items() if content is not None}
    try:
        folder.mkdir(exist_ok=True)
        for name, path in staged.items():
            write_durably(path, files[name] or b"")
        _swap(folder, [*files], staged)
    except PermissionError as error:
        name = Path(error.filename2 or error.filename or folder).name.removeprefix(".")
        raise TrainingError(
            f"{folder}: the results cannot be written, as {name.removesuffix(PARTIAL).removesuffix(_OLD)} "
            "is open in another program or is protected. What the folder held is unchanged. "
            "Close the file, then repeat the command; train, compare and contribute carry on with --resume."
        ) from error
    except OSError as error:
        raise TrainingError(
            f"{folder}: the results cannot be written ({error.strerror}). "
            "Make room, then repeat the command; train, compare and contribute carry on with --resume."
        ) from error
    finally:
        for path in staged.values():
            with suppress(OSError):
                path.unlink()


def _swap(folder: Path, names: list[str], staged: Mapping[str, Path]) -> None:
    """Put the staged files in place. The old ones step aside first, so that they can come back."""
    if len(names) == len(staged) == 1:
        staged[names[0]].replace(folder / names[0])
        return
    old = {folder / name: folder / f".{name}{_OLD}" for name in reversed(names) if (folder / name).is_file()}
    for path in old:
        path.replace(path)  # changes nothing, but Windows refuses it for a file that is open
    moves, made = [*old.items(), *((path, folder / name) for name, path in staged.items())], []
    try:
        for source, goal in moves:
            made.append((source, goal))
            source.replace(goal)
    except BaseException:  # Ctrl-C too
        for source, goal in reversed(made):
            if not source.exists():
                goal.replace(source)
        raise
    for name in names:
        with suppress(OSError):
            (folder / f".{name}{_OLD}").unlink()


def _same_file(path: Path, source: str) -> bool:
    with suppress(OSError, ValueError):
        return path.samefile(source)
    return False


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and folder.exists():
            raise
        raise InputError(f"{folder} cannot be written ({error.strerror}). Choose another --out.") from error
