"""Which model and back end serve a request. Numba and torch are loaded only once they are needed."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from evenfed.backends.local import LocalBackend
from evenfed.backends.protocol import Model
from evenfed.data.encoder import Encoder, Form
from evenfed.data.prepared import Prepared
from evenfed.data.schema import Schema
from evenfed.errors import InputError, did_you_mean
from evenfed.options.train import LearningOptions
from evenfed.registry import TASKS
from evenfed.tasks.task import Task, linear_models

NETWORKS = ("mlp", "cnn", "lstm")


@dataclass(frozen=True)
class Plan:
    """A model, the back end that runs it where the rows are, and the form that its inputs take."""

    model: Any  # a built-in name, "package.module:factory" or a module
    backend: str
    form: Form


def plan_model(options: LearningOptions, schema: Schema, task: type[Task]) -> Plan:
    """Fill in the defaults, and refuse a model that cannot serve this data."""
    linear, LINEAR = next(iter(task.losses)), tuple(linear_models())
    text = schema.kind in ("characters", "words")
    model = options.model if options.model is not None else "lstm" if text else linear
    name = model if isinstance(model, str) else "module"
    if name not in (*LINEAR, *NETWORKS) and isinstance(model, str) and ":" not in name:
        raise InputError(
            f'There is no model "{name}".{did_you_mean(name, (*LINEAR, *NETWORKS))} '
            f"Choose from {', '.join(LINEAR + NETWORKS)}, or give package.module:factory."
        )
    if name in LINEAR and name not in task.losses:
        other = next(other.name for other in TASKS.values() if name in other.losses)
        raise InputError(
            f"--model {name} is for {other}, and the target was read as {task.name}. "
            f"Use --model {linear}, or pass --task {other}."
        )
    if name in LINEAR and (options.hidden or options.glove):
        raise InputError(
            f"{'--hidden' if options.hidden else '--glove'} is for a network, and the model is {name}. "
            "Name one with --model, or leave the option out."
        )
    needs_torch = name not in LINEAR or options.loss is not None or options.device != "cpu"
    if needs_torch and options.backend == "compiled":
        raise InputError(
            f"The compiled back end runs only {', '.join(LINEAR)}, with their own losses and on the CPU. "
            "Leave out --backend."
        )
    form: Form = "flat" if name in (*LINEAR, "mlp") else "shaped" if name in NETWORKS else "raw"
    return Plan(model, "torch" if needs_torch or options.backend == "torch" else "compiled", form)


def build_model(plan: Plan, encoder: Encoder, options: LearningOptions) -> Model:
    """The untrained model's layout."""
    if plan.backend == "torch":
        return _torch().build_model(plan.model, encoder, options)
    from evenfed.backends.compiled import LinearModel

    return LinearModel(plan.model, encoder)


def local_backend(plan: Plan, data: Prepared, options: LearningOptions) -> LocalBackend:
    """A back end on rows in this process."""
    metric = data.encoder.task.choose_metric(options.metric)
    model: Any = build_model(plan, data.encoder, options)
    if plan.backend == "torch":
        return _torch().TorchBackend(data, model, metric, options.seed, options.threads)
    from evenfed.backends.compiled import CompiledBackend

    return CompiledBackend(data, model, metric, options.seed, options.threads)


def restore_model(spec: dict[str, Any], encoder: Encoder, module: Any, device: str) -> Model:
    """The layout of a stored model. `module` is the caller's own, where the run needs it."""
    if spec.get("backend") == "compiled":
        from evenfed.backends.compiled import LinearModel

        return LinearModel(spec["name"], encoder)
    return _torch().restore_model(spec, encoder, module, device)


def _torch() -> Any:
    return import_module("evenfed.backends.torch")
