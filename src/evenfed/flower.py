"""evenfed's rules as a `Strategy`, for a Flower app that you already have."""

import inspect
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import replace
from importlib.util import find_spec
from logging import INFO, WARNING
from typing import Any, TypeVar

import numpy as np

from evenfed.errors import InputError, TrainingError
from evenfed.exchange import LOSS_FLOOR, Reports, Work
from evenfed.exchange.checks import NEGATIVE_LOSS, NOT_FINITE, WRONG_COUNT, InvalidReply
from evenfed.learners.server_step import server_step
from evenfed.options import TrainOptions
from evenfed.rules import fedavg as plain
from evenfed.rules.fedmgda import FedMGDA
from evenfed.rules.qfedavg import QFedAvg, QFedSGD
from evenfed.rules.rule import Context, Rule, State, normalised
from evenfed.training.named import chosen_rule

if find_spec("flwr") is None:
    raise InputError('evenfed.flower needs Flower. Install it with: pip install "evenfed[flower]"')

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping,
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvg,
    Result,
)
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords, validate_message_reply_consistency

__all__ = ["FairStrategy"]

Arrays = dict[str, np.ndarray]
Reply = tuple[RecordDict, Arrays, float, float]  # its metrics, arrays, loss and rows
Value = TypeVar("Value")
PrivacyWrapper = (
    DifferentialPrivacyServerSideFixedClipping
    | DifferentialPrivacyClientSideFixedClipping
    | DifferentialPrivacyServerSideAdaptiveClipping
    | DifferentialPrivacyClientSideAdaptiveClipping
)
_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


