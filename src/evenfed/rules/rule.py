"""What a method is: its local work, its selection of clients, and its rule from reports to a step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Reports, Vector, Work
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import Options

State = dict[str, Any]
WEIGHED = "_weighed"  # in a step's state: the clients and their coefficients, for --track-clients
Search = Mapping[str, tuple[float, ...]]


@dataclass(frozen=True)
class Context:
    """What a rule may know before the first round."""

    clients: int  # the roster's length; `reports.clients` index it
    weights: Vector  # p_k of every client; 0 for one without training rows
    per_round: int  # how many clients a round was asked to hold
    rounds: int
    classes: int  # 0 for regression
    first_loss: Callable[[], float]  # the untrained model's mean training loss; costs one exchange
    tensor_sizes: tuple[int, ...] = ()  # of the parameter tensors, in an update's order; empty if unknown


class Rule:
    """A federated method. Most override only `weigh`; the model then moves by −Σ c_k D_k.

    Settings are attributes or dataclass fields. One that is None is found at run time, and the state has
    it under the same name. All that changes between rounds goes in the state, a dict of arrays, numbers
    and text, so that a resumed run gives the same bits.
    """

    needs_everyone: ClassVar[bool] = False  # every client in every round
    averages_iterates: ClassVar[bool] = False  # the result is the mean of all rounds' models
    uses_weights: ClassVar[bool] = True  # whether p_k enters the step
    # Other values of the settings for `compare` to try: multiples, for one that is found at run time.
    search: ClassVar[Search] = {}
    _reads_updates: ClassVar[bool] = False  # `weigh` does, so --secure is refused before any training
    _steps_on_sum: ClassVar[bool] = False  # `step` reads only Σ c_k D_k, so --secure can serve it

    def __post_init__(self) -> None:
        # Borrowed, not inherited: a frozen base would rule out a user's plain @dataclass.
        Options.__post_init__(cast(Options, self))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in settings_of(self).items())
        return f"{type(self).__name__}({settings})"

    def label(self, name: str) -> str:
        """How a message names a setting."""
        return "--q" if name == "q" else f"--set {name.rstrip('_')}"

    def start(self, context: Context) -> State:
        """The state before the first round. Raise `InputError` if the method cannot serve the request."""
        return {}

    def work(self, state: State, work: Work) -> Work:
        """The local work, given the usual epochs of SGD. Asked once, with the first state."""
        return work

    def draws(self, per_round: int) -> int:
        """How many clients to draw, for a method that then selects among them."""
        return per_round

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        """Each report's coefficient c_k, and the next state."""
        raise InputError(f"{type(self).__name__} must define weigh or step.")

    def step(self, state: State, reports: Reports) -> tuple[Vector, State]:
        """What to subtract from the model, and the next state, whose `effective_step` is logged."""
        returned = self.weigh(state, reports)
        try:
            coefficients, state = returned
            step = np.dot(coefficients, reports.updates)
            noted = {"effective_step": np.add.reduce(coefficients), WEIGHED: (reports.clients, coefficients)}
            return step, {**state, **noted}
        except (TypeError, ValueError) as error:
            raise wrongly_weighed(self, reports) from error

    def _tilt(self, state: State) -> Tilt | None:
        """For secure sums: c_k is in proportion to the client's factor times this. None if it is not."""
        return None

    def _factors(self, state: State, weights: Vector) -> Vector:
        return weights


def wrongly_weighed(rule: Rule, reports: Reports) -> InputError:
    return InputError(
        f"{type(rule).__name__}.weigh must return (coefficients, state): one number for each of "
        f"the round's {len(reports.clients):,} clients, and a dict."
    )


def settings_of(rule: Rule, state: State | None = None) -> dict[str, Any]:
    """The rule's plain settings by their public names, with those that `state` has found."""
    settings = {}
    for name, given in vars(rule).items():
        value = (state or {}).get(name) if given is None else given
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str | int | float | None) and not name.startswith("_"):
            is_json = not isinstance(value, float) or np.isfinite(value)
            settings[name.rstrip("_")] = value if is_json else str(value)
    return settings


def normalised(weights: Vector) -> Vector:
    """Weights scaled to add up to 1. Nothing but zeros stays zeros."""
    return weights / (np.add.reduce(weights) or 1.0)


def positive(losses: Vector) -> Vector:
    """Losses for a method that takes their ratios or powers, whose order a negative one would reverse."""
    if len(losses) and losses[losses.argmin()] < 0:
        raise InputError(
            "A client's loss is below zero, and this method weighs clients by the size of their losses. "
            "Add a constant to loss= that keeps it positive, or use algorithm='fedavg'."
        )
    return losses


def worst_first(reports: Reports) -> np.ndarray:
    """The reports' places by falling loss. Ties, as in a first round, go by the update and not by name."""
    return np.lexsort((-reports.squared_norms, -reports.losses))
