"""Independent runs, spread over processes."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from pickle import PicklingError
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky.process_executor import TerminatedWorkerError

from evenfed import forks
from evenfed.errors import TrainingError
from evenfed.progress import Progress

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def usable_cores(asked: int | None) -> int:
    """The cores that were asked for, up to all that the machine has, which is also the default."""
    return int(min(asked or cpu_count(), cpu_count()))


def spread(
    run: Callable[[Job], Outcome],
    jobs: Sequence[Job],
    cores: int | None,
    progress: Progress,
    label: str = "Runs",
    keep: Callable[[Job, Outcome], None] = lambda job, outcome: None,
    size: Callable[[Job], int] = lambda job: 1,
) -> list[Outcome]:
    """`run` of each job, in the jobs' order. With one core, no process is started.

    A job moves the progress bar by its `size`, and `keep` hears of each as it ends.
    """
    # A forked process has its parent's pool, without the threads that serve it.
    processes = 1 if forks.is_child else max(min(usable_cores(cores), len(jobs)), 1)
    pool = Parallel(processes, return_as="generator_unordered", batch_size=1, mmap_mode="c")
    outcomes = {}
    progress.begin(label, sum(map(size, jobs)))
    try:
        for place, outcome in pool(delayed(_placed)(run, place, job) for place, job in enumerate(jobs)):
            outcomes[place] = outcome
            keep(jobs[place], outcome)
            progress.advance(size(jobs[place]))
    except TerminatedWorkerError as error:
        raise TrainingError(
            "The process of a run was stopped, most likely for lack of memory. Pass a lower --threads."
        ) from error
    except (PicklingError, BrokenExecutor):
        if processes == 1:  # nothing was sent, so the error is the run's own
            raise
        # A user's rule, module or data set holds an open file, say, or cannot be rebuilt on arrival.
        progress.note("Something of yours cannot be sent to other processes, so the runs take turns.")
        return spread(run, jobs, 1, progress, label, keep, size)
    return [outcomes[place] for place in range(len(jobs))]


def _placed(run: Callable[[Any], Any], place: int, job: Any) -> tuple[int, Any]:
    return place, run(job)
