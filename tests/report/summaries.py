"""Summaries with chosen scores, made without training."""

import numpy as np

from evenfed.metrics.diagnostics import Appraisal, judge
from evenfed.metrics.results import results
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import fairness_metrics, tally
from evenfed.report.verdict import verdict

AWKWARD_NAMES = ["<b>x</b>", "=1+1", "[/red]", "$x^$", "北京", "</script>", "{{ 7 }}", "_a  b"]


def run_summary(
    right, rows=100, *, baseline=None, shared=None, alone=None, guess=None, names=None, **changed
):
    """A run in which each client has its first `right` of `rows` test rows right; other models likewise."""
    rows = np.broadcast_to(rows, len(right))
    bounds = np.r_[0, rows.cumsum()]
    places = np.arange(bounds[-1]) - np.repeat(bounds[:-1], rows)

    def said(counts):
        wrong = 1 * (places >= np.repeat(counts, rows))
        return Predictions(wrong, losses=0.1 + wrong)

    def scored(counts, against=None):
        truth, against = np.zeros(len(places), int), None if against is None else said(against)
        return tally("accuracy", truth, said(counts), bounds, classes=2, against=against, detail=True)

    others = {
        key: scored(counts) for key, counts in (("shared", shared), ("alone", alone)) if counts is not None
    }
    names, ours = names or [f"c{index}" for index in range(len(right))], scored(right, baseline)
    guessed = scored(rows // 4 if guess is None else guess, right)
    appraisal = Appraisal([guessed], None, np.full(len(right), np.nan), rows)
    found = results(
        names,
        np.column_stack([3 * rows, rows, rows]),
        ours,
        appraisal,
        None,
        seed=0,
        baseline=None if baseline is None else scored(baseline),
        others=others,
    ) | {name: fairness_metrics(other) for name, other in others.items()}
    data = {"source": "made/up.csv", "task": "classification", "clients": len(right), "rows": 5 * len(places)}
    summary = {
        "algorithm": "fedavg" if baseline is None else "auto",
        "metric": "accuracy",
        "model": "logistic",
        "q": 0.0,
        "weighting": "size",
        "l2": 0.01,
        "personalized": False,
        "seed": 0,
        "rounds": 3,
        "client_updates": 12,
        "candidates": [],
        "reasons": [],
        "warnings": [],
        "data": data,
        "command": "evenfed train made/up.csv",
        **found,
        **changed,
    }
    return summary | {"verdict": verdict(summary, judge(names, ours, appraisal))}


def candidate(q, mean=80.0, worst10=60.0, chosen=False):
    settings = {"kind": "shared", "q": q, "weighting": "size", "l2": 0.01, "strength": None}
    validation = {"mean": mean, "worst10": worst10, "variance": 50.0}
    return {**settings, "figure": 0.25, "validation": validation, "chosen": chosen}


def history(losses, stage="Training", validation=None):
    return [
        {"round": index + 1, "stage": stage, "train_loss": loss}
        | {"validation_mean": validation, "validation_worst10": validation}
        for index, loss in enumerate(losses)
    ]
