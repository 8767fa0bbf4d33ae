"""A linear model's coefficients, for coefficients.csv and the page."""

from typing import Any

from evenfed.summary import Summary


def coefficients_csv(summary: Summary) -> str | None:
    return None


def coefficients_view(summary: Summary) -> Any:
    return None
