"""Clients in this process that train a PyTorch module."""

from collections import deque
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.local import LocalBackend, Outputs
from evenfed.backends.torch.alone import lone_outputs
from evenfed.backends.torch.chain import find_chain
from evenfed.backends.torch.checks import check_fit, check_missing_inputs, check_scores
from evenfed.backends.torch.devices import CPU, isolated, numpy_on_one_thread
from evenfed.backends.torch.finetuning import fine_tune
from evenfed.backends.torch.guessing import best_constants
from evenfed.backends.torch.losses import CustomLoss
from evenfed.backends.torch.model import SAMPLE_ROWS, TorchModel
from evenfed.backends.torch.plain import PlainTrainer
from evenfed.backends.torch.renormalising import renormalised_scores
from evenfed.backends.torch.rows import Rows
from evenfed.backends.torch.scheduling import Trainer, groups, in_threads
from evenfed.backends.torch.stacked import StackedTrainer
from evenfed.backends.torch.state import copy_with_module, to_numpy
from evenfed.backends.torch.structured import mean_outputs
from evenfed.data.keys import mix
from evenfed.data.prepared import Prepared
from evenfed.exchange import (
    LOSS_FLOOR,
    Evaluate,
    Indexes,
    Part,
    Personalize,
    Reports,
    Train,
    TrainAlone,
    Vector,
    Work,
)
from evenfed.exchange.model import Personal
from evenfed.exchange.training import Reset
from evenfed.metrics.tallies import Tally

# Streams of draws that must differ from those of any round.
_PERSONAL, _FINE_TUNING = 2**40, 2**41
_LARGE_STEP = 2**21  # entries of a model, from which the server's step repays threads
_MOST_COPIED_VALUES = 2**27  # in all threads' copies of the module


