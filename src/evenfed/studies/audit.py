"""The fairness metrics of predictions that were made elsewhere."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.tables.cells import Mask
from evenfed.data.tables.censoring import warn_of_censoring
from evenfed.data.tables.labels import Labels, read_clients
from evenfed.data.tables.loading import load_table
from evenfed.data.tables.subgroups import read_subgroups
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, choose_from, counted, shown
from evenfed.metrics.counts import spreads
from evenfed.metrics.diagnostics import Appraisal, judge
from evenfed.metrics.fairness import KEYS
from evenfed.metrics.results import results
from evenfed.metrics.reversal import correlations
from evenfed.metrics.risk import risks
from evenfed.metrics.scoring import Predictions, Rows
from evenfed.metrics.tallies import tally
from evenfed.options.audit import AuditOptions, Requirement
from evenfed.options.command import command_line
from evenfed.registry import METRICS, TASKS
from evenfed.report.findings import skill_of
from evenfed.report.verdict import verdict
from evenfed.studies.audit_columns import PredictionColumns
from evenfed.studies.audit_subgroups import audit_subgroups
from evenfed.summary import AuditSummary, by_name

_COUNTS = ("behind", "worse_off")


def audit_summary(source: Any, options: AuditOptions) -> AuditSummary:
    """Read a table of predictions, and say who they serve how well."""
    requirements = {text: _requirement(text, options) for text in options.require}
    named = [options.client, options.target, options.prediction, options.against, *options.subgroup]
    named += [options.event, options.exposure]
    table = load_table(source, options, [name for name in named if name])
    roles = _roles(table, options)
    models = [roles[role] for role in ("prediction", "against") if role in roles]
    clients = read_clients(table, roles["client"], table.every_row())
    if table.text(roles["target"]).is_null().all():
        raise InputError(f"Column {shown(roles['target'])} of {table.name} is empty. Check --target.")
    beside = roles.get("event") or roles.get("exposure")
    read = PredictionColumns(table, roles["target"], models, options, beside).read(
        options.task, options.metric
    )
    kept = _complete_rows(table, clients, {roles["client"]: clients.codes >= 0, **read.filled})
    if not (read.labels or TASKS[read.task].has_second_column()):
        warn_of_censoring(table, roles["target"], read.truth, kept)
    subgroups = read_subgroups(table, options.subgroup, kept)

    order = np.flatnonzero(kept)[np.argsort(clients.codes[kept], kind="stable")]
    bounds = np.concatenate([[0], np.bincount(clients.codes[kept], minlength=len(clients.names)).cumsum()])
    ours, *others = (model.only(order) for model in read.models)
    score = partial(tally, read.metric, read.truth[order], bounds=bounds, classes=read.classes, detail=True)
    scored, baseline = (score(ours, against=others[0]), score(others[0])) if others else (score(ours), None)
    rows, names = Rows(bounds), clients.names.to_list()
    guesses = [read.guess(order, rows), read.guess(order, Rows(bounds[[0, -1]]))]
    if read.metric == "mae":  # a median beats the mean there
        own = pl.DataFrame({"y": read.truth[order], "client": rows.owners})
        medians = own.select(pl.col("y").median().over("client")).to_series().to_numpy()
        guesses.insert(1, Predictions(medians))
    risk = read.risk and read.risk.only(order)
    appraisal = Appraisal(
        [score(guess, against=ours) for guess in guesses],
        risks(risk, rows) if risk else None,
        correlations(
            read.expected[order], (read.truth if read.outcome is None else read.outcome)[order], rows
        ),
        rows.counts,
        spreads(read.truth[order], ours.values, rows) if TASKS[read.task].has_exposure else None,
    )
    found = results(names, None, scored, appraisal, read.event, seed=options.seed, baseline=baseline)
    if subgroups:
        found["subgroups"] = audit_subgroups(read, subgroups, order, clients.codes)
    judgement = replace(judge(names, scored, appraisal), assumed_class=read.assumed_class)
    reached = found["test"] | {key: len(by_name(found["uncertainty"])[key]) for key in _COUNTS}
    reached["skill"], surely = skill_of(found, read.metric), found["uncertainty"]["skill"][0]
    if reached["skill"] is not None and _is_constant(ours, rows):
        reached["skill"] = min(reached["skill"], 0.0)
        judgement = replace(judgement, beats_guessing=False, constant=True)
    surely = surely if judgement.beats_guessing or surely is None else min(surely, 0.0)
    values = {text: surely if one.surely else reached[one.metric] for text, one in requirements.items()}
    fractions = _fraction_warnings(requirements) if METRICS[read.metric].percent else []
    facts: AuditSummary = {
        "format": 1,
        "metric": read.metric,
        "prediction": roles["prediction"],
        "against": roles.get("against"),
        "seed": options.seed,
        "missing": int((~kept).sum()),
        "data": {
            "source": table.name,
            "task": read.task,
            "clients": len(clients.names),
            "rows": len(order),
            "classes": read.labels,
            "columns": [{"name": name, "role": role, "note": ""} for role, name in roles.items()],
        },
        **found,
        "warnings": [
            *table.warnings,
            *judgement.warnings(shown(roles.get("event", roles["target"]))),
            *fractions,
        ],
        "requirements": [
            {"requirement": text, "value": values[text], "met": wanted.is_met(values[text])}
            for text, wanted in requirements.items()
        ],
        "verdict": [],
        "command": command_line("audit", source, options),
    }
    return {**facts, "verdict": verdict(facts, judgement)}


def _requirement(text: str, options: AuditOptions) -> Requirement:
    wanted, known = Requirement.parse(text), (*KEYS, *_COUNTS, "skill")
    if wanted.metric not in known:
        raise InputError(f'--require knows no figure "{wanted.metric}".{choose_from(wanted.metric, known)}')
    if wanted.metric == "worse_off" and options.against is None:
        raise InputError(
            "--require worse_off counts clients that lose to another model. Name it with --against."
        )
    return wanted


def _fraction_warnings(requirements: dict[str, Requirement]) -> list[str]:
    """A bound of 0.7 on a metric in percent would let nearly anything pass."""
    return [
        f"Scores are in percent, so {text} sets a bound of {wanted.bound:g}%, not {100 * wanted.bound:g}%."
        for text, wanted in requirements.items()
        if wanted.metric in ("mean", "pooled", "worst", "worst10", "best10") and 0 < wanted.bound < 1
    ]


def _roles(table: Table, options: AuditOptions) -> dict[str, str]:
    given = {
        "client": options.client or table.stem_column,
        "target": options.target,
        "prediction": options.prediction or table.find("prediction"),
    }
    given |= {
        role: name for role, name in options.given().items() if role in ("against", "event", "exposure")
    }
    roles = {role: table.require(name, f"--{role}") for role, name in given.items()}
    for role in ("prediction", "against"):
        for other in ("client", "target"):
            if roles.get(role) == roles[other]:
                raise InputError(
                    f"--{role} and --{other} both name {shown(roles[role])}. Give each its own column."
                )
    return roles


def _complete_rows(table: Table, clients: Labels, filled: dict[str, Mask]) -> Mask:
    """The rows with a cell in every column. Gaps can hide a badly served client, so say where they are."""
    kept = np.logical_and.reduce(list(filled.values()))
    if not kept.any():
        emptiest = min(filled, key=lambda column: filled[column].sum())
        raise InputError(
            f"No row of {table.name} has a client, a target and a prediction. Check column {shown(emptiest)}."
        )
    for column, rows in filled.items():
        if not rows.all():
            gaps = np.bincount(clients.codes[~rows & (clients.codes >= 0)], minlength=1)
            warning = f"Left out {counted(int((~rows).sum()), 'row')} where {shown(column)} is missing"
            if gaps.any():
                warning += f", {gaps.max():,} of them for {shown(clients.names[int(gaps.argmax())])}"
            table.warn(f"{warning}.")
    return kept


def _is_constant(said: Predictions, rows: Rows) -> bool:
    """Whether each client gets one answer for all of its rows."""
    firsts = rows.repeat(rows.bounds[:-1])
    return all(one is None or (one == one[firsts]).all() for one in (said.values, said.probabilities))
