"""What clients would score if each trained on its own rows."""

from evenfed.engine.loop import Engine
from evenfed.exchange import Work
from evenfed.families.family import family_of
from evenfed.metrics.tallies import Tally
from evenfed.search.alone import by_epochs, by_solver

_EPOCHS, _USUAL_EPOCHS = (2, 5, 10, 20, 40, 80), 40


def train_alone(engine: Engine, work: Work) -> Tally:
    """The test rows' tally. A client's own validation rows choose its penalty, or a network's epochs."""
    engine.progress.begin("Training each client alone")
    if family_of(engine.model.spec).solves_personal:
        return engine.ask([by_solver(engine, work.part)])[0]
    return engine.ask([by_epochs(engine, work, _EPOCHS, _USUAL_EPOCHS, work.part)])[0]
