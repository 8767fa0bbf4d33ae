"""What a run has done so far."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenfed.exchange import Indexes, Vector
from evenfed.metrics.tallies import Tally, fairness_metrics

_VALIDATION = {f"validation_{key}": key for key in ("mean", "worst10", "variance")}
HISTORY_COLUMNS = ("round", "stage", "train_loss", "effective_step", *_VALIDATION)
_COUNTS, _LISTS = ("rounds", "client_updates", "fault_count"), ("history", "faults", "tracked")
_MOST_FAULTS = 1000
_OPEN_ROWS = 50  # the last rows of the history, to which validation may still add

ClientFigures = tuple[int, Indexes, dict[str, Vector]]  # a round, some clients, and their figures by name


@dataclass
class Log:
    """Counts of work, the history, and clients that were left out of a round."""

    rounds: int = 0
    client_updates: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    faults: list[tuple[int, int, str]] = field(default_factory=list)  # client, round, reason; the first ones
    fault_count: int = 0
    tracks_clients: bool = False
    tracked: list[ClientFigures] = field(default_factory=list)
    # Validation passes that the engine has yet to tell of: the history's row, and the tally.
    untold: list[tuple[dict[str, Any], Tally]] = field(default_factory=list)

    def record(self, stage: str, **values: float | None) -> None:
        """Add a row of the history for the current round."""
        self.history.append(dict.fromkeys(HISTORY_COLUMNS) | {"round": self.rounds, "stage": stage} | values)

    def record_validation(self, stage: str, tally: Tally, round_: int | None = None) -> None:
        """Add validation metrics to the stage's row for a round, by default the current one."""
        round_ = self.rounds if round_ is None else round_
        recent = self.history[:-_OPEN_ROWS:-1]
        row = next((row for row in recent if (row["round"], row["stage"]) == (round_, stage)), None)
        if row is None:
            self.record(stage, round=round_)
            row = self.history[-1]
        found = fairness_metrics(tally)
        row.update({column: found[key] for column, key in _VALIDATION.items()})
        self.untold.append((row, tally))
        if self.tracks_clients:
            scored = np.flatnonzero(tally.counts)
            self.tracked.append(
                (round_, scored, {"score": tally.scores[scored], "loss": tally.losses[scored]})
            )

    def record_weights(self, clients: Indexes, coefficients: Vector) -> None:
        """Track each client's share of the current round's step."""
        if self.tracks_clients:
            shares = np.asarray(coefficients, np.float64) / (np.abs(coefficients).sum() or 1.0)
            self.tracked.append((self.rounds, clients.copy(), {"weight": shares}))

    def leave_out(self, client: int, reason: str) -> None:
        self.fault_count += 1
        if len(self.faults) < _MOST_FAULTS:
            self.faults.append((client, self.rounds, reason))

    def mark(self) -> tuple[int, int, int]:
        """How much of the history, of the faults and of what is tracked can no longer change."""
        return max(len(self.history) - _OPEN_ROWS, 0), len(self.faults), len(self.tracked)

    def since(self, mark: tuple[int, int, int]) -> dict[str, Any]:
        """What `apply` needs to bring a log from the mark to this one."""
        lists = {name: getattr(self, name)[start:] for name, start in zip(_LISTS, mark, strict=True)}
        return {name: getattr(self, name) for name in _COUNTS} | lists

    def apply(self, changes: dict[str, Any]) -> None:
        for name, end in zip(_LISTS, self.mark(), strict=True):
            setattr(self, name, getattr(self, name)[:end] + changes.get(name, []))
        vars(self).update({name: changes[name] for name in _COUNTS})
