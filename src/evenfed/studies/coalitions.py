"""Coalitions trained in several processes, where the job is long enough to repay starting them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pickle import UnpicklingError
from typing import Any, cast
from weakref import finalize

import numpy as np
from threadpoolctl import threadpool_limits

from evenfed.backends.local import LocalBackend
from evenfed.contribution.retraining import Trainer
from evenfed.contribution.shapley import Coalitions
from evenfed.contribution.utility import scoring_cost
from evenfed.data.prepared import Prepared
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.loop import Engine
from evenfed.exchange import Vector
from evenfed.exchange.backend import Backend
from evenfed.exchange.model import Model
from evenfed.families.family import local_steps, plan_model
from evenfed.options.train import LearningOptions
from evenfed.progress import Progress
from evenfed.studies.parallel import spread, usable_cores

_FEWEST_COALITIONS = 8  # for each process
_JOBS_FOR_A_PROCESS = 16  # enough to end together and move the bar; each opens the clients anew
_HEAVY_ROUND = 1e8  # in the units of `scoring_cost`; beyond it, threads share a round as well

Batch = tuple[int, Coalitions]  # with its number
Piece = tuple[Vector, Sequence[str], int, int]  # a batch's values and warnings, its rounds and client updates


class PortableEngine(Engine):
    """Sent to another process, it opens the same rows there, with a blank log and no progress bar."""

    def __init__(
        self,
        backend: Backend,
        options: LearningOptions,
        progress: Progress,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        super().__init__(backend, options.seed, checkpoint, progress)
        self.options = options
        self.cores, self.processes = usable_cores(options.threads), 1

    def __reduce__(self) -> tuple[Any, ...]:
        options = replace(self.options, threads=self.cores // self.processes)
        return _reopen, (cast(LocalBackend, self.backend).data, options, _fingerprint(self.model))


def across_cores(trainer: Trainer, coalitions: Coalitions, label: str) -> Vector:
    """The coalitions' values. They, the warnings and the counts of work are the same on any cores."""
    engine = cast(PortableEngine, trainer.engine)
    worthwhile = worthwhile_processes(trainer, coalitions, engine.options)
    # Whole batches, since the coalitions of a batch share rounds.
    batches = np.split(coalitions, range(trainer.together, len(coalitions), trainer.together))
    found = {number: engine.journal.get((label, number)) for number in range(len(batches))}
    left = [(number, batches[number]) for number in found if found[number] is None]
    log, earlier = engine.log, trainer.warnings
    rounds, updates = log.rounds, log.client_updates

    def keep(job: Sequence[Batch], pieces: list[Piece]) -> None:
        for (number, _), piece in zip(job, pieces, strict=True):
            found[number] = piece
            engine.journal.keep((label, number), piece)

    def count(job: Sequence[Batch]) -> int:
        return sum(len(batch) for _, batch in job)

    if worthwhile < 2:
        engine.progress.begin(label, count(left))
        for number, batch in left:
            keep([(number, batch)], [_piece(trainer, batch)])
            engine.progress.advance(len(batch))
    elif left:
        engine.processes = min(worthwhile, engine.cores)
        size = -(-len(left) // (_JOBS_FOR_A_PROCESS * engine.processes))
        jobs = [left[first : first + size] for first in range(0, len(left), size)]
        spread(partial(_train, trainer), jobs, engine.processes, engine.progress, label, keep, size=count)
    values, warnings, more_rounds, more_updates = zip(*found.values(), strict=True)
    log.rounds, log.client_updates = rounds + sum(more_rounds), updates + sum(more_updates)
    trainer.warnings = list(dict.fromkeys(warning for some in (earlier, *warnings) for warning in some))
    return np.concatenate(values)


def worthwhile_processes(trainer: Trainer, coalitions: Coalitions, options: LearningOptions) -> int:
    """How many processes the job repays, by a count of its work, on a machine with cores enough."""
    engine, count = trainer.engine, len(coalitions)
    if options.device != "cpu" or not getattr(engine.model, "light", True):
        return 1  # a large network has the cores already, and its bits depend on its threads
    costs = local_steps(engine.model)
    one_round = min(costs.round_work + scoring_cost(engine, "train") * coalitions.mean(), _HEAVY_ROUND)
    repaid = int(count * trainer.rounds * one_round // costs.process_work)
    # 1 GB for all, this process too. Beyond a thousand coalitions, the wait matters more.
    fitting = max(1000, count) // costs.process_megabytes - 1
    return min(repaid, fitting, count // _FEWEST_COALITIONS, -(-count // trainer.together))


def _train(trainer: Trainer, job: Sequence[Batch]) -> list[Piece]:
    # One BLAS thread keeps the bits of sums. A model that has run away is noticed when it is valued.
    with threadpool_limits(1, "blas"), np.errstate(over="ignore", invalid="ignore"):
        return [_piece(trainer, batch) for _, batch in job]


def _piece(trainer: Trainer, coalitions: Coalitions) -> Piece:
    log = trainer.engine.log
    rounds, updates = log.rounds, log.client_updates
    values = trainer.values(coalitions)
    return values, trainer.warnings, log.rounds - rounds, log.client_updates - updates


def _reopen(data: Prepared, options: LearningOptions, fingerprint: bytes) -> Engine:
    plan = plan_model(options, data.encoder.schema, data.encoder.source_shape, type(data.encoder.task))
    backend = plan.open(data, options)
    if _fingerprint(backend.model) != fingerprint:  # a user's factory that draws without our seed, say
        raise UnpicklingError("the model is not the same when it is built again")
    engine = Engine(backend, options.seed)
    finalize(engine, backend.close)
    return engine


def _fingerprint(model: Model) -> bytes:
    digest = blake2b()
    for tensor in model.to_tensors(model.initial()).values():
        digest.update(tensor.tobytes())
    return digest.digest()
