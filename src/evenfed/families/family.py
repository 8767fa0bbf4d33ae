"""The Model family seam. Numba and torch are loaded only once a family needs them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder, Form
from evenfed.data.prepared import Prepared
from evenfed.data.schema import Schema
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, some_names, unknown_model
from evenfed.exchange import Work
from evenfed.exchange.model import Model
from evenfed.options.train import LearningOptions, TrainOptions
from evenfed.progress import QUIET, Progress
from evenfed.registry import FAMILIES
from evenfed.tasks.task import Task

_WIDEST_ARRAY = 500  # a longer row of bare numbers is most likely a flattened image


@dataclass(frozen=True)
class Defaults:
    """How long and how heavy a family's local steps are. Work is in the units of `scoring_cost`."""

    rounds: int  # of a named method
    most_rounds: int  # of one whose step q shrinks, while its loss falls
    valued_rounds: int  # at most, of the FedAvg that `contribute` values
    reward_rounds: int  # at most, of cgsv
    reward_batch_size: int
    round_work: float  # Python's part in a round
    process_work: float  # that repays starting a process
    process_megabytes: int  # without rows


class Family(ABC):
    """A kind of model. Code outside asks what it can do, and never which it is."""

    name: ClassVar[str]  # its key in `FAMILIES`, and "family" in its models' specs
    backend: ClassVar[str]  # as the summary and --backend name it

    local_steps: ClassVar[Defaults | None] = None  # it answers `Train`, so named methods can train it
    has_solver: ClassVar[bool] = False  # it answers `Gradient`, and L-BFGS finds its optimum
    has_curvature: ClassVar[bool] = False  # its step comes from a bound, and is safe with room to spare
    solves_personal: ClassVar[bool] = False  # it answers `Personalize` by proximal terms
    tables_only: ClassVar[bool] = False
    has_large_replies: ClassVar[bool] = False  # of megabytes, however few rows a client has
    has_settings: ClassVar[bool] = False  # its `auto` reads --set
    weighs_subgroups: ClassVar[bool] = False  # its `auto` honours --fair-over subgroup
    scores_in_bulk: ClassVar[bool] = False  # its own threads find many models' losses in one pass

    @property
    @abstractmethod
    def models(self) -> Sequence[str]:
        """Its built-in models, as --model names them."""

    def serves(self, model: str, task: type[Task], options: LearningOptions) -> bool:
        """Whether it trains this model under these options. It raises for a mix that nobody could serve."""
        return model in self.models

    def form(self, model: str) -> Form:
        """How the model takes its inputs."""
        return "flat"

    @abstractmethod
    def build(self, model: Any, encoder: Encoder, options: LearningOptions) -> Model:
        """The untrained model's layout."""

    @abstractmethod
    def restore(self, spec: Mapping[str, Any], encoder: Encoder, module: Any, device: str) -> Model:
        """The layout of a stored model. `module` is the caller's own, where the run needs it."""

    def backend_class(self, progress: Progress) -> type[LocalBackend]:
        """What answers requests where the rows are. The plain one scores any model."""
        return LocalBackend

    @abstractmethod
    def auto(self, engine: Engine, options: TrainOptions) -> Fitted:
        """The search behind `--algorithm auto`."""

    def step_size(self, engine: Engine, work: Work) -> float:
        """A local step that no client overshoots with."""
        raise NotImplementedError(f"{self.name} has local steps, so it must size them")

    def longer_steps(self, engine: Engine, work: Work) -> list[float]:
        """Steps above `step_size`, rising, that are worth a try where the server damps them."""
        return []


@dataclass(frozen=True)
class Plan:
    """A model, its family, and the form that its inputs take."""

    model: Any  # a built-in name, "package.module:factory" or a module
    family: Family
    form: Form

    def open(self, data: Prepared, options: LearningOptions, progress: Progress = QUIET) -> LocalBackend:
        """A back end on rows in this process."""
        metric = data.encoder.task.choose_metric(options.metric_name)
        model = self.family.build(self.model, data.encoder, options)
        return self.family.backend_class(progress)(data, model, metric, options.seed, options.threads)


