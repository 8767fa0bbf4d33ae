"""Boosted trees for tables, by themselves or beside a linear model."""

from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import boosting  # noqa: F401 (declares the requests, for sites)
from evenfed.exchange.model import Model
from evenfed.families.family import Family
from evenfed.options.train import LearningOptions, TrainOptions
from evenfed.progress import Progress
from evenfed.tasks.task import Task


class Trees(Family):
    name, backend = "trees", "compiled"
    has_solver = solves_personal = tables_only = has_settings = True
    has_large_replies = weighs_subgroups = True

    @property
    def models(self) -> Sequence[str]:
        return "auto", "trees"

    def serves(self, model: str, task: type[Task], options: LearningOptions) -> bool:
        if model in self.models and task.needs_own_loss:
            raise InputError(
                f"--model {model} needs one label or number in each row. Use --model linear, or a network."
            )
        if model in self.models and (option := options.for_torch()):
            raise InputError(
                f"--model {model} runs compiled on the CPU, with its own loss. Leave out {option}."
            )
        return model in self.models

    def build(self, model: Any, encoder: Encoder, options: LearningOptions) -> Model:
        return self.restore({"name": model}, encoder, None, options.device)

    def restore(self, spec: Mapping[str, Any], encoder: Encoder, module: Any, device: str) -> Model:
        from evenfed.backends.trees.model import TreesModel

        return TreesModel(spec["name"], encoder)

    def backend_class(self, progress: Progress) -> type[LocalBackend]:
        from evenfed import jit
        from evenfed.backends import splitting
        from evenfed.backends.trees.backend import TreesBackend

        jit.announce(splitting.split_leaves, progress)
        return TreesBackend

    def auto(self, engine: Engine, options: TrainOptions) -> Fitted:
        from evenfed.search.model_choice import choose_model, fit_trees

        return (fit_trees if engine.model.spec["name"] == "trees" else choose_model)(engine, options)


TREES = Trees()
