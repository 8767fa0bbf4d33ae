"""A training run or a study in a folder, with checkpoints from which the same job can carry on."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evenfed.engine.checkpoint import Checkpoint, discard
from evenfed.errors import InputError, TrainingError
from evenfed.options import OutputOptions
from evenfed.runs import storage
from evenfed.runs.folder import RUNS, claim, folder_stem, refuse_results, write_results
from evenfed.runs.job import checked_job, command_of, differences
from evenfed.runs.run import Run, load
from evenfed.summary import Job

_JOB, _JOB_FORMAT = "job.json", 2


@dataclass(frozen=True)
class JobFolder:
    """A folder that is held for a job."""

    folder: Path
    finished: bool = False  # it holds this job's results already
    job_format: int | None = None  # of a job that is carried on

    @property
    def working(self) -> Path:
        return self.folder / storage.CHECKPOINT


def run_in_folder(
    train: Callable[[Checkpoint], Run], job: Job, output: OutputOptions, source: str, module: Any = None
) -> Run:
    """Call `train` while holding the folder, and save what it returns. `module` reopens a finished run."""
    files = (
        *storage.FILES,
        *(name for name, one in storage.OPTIONAL.items() if one.option in job["options"]),
    )
    with resumable(job, output, source, files, storage.read_summary) as place:
        if place.finished:
            return load(place.folder, module)
        checkpoint = Checkpoint(place.working)
        checkpoint.job_format = place.job_format
        run = train(checkpoint)
        run._write(place.folder, output.report)
    return run


@contextmanager
def resumable(
    job: Job, output: OutputOptions, source: str, files: Sequence[str], read_summary: Callable[[Path], Any]
) -> Iterator[JobFolder]:
    """Hold the folder while the job's `files` are made, and leave its checkpoint only if they are not.

    The first of the files is the summary, which has the job once that is finished.
    """
    if output.resume and output.out is None:
        output = replace(output, out=_latest_unfinished(source, job))
    with claim(replace(output, overwrite=True), files, source) as folder:
        place = JobFolder(folder)
        working = place.working
        unfinished = (working / _JOB).exists()
        carrying_on = unfinished and output.resume
        if carrying_on:
            job_format, begun = _read_job(working / _JOB)
            if job_format == 1:  # it hashed sites' sums and long texts in other ways, and is trained again
                begun["data"] |= {key: one for key, one in job["data"].items() if key.startswith("rows ")}
            _check_same_job(folder, begun, job)
            place = JobFolder(folder, job_format=job_format)
        elif not output.overwrite:
            if unfinished:
                raise InputError(
                    f"{folder} holds an unfinished run. Pass --resume to finish it, or --overwrite."
                )
            if output.resume and (folder / files[0]).exists() and (earlier := _job_in(read_summary(folder))):
                _check_same_job(folder, earlier, job)
                place = JobFolder(folder, finished=True)
            else:
                refuse_results(folder, files)
        try:
            if not carrying_on:
                _clear(working)
            if not (carrying_on or place.finished):
                write_results(working, {_JOB: json.dumps({"format": _JOB_FORMAT, **job})})
            yield place
            _clear(working)
        except InputError:
            if not carrying_on:
                _clear(working)
            raise
        except TrainingError as error:
            if command_of(job) != "train" and error.__cause__ is None:  # it diverged, and would again
                _clear(working)
            raise
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Repeat the command with --resume to carry on in {folder}.") from None


def raise_if_stopped(run: Run) -> Run:
    """The run, unless it failed."""
    if run.summary["stopped"]:
        kept = f" The last good model is in {run._folder}." if run._folder else ""
        error = TrainingError(run.summary["stopped"] + kept)
        error.run = run
        raise error
    return run


def _read_job(path: Path) -> tuple[int, Job]:
    """Its format, and the job."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= _JOB_FORMAT:
            return stored["format"], checked_job(stored)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged. Start again with --overwrite instead of --resume.") from error
    raise InputError(f"{path} has format {stored['format']}, from a newer evenfed. Upgrade to resume it.")


def _job_in(summary: Any) -> Job | None:
    """The job of a finished run, unless `save` wrote it without one."""
    with suppress(KeyError, TypeError, ValueError):
        return checked_job(summary["job"])
    return None


def _check_same_job(folder: Path, earlier: Job, job: Job) -> None:
    if found := differences(earlier, job):
        raise InputError(
            f"{folder} cannot be resumed: {'; '.join(found)}. "
            "Repeat the first command as it was, or start again with --overwrite instead of --resume."
        )


def _latest_unfinished(source: str, job: Job) -> Path:
    """The newest unfinished run of this job under runs/, or else of this data."""

    def rank(path: Path) -> tuple[bool, bool, float]:
        with suppress(InputError):
            begun = _read_job(path)[1]
            return not differences(begun, job), command_of(begun) == command_of(job), path.stat().st_mtime
        return False, False, 0.0

    found = list(RUNS.glob(f"{folder_stem(source)}-*/{storage.CHECKPOINT}/{_JOB}"))
    if not found:
        raise InputError(
            f"There is no unfinished run of {source} under {RUNS}/. "
            "Name its folder with --out, or leave out --resume to start one."
        )
    return max(found, key=rank).parents[1]


def _clear(working: Path) -> None:
    """Remove a checkpoint and nothing else. The job goes last, so what a crash leaves is a fresh start."""
    if working.is_dir():
        try:
            discard(working)
            (working / _JOB).unlink(missing_ok=True)
        except OSError as error:
            raise TrainingError(
                f"{error.filename} cannot be removed ({error.strerror}). "
                "Close it in other programs, then repeat the command."
            ) from error
        with suppress(OSError):
            working.rmdir()
