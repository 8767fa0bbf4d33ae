"""Where a published data set's files are: in the folder that the user names, on this machine, or to fetch."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

from evenfed.errors import InputError

INSTALLED = Path("/usr/share/datasets")  # where Debian's packages put theirs


@dataclass(frozen=True)
class Published:
    """A data set's files, and where they come from."""

    name: str
    address: str  # the folder that serves `downloads`, or else a page that tells how to get the files
    downloads: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()  # other files that mark a folder as holding the set

    def within(self, data_dir: Path) -> Path | None:
        """`data_dir` or its folder of the set's name, whichever has any of the set's files."""
        marks = (*self.downloads, *self.patterns)
        places = (data_dir / self.name, data_dir)
        return next((place for place in places if any(any(place.glob(mark)) for mark in marks)), None)

    def kept(self) -> Path | None:
        """A whole copy that this machine already has, from an earlier download or a system package."""
        for folder in (self._cache(), INSTALLED / self.name):
            if self.downloads and all((folder / file).is_file() for file in self.downloads):
                return folder
        return None

    @contextmanager
    def opened(self, data_dir: Path | None) -> Iterator[Path]:
        """The folder, with any failure to read its files turned into a message that has the remedy."""
        folder = self._folder(data_dir)
        try:
            yield folder
        except (OSError, ValueError, EOFError, zlib.error, BadZipFile) as error:
            cause = str(error)
            if isinstance(error, OSError) and error.filename:
                cause = f"{error.filename}: {error.strerror}"
            raise InputError(
                f"The data set {self.name} in {folder} is damaged or incomplete ({cause.rstrip('.')}). "
                f"{self._remedy(folder)}"
            ) from error

    def _folder(self, data_dir: Path | None) -> Path:
        """The folder that holds the set. Nothing is downloaded when the user names one."""
        if data_dir is None:
            if not self.downloads:
                raise InputError(f"The data set {self.name} has no plain download. {self._remedy(None)}")
            return self.kept() or self._fetched()
        if folder := self.within(data_dir):
            return folder
        own = data_dir if data_dir.name == self.name else data_dir / self.name
        raise InputError(f"The data set {self.name} is not in {data_dir}. {self._remedy(own)}")

    def _remedy(self, folder: Path | None) -> str:
        files = ", ".join(self.downloads) or "its LEAF JSON files"
        place = "a folder, and pass that as --data-dir" if folder is None else folder
        return f"Get {files} from {self.address} and put them in {place}."

    def _cache(self) -> Path:
        import pooch

        return pooch.os_cache("evenfed") / self.name

    def _fetched(self) -> Path:
        import pooch

        cache = self._cache()
        store = pooch.create(cache, self.address, registry=dict.fromkeys(self.downloads))
        for file in self.downloads:
            try:
                store.fetch(file)
            except OSError as error:
                raise InputError(
                    f"{file} could not be downloaded ({type(error).__name__}). {self._remedy(None)}"
                ) from error
        return cache


def labelled(name: str, held: int, whole: int, unit: str) -> str:
    """A set's name, which says so if the files hold less or more than the published set."""
    if held == whole:
        return name
    if held < whole:
        return f"{name} (subset: {held:,} of {whole:,} {unit})"
    return f"{name} (stand-in: {held:,} {unit}, not {whole:,})"
