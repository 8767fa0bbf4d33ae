"""The tasks, metrics and model families, by name. Listing them imports none, so help stays quick."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any


class Registry(UserDict[str, Any]):
    """An entry that is given as "module:name" is imported on first use."""

    def __init__(self, *entries: Any, **named: Any) -> None:
        super().__init__(*entries, **named)
        self.unlisted: dict[str, Any] = {}  # which no option offers

    def __getitem__(self, name: str) -> Any:
        entries = self.unlisted if name in self.unlisted else self.data
        if isinstance(entries[name], str):
            entries[name] = resolve_name(entries[name])
        return entries[name]


TASKS = Registry(
    classification="evenfed.tasks.classification:Classification",
    regression="evenfed.tasks.regression:Regression",
    survival="evenfed.tasks.survival:Survival",
    count="evenfed.tasks.count:Count",
    structured="evenfed.tasks.structured:Structured",
)
METRICS = Registry(
    {
        "accuracy": "evenfed.metrics.catalog:ACCURACY",
        "balanced-accuracy": "evenfed.metrics.catalog:BALANCED_ACCURACY",
        "auc": "evenfed.metrics.catalog:AUC",
        "rmse": "evenfed.metrics.catalog:RMSE",
        "mae": "evenfed.metrics.catalog:MAE",
        "c-index": "evenfed.metrics.catalog:C_INDEX",
        "deviance": "evenfed.metrics.catalog:DEVIANCE",
        "loss": "evenfed.metrics.catalog:LOSS",
    }
)
CUSTOM = "custom"  # what a run calls the function that was passed as `metric`
METRICS.unlisted[CUSTOM] = "evenfed.metrics.catalog:CUSTOM"
# The first family that serves a model's name and options trains it.
FAMILIES = Registry(
    linear="evenfed.families.linear:LINEAR",
    trees="evenfed.families.trees:TREES",
    network="evenfed.families.network:NETWORK",
)
