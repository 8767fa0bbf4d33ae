"""Keeps the guarantee of Flower's wrappers for differential privacy, or refuses."""

import inspect

import numpy as np
from flwr.app import Array, ArrayRecord, Message
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping,
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
)

from evenfed.errors import InputError, TrainingError
from evenfed.flower.replies import Arrays
from evenfed.rules import fedavg as plain
from evenfed.rules.qfedavg import QFedAvg, QFedSGD
from evenfed.rules.rule import Rule

PrivacyWrapper = (
    DifferentialPrivacyServerSideFixedClipping
    | DifferentialPrivacyClientSideFixedClipping
    | DifferentialPrivacyServerSideAdaptiveClipping
    | DifferentialPrivacyClientSideAdaptiveClipping
)


def calling_wrappers() -> list[PrivacyWrapper]:
    """Those that are calling, through any wrappers between. They tell their inner strategy nothing."""
    wrappers, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if "self" in frame.f_code.co_varnames and isinstance(
            one := frame.f_locals.get("self"), PrivacyWrapper
        ):
            wrappers.append(one)
    return wrappers


def check_rule(wrappers: list[PrivacyWrapper], rule: Rule, weighting: str | None) -> None:
    kind = type(rule)  # a subclass may weigh in any way
    is_mean = kind in (plain.FedAvg, plain.FedSGD) or (kind in (QFedAvg, QFedSGD) and not vars(rule)["q"])
    for wrapper in wrappers:
        name = type(wrapper).__name__
        if isinstance(wrapper, DifferentialPrivacyClientSideAdaptiveClipping):
            raise InputError(
                f"{name} sizes its noise by the next round's clipping norm, which can be below the one "
                "that clients used. Use a wrapper with fixed clipping, or one that clips on the server."
            )
        if not is_mean or weighting != "uniform":
            how = "by the sizes that they report" if is_mean else "by what they send"
            raise InputError(
                f"{name} adds noise for clients of equal weight, and {kind.__name__} weighs them {how}, "
                'so its guarantee would not hold. Use FairStrategy("fedavg", weighting="uniform") in it.'
            )


def check_clipped_alike(replies: list[Message], shared: Arrays) -> None:
    for reply in replies:
        if [list(record) for record in reply.content.array_records.values()] != [list(shared)]:
            node = reply.metadata.src_node_id
            raise TrainingError(
                "Flower's privacy wrappers clip arrays by their place, so each reply needs one "
                f"ArrayRecord with the arrays received, in the same order. Node {node} sent another."
            )


def bounded_mean(
    wrappers: list[PrivacyWrapper], shared: Arrays, models: list[Arrays], asked: int
) -> ArrayRecord:
    """A mean that no client moves by more than norm / count, which is what the noise is sized for.

    Clipping again covers a client without its mod, scalars, which Flower skips, and an adaptive norm that
    has just shrunk. A missing reply counts as no update, since it must not add to the others' weights.
    """
    norm = min(wrapper.clipping_norm for wrapper in wrappers)
    count = max(asked, *(wrapper.num_sampled_clients for wrapper in wrappers))
    mean = {name: own.astype(float) for name, own in shared.items()}
    for model in models:
        update = {name: model[name] - own for name, own in shared.items()}
        length = np.sqrt(sum(np.vdot(part, part) for part in update.values()))
        for name, part in update.items():
            mean[name] += part * (norm / max(length, norm) / count)
    # Flower casts its noise to each array's type, which would leave an integer with none.
    types = {name: own.dtype if own.dtype.kind == "f" else float for name, own in shared.items()}
    return ArrayRecord({name: Array(np.asarray(part, types[name])) for name, part in mean.items()})
