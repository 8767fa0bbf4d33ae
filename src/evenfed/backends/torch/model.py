"""A module as the engine sees a model: a flat vector, and predictions from one."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evenfed.backends.torch.batches import Batch, as_batch, call, cast, each, rows_in
from evenfed.backends.torch.channels import prefer_channels_last
from evenfed.backends.torch.devices import CPU, isolated, without_cudnn
from evenfed.backends.torch.losses import Loss
from evenfed.backends.torch.metric import RowMetric
from evenfed.backends.torch.rows import Reduce, Source, pieces
from evenfed.backends.torch.state import ModuleState, copy_with_module, to_numpy
from evenfed.backends.torch.structured import KEPT, StructuredLoss
from evenfed.backends.torch.traits import Traits, examine, main_output, misfit
from evenfed.data.encoder import Encoder
from evenfed.data.schema import Inputs
from evenfed.errors import InputError
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.model import Model, Personal

Reader = Callable[[Indexes], Batch]
SAMPLE_ROWS = 3
_SMALL_MODEL = 200_000
_HEAVY_LAYERS = (nn.modules.conv._ConvNd, nn.RNNBase, nn.MultiheadAttention)


class TorchModel(Model):
    """Owns a private module, whose values are scratch space: every use loads a vector first."""

    traits: Traits  # known from the first call of `reader`
    metric: RowMetric | None = None

    def __init__(
        self, module: nn.Module, spec: dict[str, Any], encoder: Encoder, loss: Loss, device: torch.device
    ) -> None:
        self.module = module.to(device)
        self.spec = spec
        self.loss = loss
        self.device = device
        self.task = encoder.task
        self.levels = encoder.levels
        self.state = state = ModuleState(module, device, spec.get("local_layers", ()), spec.get("moving"))
        # The engine's vector lacks the local layers' entries of the state's.
        local = [number for number, is_local in enumerate(state.local) if is_local]
        self.local = state.entries(local) if local else np.zeros(0, np.int64)
        self.size = state.size - len(self.local)
        self.trainable = state.trainable - int(np.count_nonzero(self.local < state.trainable))
        self._sent = (
            torch.tensor(np.delete(np.arange(state.size), self.local), device=device) if local else None
        )
        self.batch_norms = [part for part in module.modules() if isinstance(part, _BatchNorm)]
        self._recurrent = [part for part in module.modules() if isinstance(part, nn.RNNBase)]
        moving = zip(state.statistics, state.local[len(state.parameters) :], strict=True)
        self.shares_batch_norm = any(one.owner in self.batch_norms and not local for one, local in moving)
        self.has_gradient_hooks = bool(state.hooks)
        # Small dense layers gain nothing from threads, and on a busy machine each waits for the others.
        heavy = any(isinstance(part, _HEAVY_LAYERS) for part in module.modules())
        self.light = not heavy and sum(tensor.numel() for tensor in module.parameters()) < _SMALL_MODEL
        self.columns: list[int] | None = None  # the outputs that stand for a class, where not all do
        self._initial = self.state.read().cpu()
        floats = (tensor.dtype for tensor in module.parameters() if tensor.is_floating_point())
        self._float_type = next(floats, torch.float32)

    @property
    def tensor_sizes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.tensor_shapes))

    @property
    def tensor_shapes(self) -> tuple[tuple[int, ...], ...]:
        parameters = zip(self.state.parameters, self.state.local, strict=False)
        return tuple(tuple(parameter.shape) for parameter, is_local in parameters if not is_local)

    def initial(self) -> Vector:
        return np.delete(self._initial.numpy(), self.local).astype(np.float64)

    def initial_local(self) -> NDArray[np.float32]:
        return self._initial.numpy()[self.local].astype(np.float32)

    def whole(self, vector: Vector) -> Tensor:
        """The state's vector for the engine's, with any local layers untrained."""
        return self.spread(self.state.to_device(vector), self._initial)

    def spread(self, sent: Tensor, others: Tensor) -> Tensor:
        """The state's vectors, from their entries that are `sent` and the `others`."""
        return sent if self._sent is None else others.to(self.device).index_copy(-1, self._sent, sent)

    def sent(self, whole: Tensor) -> Tensor:
        """The entries of the state's vectors that may leave a client."""
        return whole if self._sent is None else whole[..., self._sent]

    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        with torch.no_grad():
            self.state.load(self.whole(vector))
            return self.state.to_tensors(without=self.spec.get("frozen", ()))

    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        with torch.no_grad():
            self.state.take_tensors(tensors, without=self.spec.get("frozen", ()))
            whole = self.state.read()
            self._initial[self.local] = whole.cpu()[self.local]
            return to_numpy(self.sent(whole)).astype(np.float64)

    def check_personal(self, vector: Vector, personal: Personal) -> None:
        if personal.entries.max(initial=-1) >= self.state.size:
            raise InputError(
                "the personal models have more values than the module trains. "
                "Pass it with the layers frozen that were frozen in training, and no others."
            )

    def export(self, vector: Vector) -> nn.Module:
        """A trained copy, in eval mode."""
        with torch.no_grad():
            self.state.load(self.whole(vector))
        self.state.set_training(False)
        module = copy_with_module(self.module, self.module)
        for parameter in module.parameters():  # undo the channels-last layout
            if parameter.ndim == 4:
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        for layer in module.modules():  # copying scatters the one block of weights that cuDNN wants
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()
        return module

    def outputs(
        self, vector: Vector, inputs: Inputs, personal: Personal | None = None, owners: Indexes | None = None
    ) -> NDArray[np.float32]:
        if not len(inputs.codes):
            return np.zeros((0, self.task.outputs), np.float32)
        with isolated(self.device, threads=1 if self.light else None):
            read, index = self.reader(inputs), np.arange(len(inputs.codes))
            if inputs.values.dtype.names:  # their shapes may differ from training's, as a text's length does
                self._try(read(index[:1]))
            return self.scores(vector, read, index, personal, owners)

    def row_scores(self, outputs: np.ndarray, truth: np.ndarray, losses: np.ndarray) -> Vector:
        if self.metric is None:
            raise InputError(
                "This run was scored by a function of your own, and a run folder holds no code. "
                "Use the Run that train returned."
            )
        if self.task.needs_own_loss:
            return outputs[:, 1].astype(np.float64)
        return self.metric.of_scores(outputs, truth, losses, self.task, self.loss)

    def sources(self, read: Reader, targets: Callable[[Indexes], Tensor]) -> tuple[Source, Source]:
        """For training, and for scoring."""
        if not isinstance(loss := self.loss, StructuredLoss):
            return Source(read, targets), Source(read, targets)
        scorer = loss.scorer(targets, self.metric)
        return Source(read, targets, loss.batch_losses(targets)), Source(read, targets, scorer)

    def no_scores(self, rows: int = 0) -> NDArray[np.float32]:
        return np.zeros((rows, KEPT if self.task.needs_own_loss else self.task.outputs), np.float32)

    def scores(
        self,
        vector: Vector,
        read: Reader,
        index: Indexes,
        personal: Personal | None,
        owners: Indexes | None,
        reduce: Reduce | None = None,
    ) -> NDArray[np.float32]:
        """As `outputs`, for some of the rows that `read` gives."""
        scores = self.no_scores(len(index))
        if personal is None or owners is None:
            owners = np.full(len(index), -1)
        flat = self.whole(vector)
        order = np.argsort(owners, kind="stable")  # the shared model's rows come first
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(index) else ():
            owner = owners[places[0]]
            if personal is not None and owner >= 0:
                entries = torch.tensor(personal.entries, device=self.device)
                flat[entries] = self.state.to_device(personal.values[owner])
            self.state.load(flat)
            found = self.as_scores(self.run(read, index[places], reduce))
            if found.shape[1:] != scores.shape[1:]:  # outputs in their own shape
                scores = np.empty((len(index), *found.shape[1:]), np.float32)
            scores[places] = found
        return scores

    def as_scores(self, raw: Tensor) -> NDArray[np.float32]:
        return to_numpy(self.loss.scores(raw).float())

    def reader(self, inputs: Inputs) -> Reader:
        """A function from row numbers to what the module takes."""
        read = partial(self._read, inputs)
        if not hasattr(self, "traits"):
            self._examine(read(np.arange(SAMPLE_ROWS) % len(inputs.codes), None))
        return partial(read, whole_type=self.traits.whole_type)

    def run(self, read: Reader, index: Indexes, reduce: Reduce | None = None) -> Tensor:
        """The raw outputs of the loaded vector in eval mode, or what `reduce` keeps of them."""
        self.state.set_training(False)
        found = ((self.forward(read(piece)), piece) for piece in pieces(index, self.traits.rows_at_once))
        return torch.cat([reduce(raw, piece) if reduce else raw for raw, piece in found])

    def backward_setting(self) -> AbstractContextManager[Any]:
        """For a pass that goes backward too. cuDNN has none for a recurrent layer in eval mode."""
        is_native = self.device.type == "cuda" and not all(layer.training for layer in self._recurrent)
        return without_cudnn() if is_native else nullcontext()

    def forward(self, batch: Batch) -> Tensor:
        """The raw outputs, as (rows, width); or in their own shape, if only the loss knows what it means."""
        raw = self._forward_one_row(batch) if self.batch_norms and rows_in(batch) == 1 else self._call(batch)
        raw = raw if self.columns is None else raw[:, self.columns]
        return raw.to(self.state.dtype)

    def _call(self, batch: Batch) -> Tensor:
        with self._setting():
            raw, rows = main_output(call(self.module, batch)), rows_in(batch)
        if not self.task.needs_own_loss:
            return raw.reshape(rows, -1)
        return raw if raw.ndim == len(self.traits.shape) else raw.reshape(rows, *self.traits.shape[1:])

    def _try(self, batch: Batch) -> None:
        self.state.set_training(False)
        try:
            self.forward(batch)
        except Exception as error:  # the user's code
            raise misfit(self.module, batch, error) from error

    def _forward_one_row(self, row: Batch) -> Tensor:
        """One row has no variance: BatchNorm uses its running statistics, or sees the row twice."""
        training = [layer for layer in self.batch_norms if layer.training]
        for layer in training:
            layer.training = False
        try:
            return self._call(each(row, lambda one: torch.cat([one, one])))[:1]
        finally:
            for layer in training:
                layer.training = True

    def _read(self, inputs: Inputs, index: Indexes, whole_type: torch.dtype | None) -> Batch:
        values = np.asarray(inputs.values[index])
        if self.levels:
            values = _with_one_hot(values, inputs.codes[index], self.levels)
        batch = cast(as_batch(values), self._float_type, whole_type)  # first, as mps has no float64
        return batch if self.device == CPU else each(batch, lambda one: one.to(self.device))

    def _examine(self, sample: Batch) -> None:
        self.state.set_training(False)
        traits = examine(self.module, sample, self._float_type)
        self.traits = replace(traits, head=None) if self.task.needs_own_loss else traits
        self.loss.normalised = traits.normalised
        self.loss.row_shape = traits.shape[1:]
        self.columns = _columns_by_label(self.task.classes or (), int(np.prod(traits.shape[1:])))
        self._setting = prefer_channels_last(self.module, cast(sample, self._float_type, traits.whole_type))


def _with_one_hot(numbers: np.ndarray, codes: np.ndarray, levels: int) -> np.ndarray:
    spread = np.zeros((len(codes), numbers.shape[1] + levels), numbers.dtype)
    spread[:, : numbers.shape[1]] = numbers
    rows, columns = np.nonzero(codes >= 0)
    np.add.at(spread, (rows, numbers.shape[1] + codes[rows, columns]), 1)  # a word may come twice
    return spread


def _columns_by_label(labels: tuple[Any, ...], width: int) -> list[int] | None:
    """A module may have an output for each whole number up to some label, though a few have no rows."""
    if not 0 < len(labels) < width:
        return None
    return list(labels) if all(isinstance(label, int) and 0 <= label < width for label in labels) else None