def plan_model(
    options: LearningOptions,
    schema: Schema,
    shape: tuple[int, ...],
    task: type[Task],
    usual: str | None = None,
) -> Plan:
    """Fill in the defaults, and refuse a model that cannot serve rows of this schema and shape.

    `usual` is the model to take where none is named: "auto" if a search will choose it, else the simplest.
    """
    simplest = "lstm" if schema.kind in ("characters", "words") else next(iter(task.losses))
    is_table = schema.kind == "table" or (
        schema.kind == "array" and len(shape) == 1 and 0 < shape[0] <= _WIDEST_ARRAY
    )
    model = (usual or simplest) if options.model is None else options.model
    if model == "auto" and (not (is_table and is_searched(options)) or options.for_torch()):
        model = simplest
    name = model if isinstance(model, str) else "user:module"
    if task.needs_own_loss and options.loss is None:
        raise InputError(
            "The target is not one label or number in each row, so it needs a loss of your own. Pass loss=, "
            "such as nn.BCEWithLogitsLoss() for several labels, or nn.MSELoss() for several numbers."
        )
    if schema.kind == "keywords" and ":" not in name:
        raise InputError(
            f"Built-in models take no dict of inputs. Pass a module whose forward takes "
            f"{some_names(schema.names('input'))} as model=, or give one array as X."
        )
    if task.has_second_column() and options.loss is not None:
        raise InputError(
            f"The task {task.name} has its own loss. Leave out loss=, or use the task regression."
        )
    if task.has_events and options.batch_size == 1:
        raise InputError(
            "Cox's model compares the rows of a batch, so --batch-size 1 learns nothing. "
            "Pass a larger one, or 0 for all of a client's rows."
        )
    if task.has_events and is_over_subgroups(options):
        raise InputError(
            "--fair-over subgroup does not apply to survival, whose risk sets are whole clients. "
            "Leave it out: --subgroup still reports the groups."
        )
    for family in FAMILIES.values():
        if family.serves(name, task, options):
            if family.tables_only and not is_table:
                raise _not_a_table(name, schema, shape, simplest)
            if is_over_subgroups(options) and not family.weighs_subgroups:
                raise InputError(
                    "--fair-over subgroup is for a table's linear models and trees, and not for PyTorch. "
                    f"Leave it out, or use --model {next(iter(task.losses))} or trees"
                    f"{f' without {option}' if (option := options.for_torch()) else ''}."
                )
            return Plan(model, family, family.form(name))
    known = [built_in for family in FAMILIES.values() for built_in in family.models]
    raise unknown_model(name, known)


def scales_target(options: LearningOptions) -> bool:
    """A user's loss sees the user's own target, unless its minimum is known to be the same in any unit."""
    if options.loss is None:
        return True
    from evenfed.backends.torch.losses import is_scale_free

    return is_scale_free(options.loss)


def is_searched(options: LearningOptions) -> bool:
    return isinstance(options, TrainOptions) and options.algorithm == "auto"


def is_over_subgroups(options: LearningOptions) -> bool:
    return isinstance(options, TrainOptions) and options.fair_over == "subgroup"


def _not_a_table(name: str, schema: Schema, shape: tuple[int, ...], simplest: str) -> InputError:
    rows, works = (
        ("text", "lstm")
        if schema.kind != "array"
        else (f"arrays of shape {shape}", f"{simplest}, mlp or cnn")
    )
    return InputError(
        f"--model {name} is for tables, or rows of up to {_WIDEST_ARRAY} numbers, and these rows are {rows}. "
        f"Use --model {works}."
    )


def family_of(spec: Mapping[str, Any]) -> Family:
    """The family of a model's spec. Those of format 1 name none."""
    name = spec.get("family", "linear" if spec.get("backend") == "compiled" else "network")
    if name not in FAMILIES:
        raise InputError(f'its model is of the family "{name}", which this evenfed lacks. Upgrade evenfed.')
    return FAMILIES[name]


def local_steps(model: Model) -> Defaults:
    """The defaults of a model that must take local steps."""
    if (defaults := family_of(model.spec).local_steps) is None:
        raise InputError(
            f"--model {model.spec['name']} takes no local steps, so only --algorithm auto can train it. "
            "Choose another model for a named method or for contribute."
        )
    return defaults


def step_size(engine: Engine, work: Work) -> float:
    return family_of(engine.model.spec).step_size(engine, work)
