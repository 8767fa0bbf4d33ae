"""PyTorch modules: the built-in networks, a user's own, and linear models that need torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder, Form
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import Work
from evenfed.exchange.model import Model
from evenfed.families.family import Defaults, Family
from evenfed.options.train import LearningOptions, TrainOptions
from evenfed.progress import Progress
from evenfed.tasks.task import Task, linear_models


class Network(Family):
    name, backend = "network", "torch"
    local_steps = Defaults(
        rounds=200, most_rounds=800, valued_rounds=50, reward_rounds=160, reward_batch_size=32,
        round_work=2e7, process_work=5e10, process_megabytes=330,
    )  # fmt: skip

    @property
    def models(self) -> Sequence[str]:
        return "mlp", "cnn", "lstm"

    def serves(self, model: str, task: type[Task], options: LearningOptions) -> bool:
        served = model in (*self.models, *task.losses) or ":" in model
        if served and task.loss().stratified:
            raise InputError(
                f"The task {task.name} trains linear models and trees on tables, and not PyTorch. "
                "Use --model linear or trees"
                f"{f' without {given}' if (given := options.for_torch()) else ''}."
            )
        if served and options.backend == "compiled":
            raise InputError(
                f"The compiled back end runs only {', '.join(linear_models())}, with their own losses "
                "and on the CPU. Leave out --backend."
            )
        return served

    def form(self, model: str) -> Form:
        return "raw" if ":" in model else "shaped" if model in ("cnn", "lstm") else "flat"

    def build(self, model: Any, encoder: Encoder, options: LearningOptions) -> Model:
        from evenfed.backends.torch import build_model

        return build_model(model, encoder, options)

    def restore(self, spec: Mapping[str, Any], encoder: Encoder, module: Any, device: str) -> Model:
        from evenfed.backends.torch import restore_model

        return restore_model(spec, encoder, module, device)

    def backend_class(self, progress: Progress) -> type[LocalBackend]:
        from evenfed.backends.torch import TorchBackend

        return TorchBackend

    def auto(self, engine: Engine, options: TrainOptions) -> Fitted:
        from evenfed.search.local_layers import fit_with_local_layers
        from evenfed.search.network import NetworkSearch

        if options.local_layers:
            return fit_with_local_layers(engine, options)
        return NetworkSearch(engine, options).run()

    def step_size(self, engine: Engine, work: Work) -> float:
        from evenfed.search.step_probe import probe_step

        return probe_step(engine, work)


NETWORK = Network()
