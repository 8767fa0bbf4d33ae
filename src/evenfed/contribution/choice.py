"""Which method suits a federation, and the refusal of one that cannot serve it."""

import math
from dataclasses import replace
from time import perf_counter

import numpy as np

from evenfed.contribution.fedavg import usual_work
from evenfed.contribution.retraining import TYPICAL_ROUNDS
from evenfed.contribution.utility import scoring_cost
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, some_names
from evenfed.exchange import Indexes, Train
from evenfed.families.family import family_of
from evenfed.options import TrainOptions

MOST_EXACT = 14
_ALWAYS_QUICK, _MOST_QUICK = 3, 12
_QUICK_WORK = 3e10  # in the units of `scoring_cost`: about half a minute
_SERVER_SECONDS = 3e-4  # its part in a round
_UNITS = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))


def members_of(engine: Engine, source: str) -> Indexes:
    """The clients with training rows. Any other changes no model, and is worth exactly 0."""
    members = np.flatnonzero(engine.roster.rows("train"))
    if len(members) < 2:
        raise InputError(
            f"{source}: contributions need two or more clients with training rows, and there is only one, "
            f"{some_names(engine.roster.names[member] for member in members)}. "
            "Check that --client names the right column."
        )
    return members


def default_method(engine: Engine, players: int) -> str:
    """`exact` where it is quick, else `shapley`."""
    small = players <= _MOST_QUICK and 2**players * scoring_cost(engine, "train") <= _QUICK_WORK
    is_quick = players <= _ALWAYS_QUICK or (family_of(engine.model.spec).has_solver and small)
    return "exact" if is_quick else "shapley"


def check_exact(engine: Engine, members: Indexes, options: TrainOptions) -> None:
    """Refuse too many clients, with the time that they would take on this machine."""
    players = len(members)
    if players <= MOST_EXACT:
        return
    request = Train(engine.initial(), members[:MOST_EXACT], replace(usual_work(engine, options), lr=0.0), 0)
    engine.ask([request], counted=False)  # the first call also loads code
    started = perf_counter()
    engine.ask([request], counted=False)
    half_round = (perf_counter() - started) / MOST_EXACT * players / 2 + _SERVER_SECONDS
    exponent = math.log10((options.rounds or TYPICAL_ROUNDS) * half_round) + players * math.log10(2)
    models = f"{2**players - 1:,}" if players <= 40 else f"2^{players}"
    raise InputError(
        f"exact would train {models} models for {players:,} clients, which would take {duration(exponent)}. "
        f"It serves up to {MOST_EXACT} clients. Use --method shapley, which samples and gives intervals."
    )


def duration(exponent: float) -> str:
    """10 ** `exponent` seconds, in words."""
    if exponent > 13:
        return f"about 10^{exponent - math.log10(_UNITS[0][1]):.0f} years"
    seconds = 10**exponent
    unit, length = next((pair for pair in _UNITS if seconds >= 2 * pair[1]), ("seconds", 1))
    return f"about {float(f'{seconds / length:.2g}'):,.0f} {unit}"
