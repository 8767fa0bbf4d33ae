"""The models that clients keep from one round to the next."""

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange import Indexes
from evenfed.exchange.model import Personal

Models = NDArray[np.float32]


class PersonalModels:
    """Personal models, with recent ones held apart so that a round costs nothing for absent clients."""

    def __init__(self, settled: Personal | None) -> None:
        self._settled = settled
        self._recent: dict[int, Models] = {}

    def of(self, clients: Indexes, shared: Models) -> Models:
        """Each client's model, or `shared` for one that has none yet."""
        models = np.tile(shared, (len(clients), 1))
        if self._settled is not None and len(known := self._settled.clients):
            places = np.minimum(np.searchsorted(known, clients), len(known) - 1)
            found = known[places] == clients
            models[found] = self._settled.values[places[found]]
        for place, client in enumerate(clients.tolist()):
            models[place] = self._recent.get(client, models[place])
        return models

    def update(self, clients: Indexes, models: Models) -> None:
        for client, model in zip(clients.tolist(), models, strict=True):
            self._recent[client] = model.copy()

    def all(self) -> Personal | None:
        if self._recent:
            clients, values = np.array(list(self._recent)), np.array(list(self._recent.values()))
            if self._settled is not None:
                clients = np.concatenate([clients, self._settled.clients])
                values = np.concatenate([values, self._settled.values])
            clients, newest = np.unique(clients, return_index=True)
            self._settled, self._recent = Personal(np.arange(values.shape[1]), clients, values[newest]), {}
        return self._settled
