"""Scores under each client's own BatchNorm statistics, which show whether the shared ones suit it."""

import numpy as np

from evenfed.backends.local import Outputs
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.rows import Rows, Source
from evenfed.exchange import Vector

_FEWEST_AT_ONCE = 64  # fewer rows give noisy statistics


def renormalised_scores(model: TorchModel, vector: Vector, source: Source, rows: Rows) -> Outputs:
    """BatchNorm normalises by random batches of a client's rows, and the rest is in eval mode."""
    state, mixed, scores = model.state, rows.shuffled(0), model.no_scores(len(rows.index))
    state.load(model.whole(vector))
    state.set_training(False)
    layers = [layer for layer in model.batch_norms if layer not in state.always_eval]
    size = max(model.traits.rows_at_once, _FEWEST_AT_ONCE)
    try:
        for layer in layers:
            layer.training = True
        for index in filter(len, np.split(mixed.index, mixed.starts[1:])):
            for batch in np.array_split(index, -(-len(index) // size)):
                raw = model.forward(source.inputs(batch))
                raw = source.reduce(raw, batch) if source.reduce else raw
                scores[np.searchsorted(rows.index, batch)] = model.as_scores(raw)
    finally:
        for layer in layers:
            layer.training = False
    return scores
