"""What a site keeps between messages, for it may be a new process that answers each."""

from pathlib import Path
from typing import Any

from evenfed.data.encoder import Encoder
from evenfed.data.prepared import Prepared
from evenfed.data.schema import Inputs
from evenfed.data.subgroups import Subgroups
from evenfed.exchange.keeping import PREDICTIONS, Kept
from evenfed.exchange.model import Personal
from evenfed.exchange.request import AFTER_ROUNDS
from evenfed.files import write_whole
from evenfed.packing import digest, pack, unpack
from evenfed.sites.messages import Agreement
from evenfed.tasks.hazards import Baselines

STATE = "state"
_ROUNDS_KEPT = 4  # a resumed server repeats the rounds since its last checkpoint


class Store:
    """A site's encoded rows and its personal model, for one run, in a folder that only the site can read."""

    def __init__(self, site_folder: Path, agreement: Agreement) -> None:
        self._encoder, job = agreement.encoder, agreement.job
        self._run = f"{digest(job.whole)}-" if job.folds else ""  # which all its folds share
        name = f"{self._run}{digest(agreement)}.safetensors"
        self._rows, self._personal = (site_folder / STATE / f"{kind}-{name}" for kind in ("rows", "personal"))

    def rows(self, terms: Any) -> Prepared | None:
        """If they were kept under these terms of the site's policy."""
        stored = read_state(self._rows) or {}
        if stored.pop("terms", None) != terms:
            return None
        return Prepared(**stored, encoder=Encoder.from_json(self._encoder))

    def keep_rows(self, rows: Prepared, terms: Any) -> None:
        parts = {name: part for name, part in vars(rows).items() if name != "encoder"}
        write_state(self._rows, parts | {"terms": terms})

    def personal(self, before_round: float = float("inf")) -> Personal | None:
        """The personal model as it was before a round, so that a repeated round does not train it twice."""
        versions = self._versions(before_round)
        return versions[max(versions)] if versions else None

    def keep_personal(self, personal: Personal, round_: int = -1) -> None:
        """Keep the model that a round left, and forget those of later rounds."""
        earlier = list(self._versions(round_).items())
        earlier = earlier[1 - _ROUNDS_KEPT :] if round_ < AFTER_ROUNDS else earlier
        write_state(self._personal, dict([*earlier, (round_, personal)]))

    def clear_personal(self) -> None:
        of_folds = self._personal.parent.glob(f"personal-{self._run}*") if self._run else ()
        for path in (self._personal, *of_folds):
            path.unlink(missing_ok=True)

    def _versions(self, before_round: float) -> dict[int, Personal]:
        stored = read_state(self._personal) or {}
        return {round_: kept for round_, kept in stored.items() if round_ < before_round}


class KeptOutputs:
    """What a site was asked to keep in one start of a run. Resuming asks for all of it again."""

    def __init__(self, site_folder: Path, run: str) -> None:
        self._folder, self._start = site_folder / STATE, f"kept-{digest(run)}"

    def keep(self, number: int, kept: Kept) -> None:
        write_state(self._path(number), kept)

    def folds(self) -> list[Kept]:
        return list(map(read_state, sorted(self._folder.glob(f"{self._start}-[0-9]*"))))

    def read(self, number: int) -> Kept | None:
        return read_state(self._path(number))

    def predictions(self) -> Kept | None:
        return self.read(PREDICTIONS)

    def clear(self) -> None:
        """Also what earlier starts kept."""
        for path in self._folder.glob("kept-*"):
            path.unlink()

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._start}-{number:d}.safetensors"


def forget_rows(site_folder: Path) -> None:
    """Remove all copies of the rows: at a run's end, and at its start, as the file may have changed."""
    for path in (site_folder / STATE).glob("rows-*"):
        path.unlink()


def read_state(path: Path) -> Any:
    try:
        return unpack(path.read_bytes(), (Baselines, Inputs, Kept, Personal, Subgroups))
    except FileNotFoundError:
        return None


def write_state(path: Path, value: Any) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, pack(value))
