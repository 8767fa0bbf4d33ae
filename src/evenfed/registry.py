"""The tasks, metrics and model families, by name. Listing them imports none, so help stays quick."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any


class Registry(UserDict[str, Any]):
    """An entry that is given as "module:name" is imported on first use."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(self.data[name], str):
            self.data[name] = resolve_name(self.data[name])
        return self.data[name]


TASKS = Registry(
    classification="evenfed.tasks.classification:Classification",
    regression="evenfed.tasks.regression:Regression",
)
METRICS = Registry(
    {
        "accuracy": "evenfed.metrics.catalog:ACCURACY",
        "balanced-accuracy": "evenfed.metrics.catalog:BALANCED_ACCURACY",
        "auc": "evenfed.metrics.catalog:AUC",
        "rmse": "evenfed.metrics.catalog:RMSE",
        "mae": "evenfed.metrics.catalog:MAE",
        "loss": "evenfed.metrics.catalog:LOSS",
    }
)
# The first family that serves a model's name and options trains it.
FAMILIES = Registry(
    linear="evenfed.families.linear:LINEAR",
    trees="evenfed.families.trees:TREES",
    network="evenfed.families.network:NETWORK",
)
