"""The example table, and ways to break off a run and to compare two."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from evenfed.backends.local import LocalBackend
from evenfed.engine import checkpoint

CLINICS = Path(__file__).parents[2] / "examples" / "clinics.csv"
ROLES = ["--client", "clinic", "--target", "readmitted", "--drop", "patient"]
TRAIN = ["train", CLINICS, *ROLES, "--threads", "1"]
QUICK = [*TRAIN, "--algorithm", "qfedavg", "--rounds", "8", "--no-report"]
FILES = ["clients.csv", "history.csv", "model.safetensors", "run.json"]
LINEAR_FILES = sorted([*FILES, "coefficients.csv"])


@contextmanager
def interrupted_after(exchanges):
    """Checkpoint after every exchange with clients, and press Ctrl-C once that many are done."""
    exchange, done = LocalBackend.exchange, []

    def counted(backend, requests):
        replies = exchange(backend, requests)
        if len(done) == exchanges:
            raise KeyboardInterrupt
        done.append(requests)
        return replies

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "due", lambda _: True)
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr(LocalBackend, "exchange", counted)
        yield done


def listing(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def bits(folder):
    """All that a finished run left, but for how long it took."""
    found = {name: (Path(folder) / name).read_bytes() for name in listing(folder) if name != "report.html"}
    return found | {"run.json": json.loads(found["run.json"]) | {"seconds": None}}


def refused(result, *words, status=2):
    """The command failed with one message that has all of the words, and printed no result."""
    errors = [line for line in result.err.splitlines() if not line.startswith("Compiling")]
    assert result.status == status, result.err
    assert len(errors) == 1, result.err
    assert errors[0].startswith("Error: ")
    for word in words:
        assert word in errors[0]
    assert "Verdict" not in result.out
