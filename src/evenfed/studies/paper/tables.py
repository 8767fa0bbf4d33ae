"""The experiments that are tables: fairness, uniform sampling, AFL and q-MAML."""

from collections.abc import Sequence

from evenfed.errors import counted
from evenfed.report.findings import FIGURE_LABELS
from evenfed.report.tables import Table
from evenfed.studies.paper.results import SetResults, Spread
from evenfed.studies.paper.runs import Method
from evenfed.studies.paper.section import Section, shown, table, with_spread
from evenfed.training.named import ADAPTATION_STEPS

_KEYS = ("pooled", "mean", "worst10", "best10", "variance")


def fairness(results: SetResults, methods: Sequence[Method]) -> Section:
    plain, fair = methods
    findings = [*_change(results, plain, fair), *_against_paper(results, methods)]
    return Section(_figures(results, methods), findings)


def uniform(results: SetResults, methods: Sequence[Method]) -> Section:
    _, evenly, fair = methods
    findings = [*_change(results, evenly, fair), "We have no figures of the paper's for uniform sampling."]
    return Section(_figures(results, methods), findings)


def qmaml(results: SetResults, methods: Sequence[Method]) -> Section:
    _, plain, fair = methods
    findings = [
        f"Each task is a client, scored after {ADAPTATION_STEPS} steps on its support images. "
        "The untrained model shows what those steps do alone.",
        *_change(results, plain, fair),
        "We have no figures of the paper's for q-MAML.",
    ]
    return Section(_figures(results, methods), findings)


def afl(results: SetResults, methods: Sequence[Method]) -> Section:
    clients = sorted({name for runs in results.outcomes.values() for run in runs for name in run.scores})
    rows, gaps = [], []
    for method in methods:
        ours = {name: results.spread(method, name, "scores") for name in clients}
        rows.append([method.label, *map(with_spread, [results.spread(method, "pooled"), *ours.values()])])
        if theirs := results.reported(method):
            rows.append([_paper(results), shown(None), *(shown(theirs.get(name)) for name in clients)])
        for name, value in theirs.items():
            if (mean := ours.get(name, Spread()).mean) is not None:
                gaps.append(f"{mean - value:+z.1f} on {name} at {method.label}")
    findings = [f"Ours minus the paper's, in points: {'; '.join(gaps)}."] if gaps else []
    return Section(table(["", FIGURE_LABELS["pooled"], *clients], rows), findings * results.is_comparable)


def _figures(results: SetResults, methods: Sequence[Method]) -> Table:
    rows = []
    for method in methods:
        rows.append([method.label, *(with_spread(results.spread(method, key), key) for key in _KEYS)])
        if theirs := results.reported(method):
            rows.append([_paper(results), *(shown(theirs.get(key), key) for key in _KEYS)])
    return table(["", *(FIGURE_LABELS[key] for key in _KEYS)], rows)


def _paper(results: SetResults) -> str:
    return "  paper" if results.is_whole else "  paper's set"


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
                    f"{FIGURE_LABELS[key]} at {method.label} ({shown(theirs, key)}; ours "
                    f"{shown(ours.low, key)} to {shown(ours.high, key)})"
                )
    sentence = f"{total - len(outside)} of the paper's {total} figures lie within the range of our seeds."
    return [sentence + (f" Outside it: {', '.join(outside)}." if outside else "")] if total else []
