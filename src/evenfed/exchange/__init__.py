"""What passes between the server and clients: plain data, with no rows in it.

A model's parameters are one flat float64 vector. Clients are indexes into the roster.
"""

from evenfed.exchange.alone import TrainAlone
from evenfed.exchange.evaluation import Evaluate, Personalize, ScoreModels
from evenfed.exchange.request import Request
from evenfed.exchange.roster import ALL_ROWS, Indexes, Part, Roster, Vector
from evenfed.exchange.skill import Appraise
from evenfed.exchange.training import (
    LOSS_FLOOR,
    Curvature,
    Gradient,
    Gradients,
    Reports,
    SecondMoments,
    Train,
    Work,
)
from evenfed.exchange.updates import SumUpdates

__all__ = [
    "ALL_ROWS", "LOSS_FLOOR", "Appraise", "Curvature", "Evaluate", "Gradient", "Gradients", "Indexes", "Part",
    "Personalize", "Reports", "Request", "Roster", "ScoreModels", "SecondMoments", "SumUpdates", "Train",
    "TrainAlone", "Vector", "Work",
]  # fmt: skip
