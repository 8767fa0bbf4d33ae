"""One row for each rule: a round worked by hand, and the setting at which the rule is FedAvg."""

import math
from dataclasses import dataclass, field

import numpy as np

from evenfed.exchange import Reports, Work
from evenfed.rules.registry import make_rule
from evenfed.rules.rule import Context

# The round that every rule is given. The step is η = 1/2, and ‖D‖² = (1, 4, 2).
WEIGHTS = (0.5, 0.3, 0.2)
LOSSES = (1.0, 2.0, 4.0)
ACCURACIES = (1.0, 0.25, 0.04)
UPDATES = ((1.0, 0.0), (0.0, 2.0), (-1.0, 1.0))
USUAL_WORK = Work(lr=0.5, epochs=3, batch_size=10)
ONE_STEP = {"epochs": 1, "batch_size": 0}


def mixture(*shares, total=None):
    return np.dot(shares, UPDATES) / (sum(shares) if total is None else total)


def unit(vector):
    return np.array(vector) / np.linalg.norm(vector)


@dataclass(frozen=True)
class Row:
    step: np.ndarray  # in the last of `rounds` rounds with the same reports
    settings: dict = field(default_factory=dict)
    rounds: int = 1
    losses: tuple = LOSSES
    work: dict = field(default_factory=dict)  # how its local work differs from the usual
    neutral: dict | None = None
    neutral_weighting: str = "size"


def aaggff_first_round():
    """With H = g gᵀ, stationarity is 4z + g (1 − β g·c + β g·z) = constant, which is linear in g·z."""
    responses = np.array([1 - math.exp(-loss / (7 / 3)) for loss in LOSSES]) / 3
    g = -responses / (1 + responses.mean())
    centred = g - g.mean()
    return mixture(*(1 / 3 - centred / (4 + 0.75 * centred @ centred)))


FEDAVG = np.array([0.5 - 0.2, 0.6 + 0.2])
# u = p F = (.5, .6, .8), and Σ u (1 + ‖D‖² / (η F)) = .5·3 + .6·5 + .8·2.
Q_ONE = mixture(0.5, 0.6, 0.8, total=6.1)
ROOT_2 = math.sqrt(2)
# The a at which the mixture (a, 7/30, 23/30 − a) of the three directions is shortest.
OUTER = (23 + 7 * (ROOT_2 - 1)) / 60

TABLE = {
    "fedavg": Row(FEDAVG, neutral={}),
    "fedsgd": Row(FEDAVG, work=ONE_STEP, neutral={}),
    "qfedavg": Row(Q_ONE, neutral={"q": 0}),
    "qfedsgd": Row(Q_ONE, work=ONE_STEP, neutral={"q": 0}),
    "qmaml": Row(Q_ONE, work={**ONE_STEP, "adapt": True}, neutral={"q": 0}),
    # λ = 1/3 + 0.1 (F − mean F) in the second round.
    "afl": Row(
        mixture(0.2, 0.3, 0.5), rounds=2, work=ONE_STEP, neutral={"gamma": 0}, neutral_weighting="uniform"
    ),
    "drfl": Row(mixture(0.5, 1.2, 3.2), {"q": 1}, neutral={"q": -1}),
    # accuracy^(−1/2) = (1, 2, 5).
    "alpha-fedavg": Row(mixture(0.5, 0.6, 1.0), work={"report_accuracy": True}, neutral={"alpha": 0}),
    # exp(t F) = (2, 4, 16).
    "term": Row(mixture(1.0, 1.2, 3.2), {"t": math.log(2)}, neutral={"t": 0}),
    # The first loss is 0.7. With M below ε = 1, every batch's scale is 1.
    "propfair": Row(FEDAVG, work={"loss_bound": 1.4, "loss_margin": 0.2}, neutral={"M": 0.5, "epsilon": 1}),
    # The middle direction gets its least weight, 1/3 − ε. Then s = mean ‖D‖, and c = s λ / ‖D‖.
    "fedmgda": Row((3 + ROOT_2) / 3 * mixture(OUTER, 7 / 30 / 2, (23 / 30 - OUTER) / ROOT_2, total=1)),
    # The first conflicts with the third, which has the highest loss: v = (.5, .5), (0, 2), (−1, 1).
    "fedfv": Row(
        np.array([-1, 7]) / math.sqrt(50), neutral={"alpha": 1, "tau": 0}, neutral_weighting="uniform"
    ),
    # h ∝ (−2, 1, −1). The hull's nearest edge joins the first direction and Σ h e, and ‖mean D‖ = 1.
    "fedlf": Row(unit(unit((-2 * ROOT_2 + 1, ROOT_2 - 1)) + UPDATES[0]), losses=(1, 4, 2), work=ONE_STEP),
    # From the largest loss down: 0.2 / θ, then the 0.2 that is left of the next client's 0.3.
    "superquantile": Row(mixture(0, 0.5, 0.5), {"theta": 0.4}, neutral={"theta": 1}),
    "aaggff": Row(aaggff_first_round()),
    "fedprox": Row(FEDAVG, work={"pull": 0.01}, neutral={"mu": 0}),
    # After two rounds m = 0.19 Δ, and v is 0.0199 Δ² for Adam and 0.02 Δ² for Yogi.
    "fedadam": Row(0.19 * FEDAVG / (0.0199**0.5 * FEDAVG + 0.001), {"s": 1}, rounds=2),
    "fedyogi": Row(0.19 * FEDAVG / (0.02**0.5 * FEDAVG + 0.001), {"s": 1}, rounds=2),
    "median": Row(np.array([0, 1])),
    "ditto": Row(FEDAVG, work={"personal_pull": 1.0}, neutral={}),
    "scaffold": Row(FEDAVG / 2, {"s": 0.5}, work={"corrected": True}),
}


def reports_of(
    clients=(0, 1, 2), weights=WEIGHTS, losses=LOSSES, updates=UPDATES, accuracies=ACCURACIES, chance=1.0
):
    updates = np.array(updates, dtype=float)
    return Reports(
        np.array(clients),
        np.array(losses, dtype=float),
        updates,
        np.array(accuracies, dtype=float),
        weights=np.array(weights, dtype=float) / chance,
        inclusion=np.full(len(updates), chance),
        squared_norms=(updates**2).sum(axis=1),
        lr=USUAL_WORK.lr,
        steps=np.full(len(updates), 3),
    )


def started(name, settings, weights=WEIGHTS, per_round=None, sizes=()):
    """A rule and its first state."""
    rule, count = make_rule(name, settings), len(weights)
    return rule, rule.start(Context(count, np.array(weights), per_round or count, 10, 2, lambda: 0.7, sizes))


def steps_of(name, settings, rounds, weights=WEIGHTS, per_round=None, sizes=()):
    """The rule's step for each round's reports."""
    (rule, state), steps = started(name, settings, weights, per_round, sizes), []
    for reports in rounds:
        step, state = rule.step(state, reports)
        steps.append(step)
    return np.array(steps)
