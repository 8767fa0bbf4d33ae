"""`FairStrategy`: a rule's step in place of Flower's mean."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import replace
from logging import INFO, WARNING
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from evenfed.errors import InputError, TrainingError
from evenfed.exchange import LOSS_FLOOR, Reports, Work
from evenfed.exchange.checks import NEGATIVE_LOSS, NOT_FINITE, WRONG_COUNT, InvalidReply
from evenfed.flower import privacy
from evenfed.flower.replies import Arrays, as_one, only_metrics, usable
from evenfed.learners.server_step import server_step
from evenfed.options import TrainOptions
from evenfed.rules.fedmgda import FedMGDA
from evenfed.rules.qfedavg import QFedAvg
from evenfed.rules.rule import Context, Rule, State, normalised
from evenfed.training.named import chosen_rule

Reply = tuple[RecordDict, Arrays, float, float]  # its metrics, arrays, loss and rows
_MEAN_OF_METRICS = FedAvg().train_metrics_aggr_fn
_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


class FairStrategy(FedAvg):
    """Flower's `FedAvg` with another rule for the step: any that needs only updates and losses.

    A client replies as it does to `FedAvg`, and its `MetricRecord` also has `loss_key`: its mean training
    loss at the model that it received, before it trained. `algorithm` is a method's name or a `Rule`;
    `q`, `set` and `weighting` are those of `evenfed.train`, and `lr` is the step that clients train with.
    Integer arrays, and those whose names end in one of `averaged`, are no parameters and get a weighted
    mean. A reply that cannot be used is left out and logged. Other keywords are those of `FedAvg`.

    Arrays are matched by name. A reply may have several records, which must agree on any name that they
    share; your own `train_metrics_aggr_fn` or `evaluate_metrics_aggr_fn` gets them as they were sent.

    Flower samples the clients, so of `drfl` only the weights apply. A rule that remembers clients starts
    afresh when a new node connects. `afl` needs every client in every round, and it and `fedmgda` need
    `start`: they log a warning if a wrapper calls only `configure_train` and `aggregate_train`.

    Flower's wrappers for differential privacy hold only for an equal mean, so inside one, anything but
    `FairStrategy("fedavg", weighting="uniform")` is refused before a client trains. Each reply must then have
    one `ArrayRecord`, in the order received, and integer arrays become floats so that they get noise too.
    Flower itself refuses `accountant=` for any strategy with its own aggregation.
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
        privacy.check_rule(privacy.calling_wrappers(), self.rule, self._options.weighting)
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
        wrappers = privacy.calling_wrappers()
        privacy.check_rule(wrappers, self.rule, self._options.weighting)
        answered = self._check_and_log_replies(replies, is_train=True, validate=False)[0]
        if wrappers:
            privacy.check_clipped_alike(answered, self._model)
        sound = usable(answered, self._read)
        contents = [content for content, *_ in sound.values()]
        if sound and wrappers:
            models = [arrays for _, arrays, *_ in sound.values()]
            mean = privacy.bounded_mean(wrappers, self._model, models, self._asked)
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
        if not validate:
            return super()._check_and_log_replies(replies, is_train, validate)
        replies, aggregate = list(replies), self.evaluate_metrics_aggr_fn
        answered = [reply for reply in replies if not reply.has_error()]
        merged = usable(answered, lambda content: only_metrics(self._figures(content, aggregate)))
        answered = [reply for reply in answered if reply.metadata.src_node_id in merged]
        copies = list(map(copy, answered))
        for reply in copies:
            reply.content = merged[reply.metadata.src_node_id]
        failed = [reply for reply in replies if reply.has_error()]
        super()._check_and_log_replies(copies + failed, is_train)
        return (copies if aggregate is _MEAN_OF_METRICS else answered), failed

    def _first_state(self, clients: int, per_round: int) -> State:
        weights = np.full(clients, 1 / clients)
        sizes = tuple(self._model[name].size for name in self._parameters())
        return self.rule.start(Context(clients, weights, per_round, self._rounds, 2, lambda: 1.0, sizes))

    def _parameters(self) -> list[str]:
        floats = [name for name, part in self._model.items() if part.dtype.kind == "f"]
        return [name for name in floats if not name.endswith(self.averaged)]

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

    def _read(self, content: RecordDict) -> Reply:
        figures = self._figures(content, self.train_metrics_aggr_fn)
        for key in (self.loss_key, self.weighted_by_key):
            if not isinstance(figures.get(key), int | float):
                raise InvalidReply(f'sent no number "{key}" in a MetricRecord')
        given = as_one(content.array_records, self._model)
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
        if len(content.metric_records) > 1 and self.train_metrics_aggr_fn is _MEAN_OF_METRICS:
            content = only_metrics(figures)
        return content, arrays, loss, rows

    def _figures(self, content: RecordDict, aggregate: object) -> dict[str, Any]:
        """A user's own `aggregate` gets the records as they were sent, so it can tell its figures apart."""
        used = None if aggregate is _MEAN_OF_METRICS else (self.loss_key, self.weighted_by_key)
        return as_one(content.metric_records, used)

    def _stepped(self, sound: dict[int, Reply]) -> Arrays:
        _, models, losses, rows = zip(*sound.values(), strict=True)
        weights = normalised(np.array(rows) if self._options.weighting == "size" else np.ones(len(rows)))
        trained = self._parameters()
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
