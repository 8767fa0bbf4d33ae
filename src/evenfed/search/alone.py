"""What clients are given to choose from when they train alone."""

from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Part, TrainAlone, Work

PENALTIES, USUAL_PENALTY = (100.0, 10.0, 1.0, 0.1), 10.0  # times the loss's typical second derivative


def by_solver(engine: Engine, part: Part = ALL_ROWS) -> TrainAlone:
    return TrainAlone(engine.initial(), PENALTIES, PENALTIES.index(USUAL_PENALTY), part=part)


def by_epochs(
    engine: Engine, work: Work, epochs: tuple[int, ...], usual: int, part: Part = ALL_ROWS
) -> TrainAlone:
    return TrainAlone(engine.initial(), epochs, epochs.index(usual), work, part)
