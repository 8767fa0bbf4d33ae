"""The experiments that are tables: fairness, uniform sampling, AFL and q-MAML."""

from collections.abc import Sequence
from typing import NamedTuple

from evenfed.errors import counted
from evenfed.report.chart import Chart
from evenfed.report.findings import METRIC_LABELS
from evenfed.report.tables import Table
from evenfed.studies.paper.recipes import Method
from evenfed.studies.paper.results import SetResults, Spread, shown
from evenfed.training.named import ADAPTATION_STEPS

_KEYS = ("pooled", "mean", "worst10", "best10", "variance")


class Section(NamedTuple):
    """What one experiment shows on one data set, for the terminal, the page and the pictures."""

    table: Table
    findings: Sequence[str] = ()
    charts: Sequence[Chart] = ()


def fairness(results: SetResults, methods: Sequence[Method]) -> Section:
    findings = [*_change(results, *methods), *_against_paper(results, methods)]
    return Section(_table(results, methods), findings)


def uniform(results: SetResults, methods: Sequence[Method]) -> Section:
    _, evenly, fair = methods
    findings = [*_change(results, evenly, fair), "We have no figures of the paper's for uniform sampling."]
    return Section(_table(results, methods), findings)


def qmaml(results: SetResults, methods: Sequence[Method]) -> Section:
    _, plain, fair = methods
    findings = [
        f"Each task is a client, scored after {ADAPTATION_STEPS} steps on its support images. "
        "The untrained model shows what those steps do alone.",
        *_change(results, plain, fair),
        "We have no figures of the paper's for q-MAML.",
    ]
    return Section(_table(results, methods), findings)


def afl(results: SetResults, methods: Sequence[Method]) -> Section:
    clients = sorted({name for runs in results.outcomes.values() for run in runs for name in run.scores})
    gaps = [
        f"{ours - theirs:+z.1f} on {name} at {method.label}"
        for method in methods
        for name, theirs in results.reported(method).items()
        if (ours := results.spread(method, name, "scores").mean) is not None
    ]
    findings = [f"Ours minus the paper's, in points: {'; '.join(gaps)}."] if gaps else []
    return Section(_table(results, methods, ["pooled"], clients), findings if results.is_comparable else [])


def _table(
    results: SetResults, methods: Sequence[Method], keys: Sequence[str] = _KEYS, clients: Sequence[str] = ()
) -> Table:
    """Each method's metrics and some clients' scores, with the paper's below them."""
    rows, paper = [], "  paper" if results.is_whole else "  paper's set"
    for method in methods:
        scores = [results.spread(method, name, "scores").text() for name in clients]
        rows.append([method.label, *(results.spread(method, key).text(key) for key in keys), *scores])
        if theirs := results.reported(method):
            rows.append([paper, *(shown(theirs.get(key), key) for key in (*keys, *clients))])
    return Table(["", *(METRIC_LABELS[key] for key in keys), *clients], rows)


def _change(results: SetResults, before: Method, after: Method) -> list[str]:
    """How `after` differs from `before`, seed by seed."""
    runs = zip(results.outcomes[before], results.outcomes[after], strict=True)
    pairs = [(old.test, new.test) for old, new in runs if not (old.failure or new.failure)]
    if not pairs:
        return []
    change = {key: [(new[key] or 0) - (old[key] or 0) for old, new in pairs] for key in _KEYS}
    mean = {key: Spread.of(change[key]).mean for key in _KEYS}
    return [
        f"From {before.label} to {after.label}, the variance changes by {mean['variance']:+z.0f} (lower in "
        f"{sum(value < 0 for value in change['variance'])} of {counted(len(pairs), 'seed')}), "
        f"the worst tenth by {mean['worst10']:+z.1f} points "
        f"(higher in {sum(value > 0 for value in change['worst10'])}), "
        f"and the mean client by {mean['mean']:+z.1f}."
    ]


def _against_paper(results: SetResults, methods: Sequence[Method]) -> list[str]:
    if not results.is_comparable or results.recipe.seeds < 2:
        return []
    total, outside = 0, []
    for method in methods:
        for key, theirs in results.reported(method).items():
            ours = results.spread(method, key)
            if ours.low is None or ours.high is None:
                continue
            total += 1
            if not ours.low <= theirs <= ours.high:
                outside.append(
                    f"{METRIC_LABELS[key]} at {method.label} ({shown(theirs, key)}; ours "
                    f"{shown(ours.low, key)} to {shown(ours.high, key)})"
                )
    sentence = f"{total - len(outside)} of the paper's {total} figures lie within the range of our seeds."
    return [sentence + (f" Outside it: {', '.join(outside)}." if outside else "")] if total else []