class FairStrategy(FedAvg):
    """Flower's `FedAvg` with another rule for the step: any that needs only updates and losses.

    A client replies as it does to `FedAvg`, and its `MetricRecord` also has `loss_key`: its mean training
    loss at the model that it received, before it trained. `algorithm` is a method's name or a `Rule`;
    `q`, `set` and `weighting` are those of `evenfed.train`, and `lr` is the step that clients train with.
    Integer arrays, and those whose names end in one of `averaged`, are no parameters and get a weighted
    mean. A reply that cannot be used is left out and logged. Other keywords are those of `FedAvg`.

    Flower's wrappers for differential privacy hold only for an equal mean, so inside one, anything but
    `FairStrategy("fedavg", weighting="uniform")` is refused before a client trains.
    """

    def __init__(
        self,
        algorithm: str | Rule = "qfedavg",
        *,
        q: float | None = None,
        set: dict[str, Any] | None = None,
        lr: float | None = None,
        weighting: str = "size",
        loss_key: str = "train_loss",
        averaged: Collection[str] = _STATISTICS,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        if algorithm == "auto":
            raise InputError("auto needs evenfed at the sites too. Name a method, or use evenfed deploy.")
        self._options = TrainOptions(algorithm=algorithm, q=q, set=set, lr=lr, weighting=weighting)
        self.rule, self.loss_key, self.averaged = chosen_rule(self._options), loss_key, tuple(averaged)
        self._rounds, self._asked, self._started = 1, 0, False
        self._nodes: list[int] = []
        self._state: State = {}
        self._model: Arrays = {}
        self._sum: Arrays = {}
        self._check_rule()

    def summary(self) -> None:
        log(INFO, "\t├──> Rule: %r, with the loss in '%s'", self.rule, self.loss_key)
        super().summary()

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **named: Any
    ) -> Result:
        """As `FedAvg.start`. For AFL, the result's arrays are the mean of all rounds' models."""
        self._rounds, self._nodes, self._sum, self._started = num_rounds, [], {}, True
        result = super().start(grid, initial_arrays, num_rounds, *more, **named)
        if self._sum:
            result.arrays = self._record({name: total / num_rounds for name, total in self._sum.items()})
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._check_privacy(_privacy_wrappers())
        if not (self._started or self._nodes):
            self._warn_of_no_start()
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._model, self._asked = {name: array.numpy() for name, array in arrays.items()}, len(messages)
        nodes = {*self._nodes, *grid.get_node_ids(), *(message.metadata.dst_node_id for message in messages)}
        if messages and len(nodes) > len(self._nodes):  # a rule's memory has a place for each client
            self._nodes = sorted(nodes)
            self._state = self._first_state(len(nodes), len(messages))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._check_privacy(wrappers := _privacy_wrappers())
        answered = self._check_and_log_replies(replies, is_train=True, validate=False)[0]
        if wrappers:
            self._check_clipped_alike(answered)
        sound = _usable(answered, self._read)
        contents = [content for content, *_ in sound.values()]
        if sound and wrappers:
            mean = self._bounded_mean([arrays for _, arrays, *_ in sound.values()], wrappers)
            return mean, self.train_metrics_aggr_fn(contents, self.weighted_by_key)
        if sound:
            self._model = self._stepped(sound)
        if self.rule.averages_iterates:
            for name, part in self._model.items():
                self._sum[name] = self._sum.get(name, 0.0) + part.astype(float)
        if not sound:
            return None, None
        return self._record(self._model), self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def _check_and_log_replies(
        self, replies: Iterable[Message], is_train: bool, validate: bool = True
    ) -> tuple[list[Message], list[Message]]:
        """As in `FedAvg`, but a reply to an evaluation may have several `MetricRecord`s."""
        answered, failed = super()._check_and_log_replies(replies, is_train, validate=False)
        if not (validate and answered):
            return answered, failed
        aggregate = self.evaluate_metrics_aggr_fn
        merged = _usable(answered, lambda content: _only_metrics(self._figures(content, aggregate)))
        validate_message_reply_consistency(
            list(merged.values()), self.weighted_by_key, check_arrayrecord=False
        )
        answered = [copy(reply) for reply in answered if reply.metadata.src_node_id in merged]
        if aggregate is aggregate_metricrecords:
            for reply in answered:
                reply.content = merged[reply.metadata.src_node_id]
        return answered, failed

    def _first_state(self, clients: int, per_round: int) -> State:
        weights = np.full(clients, 1 / clients)
        return self.rule.start(Context(clients, weights, per_round, self._rounds, 2, lambda: 1.0))

    def _check_rule(self) -> None:
        name, usual = type(self.rule).__name__, Work(lr=1.0)
        work = self.rule.work(self._first_state(2, 2), usual)
        if replace(work, epochs=1, batch_size=0, loss_rows=0) != usual:
            raise InputError(
                f"{name} needs more of clients than updates and losses. Use evenfed deploy for it."
            )
        if isinstance(self.rule, QFedAvg) and self.rule.q and self._options.lr is None:
            raise InputError(f"{name} scales its step by the clients' own. Pass that as lr=.")
        if self.rule.needs_everyone and self.fraction_train < 1:
            raise InputError(f"{name} needs every client in every round. Leave out fraction_train.")

    def _warn_of_no_start(self) -> None:
        if self.rule.averages_iterates:
            lost = "the result is the last round's model, and not the mean of all"
        elif isinstance(self.rule, FedMGDA):
            lost = "the number of rounds is unknown, and every second round makes no step"
        else:
            return
        log(WARNING, "%s needs FairStrategy.start. Without it, %s.", type(self.rule).__name__, lost)

    def _check_privacy(self, wrappers: list[PrivacyWrapper]) -> None:
        kind = type(self.rule)  # a subclass may weigh in any way
        is_mean = kind in (plain.FedAvg, plain.FedSGD) or (
            kind in (QFedAvg, QFedSGD) and not vars(self.rule)["q"]
        )
        for wrapper in wrappers:
            name = type(wrapper).__name__
            if isinstance(wrapper, DifferentialPrivacyClientSideAdaptiveClipping):
                raise InputError(
                    f"{name} sizes its noise by the next round's clipping norm, which can be below the one "
                    "that clients used. Use a wrapper with fixed clipping, or one that clips on the server."
                )
            if not is_mean or self._options.weighting != "uniform":
                how = "by the sizes that they report" if is_mean else "by what they send"
                raise InputError(
                    f"{name} adds noise for clients of equal weight, and {kind.__name__} weighs them {how}, "
                    'so its guarantee would not hold. Use FairStrategy("fedavg", weighting="uniform") in it.'
                )

    def _check_clipped_alike(self, replies: list[Message]) -> None:
        for reply in replies:
            if [list(record) for record in reply.content.array_records.values()] != [list(self._model)]:
                node = reply.metadata.src_node_id
                raise TrainingError(
                    "Flower's privacy wrappers clip arrays by their place, so each reply needs one "
                    f"ArrayRecord with the arrays received, in the same order. Node {node} sent another."
                )

    def _bounded_mean(self, models: list[Arrays], wrappers: list[PrivacyWrapper]) -> ArrayRecord:
        """A mean that no client moves by more than norm / count, which is what the noise is sized for.

        Clipping again covers a client without its mod, scalars, which Flower skips, and an adaptive norm that
        has just shrunk. A missing reply counts as no update, since it must not add to the others' weights.
        """
        norm = min(wrapper.clipping_norm for wrapper in wrappers)
        count = max(self._asked, *(wrapper.num_sampled_clients for wrapper in wrappers))
        mean = {name: own.astype(float) for name, own in self._model.items()}
        for model in models:
            update = {name: model[name] - own for name, own in self._model.items()}
            length = np.sqrt(sum(np.vdot(part, part) for part in update.values()))
            for name, part in update.items():
                mean[name] += part * (norm / max(length, norm) / count)
        # Flower casts its noise to each array's type, which would leave an integer with none.
        types = {name: own.dtype if own.dtype.kind == "f" else float for name, own in self._model.items()}
        return ArrayRecord({name: Array(np.asarray(part, types[name])) for name, part in mean.items()})

    def _read(self, content: RecordDict) -> Reply:
        figures = self._figures(content, self.train_metrics_aggr_fn)
        for key in (self.loss_key, self.weighted_by_key):
            if not isinstance(figures.get(key), int | float):
                raise InvalidReply(f'sent no number "{key}" in a MetricRecord')
        given = _merged(content.array_records, self._model)
        arrays = {}
        for name, own in self._model.items():
            try:
                arrays[name] = given[name].numpy().astype(float)
            except (KeyError, TypeError, ValueError, EOFError):
                raise InvalidReply(f'sent no array "{name}"') from None
            if arrays[name].shape != own.shape:
                raise InvalidReply(f'sent "{name}" with shape {arrays[name].shape}, not {own.shape}')
        loss, rows = np.array([figures[self.loss_key], figures[self.weighted_by_key]], float)
        if not all(np.isfinite(part).all() for part in (loss, rows, *arrays.values())):
            raise InvalidReply(NOT_FINITE)
        if loss < 0 or rows <= 0:
            raise InvalidReply(NEGATIVE_LOSS if loss < 0 else WRONG_COUNT)
        if len(content.metric_records) > 1 and self.train_metrics_aggr_fn is aggregate_metricrecords:
            content = _only_metrics(figures)
        return content, arrays, loss, rows

    def _figures(self, content: RecordDict, aggregate: object) -> dict[str, Any]:
        """A user's own `aggregate` gets the records as they were sent, so it can tell its figures apart."""
        used = None if aggregate is aggregate_metricrecords else (self.loss_key, self.weighted_by_key)
        return _merged(content.metric_records, used)

    def _stepped(self, sound: dict[int, Reply]) -> Arrays:
        _, models, losses, rows = zip(*sound.values(), strict=True)
        weights = normalised(np.array(rows) if self._options.weighting == "size" else np.ones(len(rows)))
        floats = [name for name, part in self._model.items() if part.dtype.kind == "f"]
        trained = [name for name in floats if not name.endswith(self.averaged)]
        names = trained + [name for name in self._model if name not in trained]
        shared, *own = (
            np.concatenate([one[name].ravel() for name in names], dtype=float)
            for one in (self._model, *models)
        )
        edges = np.cumsum([self._model[name].size for name in names])
        parameters, statistics = np.hsplit(np.array(own), [edges[len(trained) - 1]])
        places = np.array([bisect_left(self._nodes, node) for node in sound])
        updates = shared[: parameters.shape[1]] - parameters
        reports = Reports(places, np.array(losses) + LOSS_FLOOR, updates, None, statistics, weights)
        reports.inclusion = np.full(len(sound), self._asked / len(self._nodes))
        reports.squared_norms, reports.lr = np.vecdot(updates, updates), self._options.lr or 1.0
        model, self._state = server_step(self.rule, self._state, shared, reports)
        if not np.isfinite(model).all():
            raise TrainingError(
                "The model diverged: the server's step is not finite. Lower the clients' step."
            )
        return self._cast(dict(zip(names, np.split(model, edges[:-1]), strict=True)))

    def _cast(self, values: Arrays) -> Arrays:
        """Values in the model's own order, shapes and types."""
        cast = {}
        for name, own in self._model.items():
            rounded = values[name] if own.dtype.kind == "f" else np.rint(values[name])
            cast[name] = np.asarray(rounded, own.dtype).reshape(own.shape)
        return cast

    def _record(self, values: Arrays) -> ArrayRecord:
        return ArrayRecord({name: Array(part) for name, part in self._cast(values).items()})


