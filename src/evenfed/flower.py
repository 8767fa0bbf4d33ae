"""evenfed's rules as a `Strategy`, for a Flower app that you already have."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib.util import find_spec
from logging import INFO, WARNING
from typing import Any

import numpy as np

from evenfed.errors import InputError, TrainingError
from evenfed.exchange import LOSS_FLOOR, Reports, Work
from evenfed.exchange.checks import NEGATIVE_LOSS, NOT_FINITE, WRONG_COUNT, InvalidReply
from evenfed.learners.server_step import server_step
from evenfed.options import TrainOptions
from evenfed.rules.qfedavg import QFedAvg
from evenfed.rules.rule import Context, Rule, State, normalised
from evenfed.training.named import chosen_rule

if find_spec("flwr") is None:
    raise InputError('evenfed.flower needs Flower. Install it with: pip install "evenfed[flower]"')

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

__all__ = ["FairStrategy"]

Arrays = dict[str, np.ndarray]
_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


class FairStrategy(FedAvg):
    """Flower's `FedAvg` with another rule for the step: any that needs only updates and losses.

    A client replies as it does to `FedAvg`, and its `MetricRecord` also has `loss_key`: its mean training
    loss at the model that it received, before it trained. `algorithm` is a method's name or a `Rule`;
    `q`, `set` and `weighting` are those of `evenfed.train`, and `lr` is the step that clients train with.
    Integer arrays, and those whose names end in one of `averaged`, are no parameters and get a weighted
    mean. A reply that cannot be used is left out and logged. Other keywords are those of `FedAvg`.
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
        self._rounds, self._asked = 1, 0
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
        self._rounds, self._nodes, self._sum = num_rounds, [], {}
        result = super().start(grid, initial_arrays, num_rounds, *more, **named)
        if self._sum:
            result.arrays = self._record({name: total / num_rounds for name, total in self._sum.items()})
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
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
        sound = self._sound(self._check_and_log_replies(replies, is_train=True, validate=False)[0])
        if sound:
            self._model = self._stepped(sound)
        if self.rule.averages_iterates:
            for name, part in self._model.items():
                self._sum[name] = self._sum.get(name, 0.0) + part.astype(float)
        if not sound:
            return None, None
        contents = [content for content, *_ in sound.values()]
        return self._record(self._model), self.train_metrics_aggr_fn(contents, self.weighted_by_key)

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

    def _sound(self, replies: list[Message]) -> dict[int, tuple[RecordDict, Arrays, float, float]]:
        """Each usable reply with its arrays, loss and rows, in the order of the nodes' ids."""
        sound, reasons = {}, []
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            try:
                sound[reply.metadata.src_node_id] = (reply.content, *self._read(reply.content))
            except InvalidReply as error:
                reasons.append(f"node {reply.metadata.src_node_id} {error}")
                log(WARNING, "Left out of this round: %s.", reasons[-1])
        if reasons and not sound:
            raise TrainingError(f"No reply of this round can be used: {'; '.join(reasons[:5])}.")
        return sound

    def _read(self, content: RecordDict) -> tuple[Arrays, float, float]:
        figures = {key: value for record in content.metric_records.values() for key, value in record.items()}
        for key in (self.loss_key, self.weighted_by_key):
            if not isinstance(figures.get(key), int | float):
                raise InvalidReply(f'sent no number "{key}" in a MetricRecord')
        given = {name: array for record in content.array_records.values() for name, array in record.items()}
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
        return arrays, loss, rows

    def _stepped(self, sound: dict[int, tuple[RecordDict, Arrays, float, float]]) -> Arrays:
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
