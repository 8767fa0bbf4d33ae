"""One writer at a time, nothing replaced unasked, and nothing lost to a full disk."""

import errno
import os
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from evenfed.errors import TrainingError
from evenfed.options.output import FolderOptions
from evenfed.runs.folder import claim, write_results
from tests.runs.helpers import CLINICS, FILES, QUICK, bits, interrupted_after, listing, refused


def test_each_run_gets_a_new_folder(cli):
    assert cli(*QUICK).status == cli(*QUICK).status == 0
    assert listing("runs") == ["clinics-1", "clinics-2"]
    assert bits("runs/clinics-1") == bits("runs/clinics-2")


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(cli):
    cli(*QUICK, "--out", "run")
    before = bits("run")
    refused(cli(*QUICK, "--seed", "1", "--out", "run"), "run already holds", "--overwrite")
    refused(cli(*QUICK, "--metric", "rmse", "--out", "run", "--overwrite"), "rmse")
    assert bits("run") == before
    Path("run/notes.txt").write_text("mine")
    assert cli(*QUICK, "--seed", "1", "--out", "run", "--overwrite").status == 0
    assert bits("run")["run.json"]["seed"] == 1
    assert bits("run")["notes.txt"] == b"mine"


def test_results_never_replace_the_data(cli):
    shutil.copy(CLINICS, "clients.csv")
    refused(cli("train", "clients.csv", *QUICK[2:], "--out", ".", "--overwrite"), "would replace the data")
    assert Path("clients.csv").read_bytes() == CLINICS.read_bytes()


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--overwrite"]])
def test_two_runs_cannot_write_one_folder(cli, flags):
    with claim(FolderOptions(out=Path("run")), ()):
        refused(cli(*QUICK, "--out", "run", *flags), "Another run is writing run")
        refused(cli(*QUICK, "--out", "run", *flags), "Another run is writing run")
    assert cli(*QUICK, "--out", "run", *flags).status == 0


@pytest.mark.parametrize("out", ["file", "file/run", "x" * 300])
def test_a_folder_that_cannot_be_made_is_refused(cli, out):
    Path("file").write_text("mine")
    refused(cli(*QUICK, "--out", out), "--out")
    assert listing(".") == ["file"]


@contextmanager
def disk_full_after(files):
    """Every file after so many gets half of its bytes, and the error of a full disk."""
    written = count()

    def flush(descriptor):
        if next(written) >= files:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with interrupted_after(None), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", flush)
        yield


def test_a_disk_that_fills_at_any_write_loses_nothing(cli):
    command = [*QUICK, "--algorithm", "ditto", "--rounds", "2"]
    cli(*command, "--out", "whole")
    for files in count():
        with disk_full_after(files):
            result = cli(*command, "--out", files)
        if result.status == 0:
            break
        refused(result, "No space left on device", "--resume", status=1)
        assert not any(path.name in FILES or "partial" in path.name for path in Path(str(files)).rglob("*"))
        assert cli(*command, "--out", files, "--resume").status == 0
        assert bits(str(files)) == bits("whole")
    assert files > 10


def test_a_full_disk_leaves_the_run_that_was_to_be_replaced(cli):
    cli(*QUICK, "--out", "run")
    before = bits("run")
    with disk_full_after(3), pytest.MonkeyPatch.context() as patch:
        patch.setattr("evenfed.engine.checkpoint.Checkpoint.due", lambda _: False)
        refused(
            cli(*QUICK, "--seed", "1", "--out", "run", "--overwrite"), "results cannot be written", status=1
        )
    shutil.rmtree("run/checkpoint")
    assert bits("run") == before


@contextmanager
def refusing(is_refused, error):
    """Renaming and removing fail for some paths."""

    def guarded(real):
        def call(*paths, **keywords):
            if is_refused(*map(Path, paths)):
                raise error(errno.EACCES, "Access is denied", *map(str, paths[:1]))
            return real(*paths, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_open_as_on_windows_leaves_the_old_run_whole(cli, name):
    again = [*QUICK, "--seed", "1", "--out", "run", "--overwrite"]
    cli(*QUICK, "--out", "run")
    cli(*QUICK, "--seed", "1", "--out", "new")
    before = bits("run")
    with refusing(lambda *paths: Path("run", name) in paths, PermissionError):
        refused(cli(*again), f"{name} is open in another program", "--resume", status=1)
    Path("run/checkpoint").rename("aside")
    assert bits("run") == before
    Path("aside").rename("run/checkpoint")
    assert cli(*again, "--resume").status == 0
    assert bits("run") == bits("new")


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt])
def test_a_stop_at_any_step_of_the_swap_leaves_the_old_files_or_the_new(tmp_path, error):
    old, new = {"a": b"1", "b": b"1", "last": b"1"}, {"a": b"2", "b": None, "c": b"2", "last": b"2"}
    write_results(tmp_path, old)
    for step in count():
        moves = count()
        with (
            refusing(lambda *paths: len(paths) == 2 and next(moves) == step, error),  # noqa: B023
            suppress(TrainingError, KeyboardInterrupt),
        ):
            write_results(tmp_path, new)
        if (found := {path.name: path.read_bytes() for path in tmp_path.iterdir()}) != old:
            break
    assert step == 9 and found == {"a": b"2", "c": b"2", "last": b"2"}
