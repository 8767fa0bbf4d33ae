"""DRFL, dynamic reweighting (Zhao, Joshi, ICASSP 2022)."""

from dataclasses import dataclass
from typing import ClassVar

from evenfed.exchange import Reports, Vector
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Context, Rule, Search, State, normalised, positive, worst_first


@dataclass(frozen=True, kw_only=True)
class DRFL(Rule):
    """Draws d candidates by size, keeps the round's count of highest loss, and gives them

        c_k ∝ p_k F_k^(q+1)

    The weights are from two re-implementations. They leave the selection out, and ours was not checked
    against the paper. All d candidates train, and count as work, so that a round stays one exchange.
    """

    q: float = option(0.0, "Raises the loss's power from 1; -1 leaves only the selection.", minimum=-1)
    candidates: float = option(2.0, "Clients drawn for each one that is kept.", minimum=1, maximum=1e9)

    search: ClassVar[Search] = {"q": (-0.5, 1.0, 4.0)}

    def start(self, context: Context) -> State:
        return {"kept": context.per_round, "keeps_all": context.per_round >= (context.weights > 0).sum()}

    def draws(self, per_round: int) -> int:
        return round(self.candidates * per_round)

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        weights = reports.weights * (positive(reports.losses) / reports.losses.max()) ** (self.q + 1)
        weights[worst_first(reports)[state["kept"] :]] = 0
        return normalised(weights), state

    def _tilt(self, state: State) -> Tilt | None:
        return Tilt(power=self.q + 1) if state["keeps_all"] else None
