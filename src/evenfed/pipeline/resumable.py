"""A training run in a folder, with checkpoints from which the same job can carry on."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evenfed.engine.checkpoint import Checkpoint, discard
from evenfed.errors import InputError, TrainingError
from evenfed.options import OutputOptions
from evenfed.runs import storage
from evenfed.runs.folder import RUNS, claim, folder_stem, refuse_results, write_results
from evenfed.runs.job import checked_job, differences
from evenfed.runs.run import Run, load
from evenfed.summary import Job

_JOB, _JOB_FORMAT = "job.json", 2


def run_in_folder(
    train: Callable[[Checkpoint], Run], job: Job, output: OutputOptions, source: str, module: Any = None
) -> Run:
    """Call `train` while holding the folder, and save what it returns. `module` reopens a finished run."""
    if output.resume and output.out is None:
        output = replace(output, out=_latest_unfinished(source, job))
    with claim(replace(output, overwrite=True), storage.FILES, source) as folder:
        working = folder / storage.CHECKPOINT
        unfinished = (working / _JOB).exists()
        carrying_on = unfinished and output.resume
        checkpoint = Checkpoint(working)
        if carrying_on:
            checkpoint.job_format, begun = _read_job(working / _JOB)
            _check_same_job(folder, begun, job)
        elif not output.overwrite:
            if unfinished:
                raise InputError(
                    f"{folder} holds an unfinished run. Pass --resume to finish it, or --overwrite."
                )
            if output.resume and (earlier := _finished_job(folder)):
                _check_same_job(folder, earlier, job)
                _clear(working)
                return load(folder, module)
            refuse_results(folder, storage.FILES)
        try:
            if not carrying_on:
                _clear(working)
                write_results(working, {_JOB: json.dumps({"format": _JOB_FORMAT, **job})})
            run = train(checkpoint)
            run._write(folder, output.report)
            _clear(working)
        except InputError:
            if not carrying_on:
                _clear(working)
            raise
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Repeat the command with --resume to carry on in {folder}.") from None
    return run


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


def _finished_job(folder: Path) -> Job | None:
    """The job of a finished run, unless the folder has none or `Run.save` wrote it without one."""
    if (folder / storage.SUMMARY).exists():
        summary = storage.read_summary(folder)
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

    def rank(path: Path) -> tuple[bool, float]:
        with suppress(InputError):
            return not differences(_read_job(path)[1], job), path.stat().st_mtime
        return False, 0.0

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
        discard(working)
        (working / _JOB).unlink(missing_ok=True)
        with suppress(OSError):
            working.rmdir()
