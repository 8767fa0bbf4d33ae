"""Options of `contribute`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evenfed.errors import InputError
from evenfed.options.fields import option
from evenfed.options.train import LearningOptions
from evenfed.registry import METRICS

METHODS = ("exact", "shapley", "loo", "cgsv")
_OWN_OPTIONS = {"orders": "shapley", "beta": "cgsv"}


@dataclass(frozen=True, kw_only=True)
class ContributeOptions(LearningOptions):
    """How clients are valued, and what there is to pay out."""

    model: Any = option(
        None,
        "logistic, svm, linear, mlp, cnn, lstm or package.module:factory. By default the simplest that fits.",
        metavar="NAME",
    )
    metric: str | Callable[..., Any] | None = option(
        None,
        "By default contributions are in the loss, and gains in accuracy or rmse. This sets both.",
        choices=METRICS,
        or_function=True,
    )
    rounds: int | None = option(
        None, "Rounds of training. By default until validation rows show no more gain.", minimum=1
    )
    l2: float | None = option(
        None, "The penalty on weights. By default 0; exact and loo choose it for a linear model.", minimum=0
    )
    backend: str | None = option(None, "By default whichever the model needs.", choices=("compiled", "torch"))
    method: str | None = option(None, "By default exact where that is quick, else shapley.", choices=METHODS)
    budget: float | None = option(
        None, "An amount to pay out by shares, to the cent.", minimum=0, maximum=10**13, metavar="AMOUNT"
    )
    orders: int | None = option(
        None,
        "For shapley: orders of clients to sample in a round. More give narrower intervals.",
        minimum=2,
        maximum=100_000,
    )
    beta: float | None = option(
        None, "For cgsv: a larger one makes rewards more equal; 1 by default.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, method in _OWN_OPTIONS.items():
            if getattr(self, name) is not None and self.method != method:
                raise InputError(f"--{name} is for {method}. Pass --method {method}, or leave --{name} out.")
        if self.budget is not None and abs(self.budget - round(self.budget, 2)) > 1e-6:
            raise InputError(f"--budget is paid in whole cents, so {self.budget} has too many decimals.")
