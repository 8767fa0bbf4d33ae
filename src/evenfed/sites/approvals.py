"""Runs that wait for a person's approval at a site, and those that have it, as files named by their codes."""

from dataclasses import replace
from pathlib import Path

from evenfed.errors import InputError
from evenfed.files import write_whole
from evenfed.options.fields import flag
from evenfed.packing import digest
from evenfed.sites.messages import Job

_WAITING, _APPROVED = "approvals/waiting", "approvals/approved"


def is_approved(folder: Path, job: Job) -> bool:
    return (folder / _APPROVED / digest(job.whole)).exists()


def ask_approval(folder: Path, job: Job) -> str:
    """Note the job, and return its code."""
    (folder / _WAITING).mkdir(parents=True, exist_ok=True)
    write_whole(folder / _WAITING / digest(job.whole), described(job))
    return digest(job.whole)


def approve(folder: Path, code: str) -> str:
    """Returns what was approved."""
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist. Give the site's folder.")
    waiting = sorted(path.name for path in (folder / _WAITING).glob("[!.]*"))
    if code not in waiting:
        others = (
            f"These wait: {', '.join(waiting)}."
            if waiting
            else "The site shows a code when it refuses a run."
        )
        raise InputError(f'No run with the code "{code}" waits for approval in {folder}. {others}')
    try:
        (folder / _APPROVED).mkdir(exist_ok=True)
        return (folder / _WAITING / code).replace(folder / _APPROVED / code).read_text("utf-8")
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}).") from error


def spend(folder: Path, job: Job) -> None:
    """The run has ended. Its approvals go, also one from before it changed how a column is read."""
    for path in (folder / _APPROVED).glob("*"):
        if path.read_text("utf-8").endswith(_mark(job)):
            path.unlink()


def described(job: Job) -> str:
    """All that the site can hold the run to, as flags."""
    given = {**job.reading, "model": job.model, "folds": job.folds, **job.learning}
    shown = {name: ",".join(value) if isinstance(value, tuple) else value for name, value in given.items()}
    words = [f"{flag(name)} {value}" for name, value in shown.items() if value not in (None, "")]
    words += ["with this site held out, and all its rows scored;"] * job.held_out
    if guarantee := job.guarantee:
        words.append(f"--epsilon {guarantee.epsilon:g} --delta {guarantee.delta:g}")
        words.append(
            f"on the columns {', '.join(f'{one.name} ({one.note})' for one in guarantee.schema.columns)};"
        )
    return f"{' '.join(words)} {'--secure' if job.secure else 'without --secure'} {_mark(job)}"


def _mark(job: Job) -> str:
    reading = {name: value for name, value in job.reading.items() if name != "categorical"}
    return f"(job {digest(replace(job.whole, reading=reading))})"