def _privacy_wrappers() -> list[PrivacyWrapper]:
    """Those that are calling, through any wrappers between. They tell their inner strategy nothing."""
    wrappers, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if "self" in frame.f_code.co_varnames and isinstance(
            one := frame.f_locals.get("self"), PrivacyWrapper
        ):
            wrappers.append(one)
    return wrappers


def _usable(replies: list[Message], read: Callable[[RecordDict], Value]) -> dict[int, Value]:
    """What `read` makes of each reply that it does not refuse, in the order of the nodes' ids."""
    usable, reasons = {}, []
    for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
        try:
            usable[reply.metadata.src_node_id] = read(reply.content)
        except InvalidReply as error:
            reasons.append(f"node {reply.metadata.src_node_id} {error}")
            log(WARNING, "Left out of this round: %s.", reasons[-1])
    if reasons and not usable:
        raise TrainingError(f"No reply of this round can be used: {'; '.join(reasons[:5])}.")
    return usable


def _merged(records: Mapping[str, Mapping[str, Any]], used: Collection[str] | None) -> dict[str, Any]:
    """Several records as one. They must agree on the names in `used`, or on all if it is None."""
    merged: dict[str, Any] = {}
    homes: dict[str, str] = {}
    for home, record in records.items():
        for name, value in record.items():
            if name not in merged:
                merged[name], homes[name] = value, home
            elif (used is None or name in used) and not _same(merged[name], value):
                raise InvalidReply(
                    f'sent "{name}" in both "{homes[name]}" and "{home}" with different values, '
                    "and must rename or drop one"
                )
    return merged


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Array):
        return (one.dtype, tuple(one.shape), one.data) == (other.dtype, tuple(other.shape), other.data)
    return np.array_equal(one, other, equal_nan=True)


def _only_metrics(figures: dict[str, Any]) -> RecordDict:
    return RecordDict({"metrics": MetricRecord(figures)})
