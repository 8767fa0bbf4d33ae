"""Clients that are ready to train."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import describe, prepare
from evenfed.exchange import Vector
from evenfed.exchange.backend import Backend
from evenfed.families.family import family_of, plan_model, scales_target
from evenfed.options.train import LearningOptions
from evenfed.progress import QUIET, Progress
from evenfed.summary import DataEntry, RunSummary

_QUICK_CLIENTS = 16


@dataclass(eq=False)
class Clients:
    """A back end, with what is known of the data behind it."""

    backend: Backend
    backend_name: str
    encoder: Encoder
    data: DataEntry
    warnings: tuple[str, ...]
    guess: Vector  # the outputs that suit all training rows best, if every row gets the same
    # Hands real sites the summary, the history and the model, and warns of those that it did not reach.
    deliver: Callable[[RunSummary, list[dict[str, Any]], Vector], list[str]] | None = None
    subgroups: tuple[str, ...] = ()  # the columns that --subgroup names


def local_clients(
    federation: Federation,
    options: LearningOptions,
    *,
    need_validation: bool,
    progress: Progress = QUIET,
    usual: str | None = None,
    checked: bool = True,
    scale_target: bool = False,
) -> Clients:
    """Split and encode the rows, and hand them to a back end in this process. Close it when done.

    `usual` is the model to take where none is named.
    With `scale_target`, even a loss of the user's own sees a standardised target.
    """
    plan = plan_model(
        options,
        federation.schema,
        federation.features.values.shape[1:],
        type(federation.learning_task),
        usual,
    )
    seed, standardize = options.seed, options.standardize
    data = prepare(
        federation,
        seed,
        standardize=standardize,
        form=plan.form,
        scale_target=scale_target or scales_target(options),
        need_validation=need_validation,
        checked=checked,
    )
    backend = plan.open(data, options, progress)
    understood = describe(federation, data.encoder, data.notes)
    guess = data.encoder.task.no_skill(data.target[data.index("train")])
    columns = federation.subgroups.columns if federation.subgroups else ()
    return Clients(
        backend, plan.family.backend, data.encoder, understood, data.warnings, guess, None, columns
    )


def mask_sums(clients: Clients, progress: Progress) -> None:
    """Have clients in this process send their vectors as sites do under --secure."""
    from evenfed.exchange.secure import MaskedHere

    backend = clients.backend
    backend.aggregator, count = MaskedHere(backend.roster), len(backend.roster.names)
    if count > _QUICK_CLIENTS and family_of(backend.model.spec).has_large_replies:
        progress.warn(
            f"Masking trees' histograms for each of {count:,} clients can take an hour or more. "
            f"--model {next(iter(backend.task.losses))} is far quicker."
        )
