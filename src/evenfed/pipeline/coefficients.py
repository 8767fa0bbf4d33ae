"""A linear model's coefficients, with intervals where the fit supports them."""

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import Clients
from evenfed.summary import Coefficients


def with_covariance(clients: Clients, engine: Engine, fitted: Fitted, options: TrainOptions) -> Fitted:
    """The fit that will be saved, before it is scored."""
    return fitted


def coefficients_of(clients: Clients, fitted: Fitted) -> Coefficients | None:
    return None