class TorchBackend(LocalBackend):
    """Chains of linear layers train side by side, and any other module one client at a time."""

    model: TorchModel

    def __init__(
        self, data: Prepared, model: TorchModel, metric: str, seed: int, threads: int | None = None
    ) -> None:
        super().__init__(data, model, metric, seed, threads)
        self.state = model.state
        # The final scores ask for the same outputs several times, and a forward pass is costly.
        self._tested: deque[tuple[Vector, Personal | None, Outputs]] = deque(maxlen=3)
        self.threads = 1 if model.light else threads
        with self.running():
            self.source, self.scoring = model.sources(model.reader(data.inputs), self._targets)
            random_state = torch.get_rng_state()
            check_fit(model, self.source, data.index("train"), bool((data.target < 0).any()))
            draws = not torch.equal(random_state, torch.get_rng_state())
            check_missing_inputs(model, self.source, data.inputs.values, self.spans["train"])
            sample = self.source.inputs(np.arange(SAMPLE_ROWS) % len(data.target))
            is_flat = not (model.columns or self.task.needs_own_loss)
            chain = find_chain(model.module, self.state.names, sample) if is_flat else None
            if model.metric or self.task.needs_own_loss:
                check_scores(self, data.index("train"))
        self.stacked = None if chain is None else StackedTrainer(chain, self.state, model.loss, self.source)
        # Threads would share torch's generator, and the user's lazy data set need not be safe in them.
        in_turn = draws or self.stacked or self.state.hooks or not isinstance(data.inputs.values, np.ndarray)
        cores = (self.threads or torch.get_num_threads()) if model.device == CPU else 1
        if in_turn or cores > len(self.keys) or cores * _values_in(model) > _MOST_COPIED_VALUES:
            cores = 1
        copies = [copy_with_module(model, model.module) for _ in range(cores - 1)]
        self.plain = [PlainTrainer(one, self.source) for one in (model, *copies)]  # one for each thread
        self._limits = ExitStack()
        if model.size < _LARGE_STEP or (threads or torch.get_num_threads()) == 1:
            self._limits.enter_context(numpy_on_one_thread())

    def close(self) -> None:
        self._limits.close()

    def running(self) -> AbstractContextManager[Any]:
        if len(self.model.local) and self.kept.is_empty:  # a site may have missed the start of the run
            self.reset(Reset())
        return isolated(self.model.device, threads=self.threads)

    def reset(self, request: Reset) -> None:
        super().reset(request)
        if request.models and len(self.model.local):
            everyone, untrained = self.roster.everyone, self.model.initial_local()
            self.personal = Personal(self.model.local, everyone, np.tile(untrained, (len(everyone), 1)))

    def train(self, request: Train) -> Reports:
        clients, work, model = request.clients, request.work, self.model
        loss, trainable, shared = model.loss, model.trainable, model.whole(request.model)
        reports = Reports(clients, np.full(len(clients), LOSS_FLOOR), np.zeros((len(clients), trainable)))
        accuracies = np.zeros(len(clients))
        statistics = np.tile(request.model[trainable:], (len(clients), 1))
        counts = np.diff(self.spans[work.part][clients])[:, 0]
        counts = np.minimum(counts, work.sample) if work.sample else counts
        corrections = self.kept.corrections(request, trainable) if work.corrected else None

        def train_group(trainer: Trainer, places: Indexes) -> None:
            rows = self.rows_of(clients[places], work.part, request.round)
            rows = rows.sample(work.sample) if work.sample else rows
            models = self._with_local_layers(shared, clients[places])
            added = None if corrections is None else self._on_parameters(corrections[places])
            if work.adapt:
                support, rows = rows.shuffled(0).halves()
                trainer.descend(models, shared, [support], replace(work, batch_size=0))
                start, raw = models.clone(), trainer.outputs(models, rows)
                trainer.descend(models, shared, [rows], replace(work, batch_size=0))
            elif isinstance(trainer, StackedTrainer) and work.steps(rows.counts).max() == 1:
                rows = rows.shuffled(0)
                start, raw = shared, trainer.step_once(models, shared, rows, work, added)
            else:
                epochs = map(rows.shuffled, range(work.epochs))
                if trainer is not self.stacked and 0 < work.loss_rows < len(rows.index):
                    rows = rows.sample(work.loss_rows)
                start, raw = shared, trainer.outputs(models, rows)
                trainer.descend(models, shared, epochs, work, added)
            targets = self._targets(rows.index)
            reports.losses[places] += loss.by_client(raw, targets, rows.counts)
            if work.report_accuracy:
                right = to_numpy(loss.scores(raw).argmax(dim=1) == targets)
                accuracies[places] = np.add.reduceat(right.astype(np.float64), rows.starts) / rows.counts
            if len(model.local) and not request.is_trial:
                self.kept.keep_models(clients[places], to_numpy(models)[:, model.local])
            sent = model.sent(models)
            statistics[places] = to_numpy(sent[:, trainable:])
            reports.updates[places] = to_numpy(torch.sub(model.sent(start), sent, out=sent)[:, :trainable])
            if work.personal_pull is not None:
                personal_work = replace(work, pull=work.personal_pull, loss_bound=None)
                self._train_personal(trainer, clients[places], shared, personal_work, request.round)

        planned = list(groups(counts, self.stacked, self.plain[0]))
        if 1 < len(self.plain) <= len(planned):
            in_threads(self.plain, train_group, (places for _, places in planned))
        else:
            for trainer, places in planned:
                train_group(trainer, places)
        if corrections is not None:
            self.kept.keep_controls(request, reports, corrections, counts)
        reports.accuracies = accuracies if work.report_accuracy else None
        reports.statistics = statistics if self.model.size > trainable else None
        return reports

    def personalize(self, request: Personalize) -> list[Tally]:
        if len(self.model.local):
            return self._fit_local_layers(request)
        everyone = self.roster.everyone
        fit, scored = (
            self.rows_of(everyone, request.part, _FINE_TUNING),
            self.rows_of(everyone, request.score_on),
        )
        if not request.whole:  # no epochs give the shared model's outputs, to pair each row with
            request = replace(request, strengths=(0, *request.strengths))
        outputs, personal = fine_tune(request, self.model, self.scoring, self.stacked, fit, scored)
        self.personal = personal or self.personal
        shared = None if request.whole else outputs.pop(0)
        return [self.score(one, request.score_on, against=shared, detail=request.detail) for one in outputs]

    def evaluate_renormalised(self, request: Evaluate) -> Tally:
        rows = self.rows_of(self.roster.everyone, request.part)
        return self.score(renormalised_scores(self.model, request.model, self.scoring, rows), request.part)

    def outputs_alone(self, request: TrainAlone) -> Outputs:
        """For the test rows."""
        with self.running():
            return lone_outputs(self, request, _FINE_TUNING)

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        if len(self.model.local):  # the shared layers alone are no model
            personal = self.personal
        owners = None if personal is None else np.repeat(self.owners(personal), self.roster.rows(part))
        for known, own, outputs in self._tested if part == "test" else ():
            if own is personal and np.array_equal(known, model):
                return outputs.copy()
        with self.running():
            index, source = self.data.index(part), self.scoring
            outputs = self.model.scores(model, source.inputs, index, personal, owners, source.reduce)
        if part == "test":
            self._tested.append((model.copy(), personal, outputs.copy()))
        return outputs

    def guesses(self, overall: Vector, model: Vector) -> tuple[Outputs, Outputs]:
        if self.task.needs_own_loss:
            found = mean_outputs(self, model)
            return found, found
        own, for_all = super().guesses(overall, model)
        if self.metric == "loss" and not self.classes and isinstance(self.model.loss, CustomLoss):
            return best_constants(self, own), for_all
        return own, for_all

    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        if not len(target):
            return np.zeros(0)
        losses = self.model.loss.of_scores(self.state.to_device(outputs), self.as_targets(target))
        return to_numpy(losses).astype(np.float64)

    def _targets(self, index: Indexes) -> Tensor:
        return self.as_targets(self.data.target[index])

    def as_targets(self, target: np.ndarray) -> Tensor:
        return self.model.loss.as_targets(target, self.state.dtype, self.model.device)

    def rows_of(self, clients: Indexes, part: Part, stream: int = 0) -> Rows:
        return Rows.of_spans(self.spans[part][clients], mix(self.keys[clients], stream))

    def _with_local_layers(self, shared: Tensor, clients: Indexes) -> Tensor:
        """The model that each client starts from."""
        models, local = shared.repeat(len(clients), 1), self.model.local
        if len(local):
            models[:, local] = self.state.to_device(self.kept.models(clients, self.model.initial_local()))
        return models

    def _on_parameters(self, gradients: np.ndarray) -> Tensor:
        """As vectors of the state, with nothing for statistics and local layers."""
        sent = np.pad(gradients, ((0, 0), (0, self.model.size - self.model.trainable)))
        others = torch.zeros(len(sent), self.state.size, dtype=self.state.dtype)
        return self.model.spread(self.state.to_device(sent), others)

    def _fit_local_layers(self, request: Personalize) -> list[Tally]:
        """Clients go on from the local layers that they have, under shared ones that no longer move."""
        assert request.work is not None
        before, shared, done, tallies = self.personal, self.model.whole(request.model), 0, []
        local = [number for number in range(len(self.state.parameters)) if self.state.local[number]]
        trainer, asked = PlainTrainer(self.model, self.source, local, True), request.recipients(self.roster)
        for epochs in map(int, request.strengths):
            for client in asked[self.roster.rows(request.part)[asked] > 0, None]:
                models = self._with_local_layers(shared, client)
                rows = self.rows_of(client, request.part, _FINE_TUNING)
                trainer.descend(models, shared, map(rows.shuffled, range(done, epochs)), request.work)
                self.kept.keep_models(client, to_numpy(models)[:, self.model.local])
            done = epochs
            outputs = self.part_outputs(request.model, request.score_on, None)
            tallies.append(self.score(outputs, request.score_on, detail=request.detail))
        if not request.keep:
            self.personal = before
        return tallies

    def _train_personal(
        self, trainer: Trainer, clients: Indexes, shared: Tensor, work: Work, round: int
    ) -> None:
        models = self.state.to_device(self.kept.models(clients, to_numpy(shared).astype(np.float32)))
        rows = self.rows_of(clients, work.part, _PERSONAL + round)
        trainer.descend(models, shared, map(rows.shuffled, range(work.epochs)), work)
        self.kept.keep_models(clients, to_numpy(models))


def _values_in(model: TorchModel) -> int:
    return max(model.state.size, sum(tensor.numel() for tensor in model.module.parameters()))
