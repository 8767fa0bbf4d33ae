"""Runs averaged into a row for each method, and the rows set against one another."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean, median, mode
from typing import Any

from evenfed.metrics.fairness import KEYS, plain
from evenfed.registry import METRICS
from evenfed.report.comparison.tables import MARKED
from evenfed.studies.compare.noise import Measure, standard_error
from evenfed.studies.compare.runs import DONE, Outcome

Method = dict[str, Any]


def method_row(name: str, outcomes: Sequence[Outcome]) -> Method:
    """A method's entry. It has metrics only if every seed finished, since the rest would flatter it."""
    runs = [outcome.record for outcome in outcomes]
    row: Method = {"algorithm": name, "status": DONE, "reason": None}
    row |= dict.fromkeys(("test", "test_error", "test_loss", "rounds", "client_updates", "seconds"))
    row |= {"personal": any(outcome.personal for outcome in outcomes), "best": [], "differences": {}}
    warnings = next((one.warnings for one in outcomes if one.warnings), [])
    row |= {"warnings": list(map(_for_compare, warnings)), "runs": runs}
    if lost := [run for run in runs if run["status"] != DONE]:
        status = mode(run["status"] for run in lost)
        reasons = [run["reason"] for run in lost if run["status"] == status]
        where = f"On {len(reasons)} of {len(runs)} seeds: " if len(reasons) < len(runs) else ""
        return row | {"status": status, "reason": where + _for_compare(reasons[0])}

    def across(part: str, combine: Callable[[list[float]], Any]) -> dict[str, float | None]:
        columns = {key: [run[part][key] for run in runs] for key in KEYS}
        return {key: None if None in column else plain(combine(column)) for key, column in columns.items()}

    row |= {"test": across("test", fmean), "test_error": across("test", standard_error)}
    row["test_loss"] = across("test_loss", fmean)
    for cost in ("rounds", "client_updates"):
        row[cost] = None if runs[0][cost] is None else round(fmean(run[cost] for run in runs))
    row["seconds"] = median(run["seconds"] for run in runs)  # a process's first run also loads the kernels
    return row


def _for_compare(advice: str) -> str:
    """A method's messages name the flag of `train`."""
    return re.sub(r"--algorithm\b", "--algorithms", advice)


def add_differences(methods: Sequence[Method], metric: str, against: str | None, measure: Measure) -> None:
    """Fill in each row's "best" and "differences".

    Shared models and personal ones are two kinds. Without `against`, a row is set against the best of its
    kind, and the best of the personal kind against the best shared model.
    """
    for key in MARKED:
        sign = -1 if key == "variance" else METRICS[metric].sign
        scored = [method for method in methods if method["test"] and method["test"][key] is not None]
        best: dict[bool, Method] = {}
        for method in sorted(scored, key=lambda method: -sign * method["test"][key]):
            best.setdefault(method["personal"], method)
        for method in best.values():
            method["best"].append(key)
        given = next((method for method in scored if method["algorithm"] == against), None)
        for method in scored:
            leader = best[method["personal"]]
            other = given or (best.get(False) if leader is method else leader)
            if other is not None and other is not method:
                method["differences"][key] = _difference(method, other, key, sign, measure)


def _difference(method: Method, other: Method, key: str, sign: int, measure: Measure) -> dict[str, Any]:
    pairs = zip(method["runs"], other["runs"], strict=True)
    differences = [ours["test"][key] - theirs["test"][key] for ours, theirs in pairs]
    mean, limits = fmean(differences), measure(method["algorithm"], other["algorithm"], key, differences)
    low, high = (None, None) if limits is None else map(plain, limits)
    is_clear = low is not None and high is not None and min(low * mean, high * mean) > 0
    finding = "within noise" if not is_clear else "better" if sign * mean > 0 else "worse"
    return {"against": other["algorithm"], "difference": mean, "low": low, "high": high, "finding": finding}
