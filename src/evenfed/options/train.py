"""Options that say how to train."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.errors import InputError
from evenfed.options.evaluation import EvaluationOptions
from evenfed.options.fields import Options, option
from evenfed.options.hooks import picklable
from evenfed.options.privacy import PrivacyOptions
from evenfed.options.validation import ValidationOptions
from evenfed.registry import CUSTOM, METRICS

LOCAL_STEPS: tuple[str, ...] = ("lr", "batch_size", "local_epochs", "lr_decay")  # of no use to a solver


@dataclass(frozen=True, kw_only=True)
class LearningOptions(Options):
    """What every command that trains needs: the model, the local work and the machine."""

    model: Any = option(
        None,
        "auto (linear, trees or a blend), trees, logistic, svm, linear, mlp, cnn, lstm or "
        "package.module:factory. By default auto for a table under --algorithm auto in one process, "
        "else the simplest that fits.",
        metavar="NAME",
    )
    loss: Any = option(
        None, "The loss of your own module: (outputs, targets) to their mean.", python_only=True
    )
    hidden: tuple[str, ...] = option((), "Layer widths of mlp, cnn or lstm.", metavar="WIDTHS")
    glove: Path | None = option(None, "A GloVe text file of frozen word vectors for lstm.", metavar="FILE")
    standardize: bool = option(True, "Scale numbers to mean 0 and variance 1.")
    metric: str | Callable[..., Any] | None = option(
        None,
        "By default accuracy, rmse for regression, c-index for survival or deviance for a count.",
        choices=METRICS,
        or_function=True,
    )
    rounds: int | None = option(
        None,
        "Rounds of a named method (500 for a linear model, else 200; q-FedAvg goes on while its loss falls), "
        "or the most for each of auto's fits.",
        minimum=1,
    )
    batch_size: int | None = option(None, "Rows in a local step; 0 means all of the client's.", minimum=0)
    local_epochs: int | None = option(
        None, "Passes over a client's rows in a round; 1 by default.", minimum=1
    )
    lr: float | None = option(None, "The local step. By default estimated from the data.", above=0)
    lr_decay: float | None = option(
        None, "A factor on the local step after each round, such as 0.999.", above=0, maximum=1
    )
    optimizer: str = option("sgd", "Of local training; adamw needs torch.", choices=("sgd", "adamw"))
    momentum: float | None = option(
        None, "Of sgd, where it is 0 by default; or adamw's first beta, 0.9. It needs torch.", minimum=0
    )
    clip: float | None = option(None, "The largest norm of a batch's gradient. It needs torch.", above=0)
    l2: float | None = option(None, "The penalty on weights. By default 0; auto chooses it.", minimum=0)
    backend: str | None = option(
        None, "By default whichever the model needs.", choices=("compiled", "torch", "flower")
    )
    threads: int | None = option(None, "By default all cores, where they help.", minimum=1)
    device: str = option("cpu", "Where torch runs: cpu, cuda or mps.", metavar="NAME")
    seed: int = option(0, "Decides the split and every random draw.", minimum=0, maximum=2**63 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum is not None and self.momentum >= 1:
            raise InputError(f"--momentum must be below 1, not {self.momentum:g}. The usual value is 0.9.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": picklable(self.model)}

    def kept_local(self) -> tuple[str, ...]:
        """Patterns for the layers that never leave a client."""
        return ()

    def local_training(self) -> dict[str, Any]:
        """Those given of the options that a summary's settings repeat."""
        given = self.given()
        return {name: given[name] for name in ("optimizer", "momentum", "clip", "lr_decay") if name in given}

    @property
    def metric_name(self) -> str | None:
        return CUSTOM if callable(self.metric) else self.metric

    def for_torch(self) -> str | None:
        """An option that only PyTorch can honour, if one is given."""
        given: dict[str, Any] = {
            "--hidden": self.hidden,
            "--glove": self.glove,
            "loss": self.loss is not None,
        }
        given |= {"--device": self.device != "cpu", "--backend": self.backend == "torch"}
        given |= {"--optimizer": self.optimizer != "sgd", "--momentum": self.momentum, "--clip": self.clip}
        given |= {"--local-layers": self.kept_local(), "metric=function": callable(self.metric)}
        return next((name for name, is_given in given.items() if is_given), None)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(PrivacyOptions, ValidationOptions, EvaluationOptions, LearningOptions):
    """One training run."""

    algorithm: Any = option(
        "auto", "auto, or a published method such as fedavg, qfedavg, afl or ditto.", metavar="NAME"
    )
    q: float | None = option(None, "How much more a client with a high loss counts.", minimum=0)
    fair_over: str = option(
        "client", "What q weighs: clients, or the groups of --subgroup.", choices=("client", "subgroup")
    )
    set: dict[str, Any] | None = option(
        None,
        "A setting of the method, or trees, depth or bins for trees; may be repeated.",
        metavar="NAME=VALUE",
    )
    weighting: str | None = option(
        None, "What a client counts for. By default size; auto chooses it.", choices=("size", "uniform")
    )
    clients_per_round: int | None = option(
        None, "0 means all. By default all for auto, and up to 100 for a named method.", minimum=0
    )
    max_drop: float = option(
        1.0, "What auto may give up of the mean: points of a percent metric, else percent.", minimum=0
    )
    personalize: bool | None = option(None, "Personal models; on by default for auto and ditto.")
    local_layers: tuple[str, ...] = option(
        (),
        "Layers of a network that never leave a client: names, patterns such as head.*, or batchnorm.",
        metavar="PATTERNS",
    )
    eval_every: int | None = option(
        None, "Rounds between validation passes; 0 means only at the end. By default 20 in a run.", minimum=0
    )
    track_clients: bool = option(
        False, "Write client_history.csv: each client's validation score, loss and weight, round by round."
    )
    secure: bool = option(
        False, "Mask every vector, so that the server gets only sums over three or more sites."
    )
    policy: Path | None = option(
        None,
        "With --backend flower, a policy.toml that every site of the rehearsal keeps to.",
        metavar="FILE",
    )

    def kept_local(self) -> tuple[str, ...]:
        return self.local_layers
