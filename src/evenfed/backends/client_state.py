"""What clients keep from one round to the next: values of their own model, and a control variate."""

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange import Indexes, Reports, Train
from evenfed.exchange.model import Personal

Models = NDArray[np.float32]
_VALUES, _CONTROL = "values", "control"
_NOBODY = np.zeros(0, np.int64)


class ClientState:
    """Recent changes are held apart, so that a round costs nothing for absent clients."""

    def __init__(self, settled: Personal | None) -> None:
        self._settled = settled
        self._recent: dict[str, dict[int, Models]] = {}

    @property
    def is_empty(self) -> bool:
        return self._settled is None and not self._recent

    def models(self, clients: Indexes, usual: Models) -> Models:
        """Each client's own values, or `usual` for one that has none yet."""
        return self._of(_VALUES, clients, usual)

    def keep_models(self, clients: Indexes, models: np.ndarray) -> None:
        """A client whose training ran away keeps what it had."""
        self._keep(_VALUES, clients, models)

    def corrections(self, request: Train, size: int) -> Models:
        """SCAFFOLD's c − c_k, for each client of the request."""
        control = np.zeros(size) if request.control is None else request.control
        return (control - self._of(_CONTROL, request.clients, np.zeros(size, np.float32))).astype(np.float32)

    def keep_controls(self, request: Train, reports: Reports, corrections: Models, rows: Indexes) -> None:
        """c_k ← c_k − c + D_k / (K η), for clients with so many rows."""
        length = request.work.lr * np.maximum(request.work.steps(rows), 1)
        self._keep(_CONTROL, request.clients, reports.updates / length[:, None] - corrections)

    def without_controls(self) -> Personal:
        kept = self.all()
        return nothing_kept() if kept is None else Personal(kept.entries, kept.clients, kept.values)

    def all(self) -> Personal | None:
        if self._recent:
            old, parts = self._settled or nothing_kept(), {}
            clients = np.union1d(old.clients, [client for rows in self._recent.values() for client in rows])
            for name in dict.fromkeys([_VALUES, *old.tables, *self._recent]):
                recent, settled = self._recent.get(name, {}), self._part(name)
                width = len(next(iter(recent.values()))) if recent else settled.shape[1]
                parts[name] = table = np.zeros((len(clients), width), np.float32)
                if settled.size:
                    table[np.searchsorted(clients, old.clients)] = settled
                for place, row in zip(np.searchsorted(clients, list(recent)), recent.values(), strict=True):
                    table[place] = row
            values = parts.pop(_VALUES)
            entries = old.entries if len(old.entries) else np.arange(values.shape[1])
            self._settled, self._recent = Personal(entries, clients, values, parts), {}
        return self._settled

    def _part(self, name: str) -> Models:
        settled = self._settled or nothing_kept()
        return settled.values if name == _VALUES else settled.tables.get(name, settled.values[:0, :0])

    def _of(self, name: str, clients: Indexes, usual: Models) -> Models:
        rows, settled, recent = (
            np.tile(usual, (len(clients), 1)),
            self._part(name),
            self._recent.get(name, {}),
        )
        if self._settled is not None and settled.size:
            known = self._settled.clients
            places = np.minimum(np.searchsorted(known, clients), len(known) - 1)
            found = known[places] == clients
            rows[found] = settled[places[found]]
        for place, client in enumerate(clients.tolist()):
            rows[place] = recent.get(client, rows[place])
        return rows

    def _keep(self, name: str, clients: Indexes, rows: np.ndarray) -> None:
        rows = rows.astype(np.float32, copy=False)
        for place in np.flatnonzero(np.isfinite(rows).all(axis=1)):
            self._recent.setdefault(name, {})[int(clients[place])] = rows[place].copy()


def nothing_kept() -> Personal:
    """Unlike None, it takes the place of what a checkpoint or a site has stored."""
    return Personal(_NOBODY, _NOBODY, np.zeros((0, 0), np.float32))
