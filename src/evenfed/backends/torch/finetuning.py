"""Personal models by fine-tuning the last layer, or every layer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from evenfed.backends.local import Outputs
from evenfed.backends.torch.chain import Dense
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.plain import PlainTrainer
from evenfed.backends.torch.rows import Rows, Source
from evenfed.backends.torch.scheduling import groups
from evenfed.backends.torch.stacked import StackedTrainer
from evenfed.backends.torch.state import ModuleState, to_numpy
from evenfed.exchange import Indexes, Personalize
from evenfed.exchange.model import Personal


def fine_tune(
    request: Personalize,
    model: TorchModel,
    source: Source,
    stacked: StackedTrainer | None,
    fit: Rows,
    scored: Rows,
) -> tuple[list[Outputs], Personal | None]:
    """The scores of all clients' `scored` rows at each strength, and the models if they are to be kept."""
    if request.work is None:
        raise NotImplementedError("a network is personalised by epochs of local work")
    numbers = None if request.whole else _personal_parameters(model)
    entries = np.arange(model.size) if numbers is None else model.state.entries(numbers)
    head = None if request.whole or model.columns or model.state.hooks else model.traits.head
    if head is not None:
        layer = Dense(0, None if head.bias is None else 1)
        stacked = StackedTrainer([layer], ModuleState(head, model.device), model.loss, source)
    elif not request.whole:
        stacked = None
    shared = model.state.to_device(request.model)
    fitted = np.flatnonzero(fit.counts)
    kept = np.empty((len(fitted) if request.keep else 0, len(entries)), np.float32)
    outputs = [model.no_scores(len(scored.index)) for _ in request.strengths]

    positions = scored.positions(np.flatnonzero(fit.counts == 0))
    unchanged = model.scores(request.model, source.inputs, scored.index[positions], None, None, source.reduce)
    for scores in outputs:
        scores[positions] = unchanged

    plain = PlainTrainer(model, source, numbers)
    for trainer, places in groups(fit.counts[fitted], stacked, plain, scored.counts[fitted]):
        clients = fitted[places]
        rows, held_out, positions = fit.of(clients), scored.of(clients), scored.positions(clients)
        start = shared
        if head is not None and trainer is stacked:
            features = _head_inputs(head, model, shared, source, np.union1d(rows.index, held_out.index))
            trainer.source = Source(features, source.targets)
            start = shared[entries]
        models, done = start.repeat(len(clients), 1), 0
        for scores, epochs in zip(outputs, map(int, request.strengths), strict=True):
            trainer.descend(models, start, map(rows.shuffled, range(done, epochs)), request.work)
            done = epochs
            models[~models.isfinite().all(dim=1)] = start  # a client that diverges keeps the shared model
            if len(positions):
                scores[positions] = model.as_scores(trainer.outputs(models, held_out))
        if request.keep:
            kept[places] = to_numpy(models)[:, entries] if start is shared else to_numpy(models)
    return outputs, Personal(entries, fitted, kept) if request.keep else None


def _personal_parameters(model: TorchModel) -> list[int]:
    last = {id(tensor) for layer in model.traits.last_layers for tensor in layer.parameters(recurse=False)}
    parameters = model.state.parameters
    return [number for number, tensor in enumerate(parameters) if id(tensor) in last or not last]


def _head_inputs(
    head: nn.Linear, model: TorchModel, shared: Tensor, source: Source, index: Indexes
) -> Callable[[Indexes], Tensor]:
    """What the last layer sees of the sorted rows `index`. One pass serves every epoch."""
    seen: list[Tensor] = []
    model.state.load(shared)
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        model.run(source.inputs, index)
    features = torch.cat(seen)
    return lambda rows: features[np.searchsorted(index, rows)]
