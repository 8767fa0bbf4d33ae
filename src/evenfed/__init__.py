"""Fair federated learning: see who is left behind, how sure that is, and fix it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evenfed import forks as _forks  # noqa: F401 (it must hear of a fork before one happens)
from evenfed.errors import InputError as InputError, TrainingError as TrainingError
from evenfed.version import __version__ as __version__

if TYPE_CHECKING:
    from evenfed import metrics as metrics, plots as plots
    from evenfed.api.adapt import adapt as adapt
    from evenfed.api.audit import audit as audit
    from evenfed.api.compare import compare as compare
    from evenfed.api.contribute import contribute as contribute
    from evenfed.api.export import export as export
    from evenfed.api.train import read as read, train as train
    from evenfed.data.federation import Federation as Federation
    from evenfed.data.partition import partition as partition
    from evenfed.estimators import FairClassifier as FairClassifier, FairRegressor as FairRegressor
    from evenfed.rules.rule import Rule as Rule
    from evenfed.runs.run import Run as Run, load as load

# A name is imported on first use, so that the command starts without NumPy, Numba or scikit-learn.
_HOMES = {
    "FairClassifier": "estimators",
    "FairRegressor": "estimators",
    "Federation": "data.federation",
    "Rule": "rules.rule",
    "Run": "runs.run",
    "adapt": "api.adapt",
    "audit": "api.audit",
    "compare": "api.compare",
    "contribute": "api.contribute",
    "export": "api.export",
    "load": "runs.run",
    "partition": "data.partition",
    "read": "api.train",
    "train": "api.train",
}
__all__ = sorted([*_HOMES, "InputError", "TrainingError", "metrics", "plots"])


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"evenfed.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"evenfed.{name}")
    raise AttributeError(f"module 'evenfed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
