"""Clients that are ready to train."""

from dataclasses import dataclass
from typing import Any

from evenfed.backends.models import local_backend, plan_model
from evenfed.backends.protocol import Backend
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import describe, prepare
from evenfed.options.train import LearningOptions
from evenfed.progress import QUIET, Progress


@dataclass(eq=False)
class Clients:
    """A back end, with what is known of the data behind it."""

    backend: Backend
    backend_name: str
    encoder: Encoder
    data: dict[str, Any]  # the summary's entry
    warnings: tuple[str, ...]


def local_clients(
    federation: Federation, options: LearningOptions, *, need_validation: bool, progress: Progress = QUIET
) -> Clients:
    """Split and encode the rows, and hand them to a back end in this process. Close it when done."""
    plan = plan_model(options, federation.schema, type(federation.learning_task))
    data = prepare(
        federation,
        options.seed,
        standardize=options.standardize,
        form=plan.form,
        need_validation=need_validation,
    )
    backend = local_backend(plan, data, options)
    if plan.backend == "compiled":
        from evenfed.backends.compiled.jit import is_cached
        from evenfed.backends.compiled.scoring import score_spans

        if not is_cached(score_spans):
            progress.note("Compiling for this processor. That takes a few seconds, and only the first time.")
    understood = describe(federation, data.encoder, data.notes)
    return Clients(backend, plan.backend, data.encoder, understood, data.warnings)
