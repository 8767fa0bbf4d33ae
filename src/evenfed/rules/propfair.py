"""PropFair (Zhang, Malekmohammadi, Chen, Yu, TMLR 2023)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from evenfed.exchange import Work
from evenfed.options.fields import option
from evenfed.rules.fedavg import FedAvg
from evenfed.rules.rule import Context, Search, State, positive


@dataclass(frozen=True, kw_only=True)
class PropFair(FedAvg):
    """Minimises −Σ p_k ln(M − F_k). The server averages, and a client scales each batch's gradient by

        1 / max(M − the batch's loss, ε)

    Two departures. The authors' M = 2 is below a 10-class model's first loss, so ours is twice the first
    loss. Past the bound their scale falls to 1/M, which starves the worst batches; ours stays at 1/ε.
    """

    M: float | None = option(None, "The bound on losses. By default twice the first loss.", above=0)
    epsilon: float = option(0.2, "The least distance from the bound.", above=0)

    search: ClassVar[Search] = {"M": (0.75, 1.5, 2.5)}

    def start(self, context: Context) -> State:
        if self.M is not None:
            return {"M": self.M}
        return {"M": 2 * positive(np.array([context.first_loss()])).item()}

    def work(self, state: State, work: Work) -> Work:
        return replace(work, loss_bound=state["M"], loss_margin=self.epsilon)
