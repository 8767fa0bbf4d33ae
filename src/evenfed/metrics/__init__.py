"""From clients' scores to fairness metrics and their intervals."""

from evenfed.metrics.fairness import summarize

__all__ = ["summarize"]
