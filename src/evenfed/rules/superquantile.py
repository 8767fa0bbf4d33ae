"""Superquantile federated learning (Pillutla, Laguel, Malick, Harchaoui, 2023)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.options.fields import option
from evenfed.rules.rule import Rule, Search, State, normalised


@dataclass(frozen=True, kw_only=True)
class Superquantile(Rule):
    """Minimises the mean loss of the worst share θ of the weight.

    From the largest loss down, c_k = p_k / θ until the coefficients reach 1. Clients with the same loss
    share what is left by their weights. The authors' code (simplicial-fl) cuts at the same quantile, but
    gives the clients at it their whole weight. The rule was not checked against the paper's text.
    """

    theta: float = option(0.5, "The share of highest loss that trains; 1 is FedAvg.", above=0, maximum=1)

    search: ClassVar[Search] = {"theta": (0.2, 0.7, 0.9)}

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        shares = normalised(reports.weights)
        _, level = np.unique(-reports.losses, return_inverse=True)
        masses = np.bincount(level, shares)
        above = np.cumsum(masses) - masses
        return normalised(shares * np.clip((self.theta - above) / masses, 0, 1)[level]), state
