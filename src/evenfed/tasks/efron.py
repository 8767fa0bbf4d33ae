"""Cox's partial likelihood with Efron's ties, compiled.

With d events at one time, the l-th is set against the risk set less l / d of each of them. Sums of e^η are
kept relative to the largest η in the risk set, so that no spread of outputs overflows or vanishes.
"""

import math

import numpy as np

from evenfed.jit import kernel

TIME, EVENT, CLIENT, PLACE = range(4)  # the columns of an encoded target
Array = np.ndarray


def partial_likelihood(outputs: Array, target: Array) -> Array:
    """Each row's share of the negative log likelihood, and the total's two derivatives in its output."""
    found, room = np.empty((3, len(target))), np.empty((len(target), 5))
    order = np.argsort(target[:, PLACE])
    fill_terms(
        np.ascontiguousarray(outputs[:, 0], np.float64), np.ascontiguousarray(target), order, room, found
    )
    return found


@kernel
def fill_terms(outputs: Array, target: Array, order: Array, room: Array, found: Array) -> None:
    """Along `order`: from the last time back, as risk sets grow; then forward, as the hazard does."""
    stop, client, top, at_risk = len(order), -1.0, 0.0, 0.0
    while stop:
        time, start = target[order[stop - 1], TIME], stop
        if target[order[stop - 1], CLIENT] != client:
            client, top, at_risk = target[order[stop - 1], CLIENT], outputs[order[stop - 1]], 0.0
        events, ending, summed = 0, 0.0, 0.0
        while start and target[order[start - 1], TIME] == time and target[order[start - 1], CLIENT] == client:
            start -= 1
            output = outputs[order[start]]
            if output > top:
                shrink, top = math.exp(top - output), output
                at_risk, ending = at_risk * shrink, ending * shrink
            risk = math.exp(output - top)
            at_risk += risk
            if target[order[start], EVENT]:
                events, ending, summed = events + 1, ending + risk, summed + output
        logs = step = own_step = square = own_square = 0.0
        for tied in range(events):
            stays = 1 - tied / events
            inverse = 1 / (at_risk - (1 - stays) * ending)
            logs -= math.log(inverse)
            step, own_step = step + inverse, own_step + stays * inverse
            square, own_square = square + inverse**2, own_square + (stays * inverse) ** 2
        # Tied events share their loss equally, since one's own term may be negative.
        share = max(top + (logs - summed) / max(events, 1), 0.0)
        for place in range(start, stop):
            is_event = target[order[place], EVENT] != 0
            found[0, order[place]] = share if is_event else 0.0
            room[place, 0], room[place, 1], room[place, 2] = top, step, square
            room[place, 3], room[place, 4] = (own_step, own_square) if is_event else (step, square)
        stop = start

    client, time, hazard, squares = -1.0, 0.0, 0.0, 0.0
    for place in range(len(order)):
        row = order[place]
        if target[row, CLIENT] != client:
            hazard = squares = 0.0
        elif target[row, TIME] != time:
            fall = room[place, 0] - room[place - 1, 0]
            shrink = math.exp(fall) if fall else 1.0
            hazard, squares = (
                (hazard + room[place - 1, 1]) * shrink,
                (squares + room[place - 1, 2]) * shrink**2,
            )
        client, time, risk = target[row, CLIENT], target[row, TIME], math.exp(outputs[row] - room[place, 0])
        expected = risk * (hazard + room[place, 3])
        found[1, row] = expected - target[row, EVENT]
        found[2, row] = max(expected - risk**2 * (squares + room[place, 4]), 0.0)
