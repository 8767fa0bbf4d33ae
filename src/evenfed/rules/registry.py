"""The named methods."""

from collections.abc import Mapping
from typing import Any

from evenfed.errors import InputError, choose_from, did_you_mean
from evenfed.rules.aaggff import AAggFF
from evenfed.rules.afl import AFL
from evenfed.rules.alpha_fedavg import AlphaFedAvg
from evenfed.rules.ditto import Ditto
from evenfed.rules.drfl import DRFL
from evenfed.rules.fedadam import FedAdam
from evenfed.rules.fedavg import FedAvg, FedSGD
from evenfed.rules.fedfv import FedFV
from evenfed.rules.fedlf import FedLF
from evenfed.rules.fedmgda import FedMGDA
from evenfed.rules.fedprox import FedProx
from evenfed.rules.fedyogi import FedYogi
from evenfed.rules.median import Median
from evenfed.rules.propfair import PropFair
from evenfed.rules.qfedavg import QFedAvg, QFedSGD
from evenfed.rules.qmaml import QMAML
from evenfed.rules.rule import Rule
from evenfed.rules.scaffold import Scaffold
from evenfed.rules.superquantile import Superquantile
from evenfed.rules.term import TERM

RULES: dict[str, type[Rule]] = {
    "fedavg": FedAvg,
    "fedsgd": FedSGD,
    "qfedavg": QFedAvg,
    "qfedsgd": QFedSGD,
    "qmaml": QMAML,
    "afl": AFL,
    "drfl": DRFL,
    "alpha-fedavg": AlphaFedAvg,
    "term": TERM,
    "propfair": PropFair,
    "fedmgda": FedMGDA,
    "fedfv": FedFV,
    "fedlf": FedLF,
    "superquantile": Superquantile,
    "aaggff": AAggFF,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "median": Median,
    "ditto": Ditto,
    "scaffold": Scaffold,
}
# These are q = 0 of another method.
WITH_Q = {"fedavg": "qfedavg", "fedsgd": "qfedsgd"}


def setting_fields(name: str) -> dict[str, str]:
    """The settings of the method `name`, each with its field: Python cannot have one called lambda."""
    if name not in RULES:
        raise InputError(f'There is no method "{name}".{choose_from(name, ["auto", *RULES])}')
    return {field.rstrip("_"): field for field in vars(RULES[name]())}


def make_rule(name: str, settings: Mapping[str, Any]) -> Rule:
    """The method `name` with the given settings, checked."""
    valid, values = setting_fields(name), {}
    for setting, value in settings.items():
        if setting in valid:
            values[valid[setting]] = value
        elif setting == "q" and name in WITH_Q:
            if QFedAvg(q=value).q:
                raise InputError(
                    f"{name} is {WITH_Q[name]} at q = 0. Use --algorithm {WITH_Q[name]} for --q."
                )
        else:
            offer = f"Its settings are: {', '.join(valid)}." if valid else "It has no settings."
            raise InputError(f'{name} has no setting "{setting}".{did_you_mean(str(setting), valid)} {offer}')
    return RULES[name](**{field: value for field, value in values.items() if value is not None})
