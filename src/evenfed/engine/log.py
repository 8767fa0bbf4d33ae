"""What a run has done so far."""

from dataclasses import dataclass, field
from typing import Any

from evenfed.metrics.tallies import Tally, fairness_metrics

_VALIDATION = {f"validation_{key}": key for key in ("mean", "worst10", "variance")}
HISTORY_COLUMNS = ("round", "stage", "train_loss", "effective_step", *_VALIDATION)
_MOST_FAULTS = 1000
_OPEN_ROWS = 50  # the last rows of the history, to which validation may still add


@dataclass
class Log:
    """Counts of work, the history, and clients that were left out of a round."""

    rounds: int = 0
    client_updates: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    faults: list[tuple[int, int, str]] = field(default_factory=list)  # client, round, reason; the first ones
    fault_count: int = 0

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

    def leave_out(self, client: int, reason: str) -> None:
        self.fault_count += 1
        if len(self.faults) < _MOST_FAULTS:
            self.faults.append((client, self.rounds, reason))

    def mark(self) -> tuple[int, int]:
        """How many rows of the history, and how many faults, can no longer change."""
        return max(len(self.history) - _OPEN_ROWS, 0), len(self.faults)

    def since(self, mark: tuple[int, int]) -> dict[str, Any]:
        """What `apply` needs to bring a log from the mark to this one."""
        return vars(self) | {"history": self.history[mark[0] :], "faults": self.faults[mark[1] :]}

    def apply(self, changes: dict[str, Any]) -> None:
        history, faults = self.history[: self.mark()[0]] + changes["history"], self.faults + changes["faults"]
        vars(self).update(changes, history=history, faults=faults)
