"""Linear models, on the compiled back end."""

from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.backends import hessian  # noqa: F401 (declares the request, for sites)
from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import Curvature, Work
from evenfed.exchange.model import Model
from evenfed.families.family import Defaults, Family
from evenfed.options.train import LearningOptions, TrainOptions
from evenfed.progress import Progress
from evenfed.registry import TASKS
from evenfed.tasks.task import Task, linear_models

_MOST_BATCH_STEP = 0.1  # a longer one is stable, but leaves the last model at the mercy of its last batches
_STEP_MULTIPLES = (3, 10, 30, 100)


class Linear(Family):
    name, backend = "linear", "compiled"
    local_steps = Defaults(
        rounds=500, most_rounds=4000, valued_rounds=100, reward_rounds=640, reward_batch_size=0,
        round_work=3e6, process_work=2.5e10, process_megabytes=240,
    )  # fmt: skip
    has_solver = has_curvature = solves_personal = scores_in_bulk = weighs_subgroups = True

    @property
    def models(self) -> Sequence[str]:
        return linear_models()

    def serves(self, model: str, task: type[Task], options: LearningOptions) -> bool:
        if model not in task.losses and model in self.models:
            other = next(other.name for other in TASKS.values() if model in other.losses)
            raise InputError(
                f"--model {model} is for {other}, and the target was read as {task.name}. "
                f"Use --model {next(iter(task.losses))}, or pass --task {other}."
            )
        if model in task.losses and (options.hidden or options.glove):
            raise InputError(
                f"{'--hidden' if options.hidden else '--glove'} is for a network, and the model is {model}. "
                "Name one with --model, or leave the option out."
            )
        return model in task.losses and not options.for_torch()

    def build(self, model: Any, encoder: Encoder, options: LearningOptions) -> Model:
        return self.restore({"name": model}, encoder, None, options.device)

    def restore(self, spec: Mapping[str, Any], encoder: Encoder, module: Any, device: str) -> Model:
        from evenfed.backends.compiled import LinearModel

        return LinearModel(spec["name"], encoder)

    def backend_class(self, progress: Progress) -> type[LocalBackend]:
        from evenfed import jit
        from evenfed.backends.compiled import CompiledBackend, scoring

        jit.announce(scoring.score_spans, progress)
        return CompiledBackend

    def auto(self, engine: Engine, options: TrainOptions) -> Fitted:
        from evenfed.search.linear import LinearSearch

        return LinearSearch(engine, options).run()

    def step_size(self, engine: Engine, work: Work) -> float:
        (moments,) = engine.ask([Curvature(engine.roster.everyone, work.batch_size)], counted=False)
        smoothness = max(float(moments.smoothness.max()), 1 / _MOST_BATCH_STEP if work.batch_size else 0.0)
        if work.loss_bound is not None:
            # Gradients are divided by the loss's distance from the bound, which starts at about half of it.
            # A squared error has no largest gradient, so there the step must be safe at the least distance.
            smoothness /= (work.loss_bound if engine.backend.loss.bounded_gradient else work.loss_margin) / 2
        return 1 / (smoothness + work.l2 + work.firmest_pull)

    def longer_steps(self, engine: Engine, work: Work) -> list[float]:
        if not engine.backend.loss.bounded_gradient:  # its bound is tight, and beyond it clients run away
            return []
        least = (1 / _MOST_BATCH_STEP if work.batch_size or work.epochs > 1 else 0.0) + work.l2
        steps = {1 / max(1 / (multiple * work.lr), least) for multiple in _STEP_MULTIPLES}
        return sorted(step for step in steps if step > 1.01 * work.lr)


LINEAR = Linear()
