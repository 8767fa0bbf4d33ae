"""How well each subgroup is served, for the verdict, the terminal and the page."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from evenfed.errors import counted, some_names
from evenfed.report.chart import Chart, Series, row_ticks
from evenfed.report.charts import MOST_NAMED, column
from evenfed.report.findings import Findings
from evenfed.report.risks import evaluations_table
from evenfed.report.tables import Cell, Table, interval_cells, number_cell
from evenfed.report.words import INTERVAL, NAMED, capitalised, interval, shortened
from evenfed.summary import SubgroupEntry

Groups = Sequence[SubgroupEntry]


class View(NamedTuple):
    charts: list[Chart]
    table: Table
    risks: Table | None


def subgroups_table(found: Findings) -> Table | None:
    """For the terminal. Of many groups, those with a finding come first, and then the largest."""
    if not (groups := found.subgroups):
        return None
    first = sorted(groups, key=lambda one: (not _notes(found, one), -one["rows"]))[:MOST_NAMED]
    table = _table(found, [one for one in groups if one in first], full=False)
    if more := len(groups) - len(first):
        table.rows.append([Cell(f"and {more:,} more"), *[Cell("")] * (len(table.headings) - 1)])
    return table


def subgroups_view(found: Findings) -> View | None:
    if not (groups := found.subgroups):
        return None
    charts = (_chart(found, name, list(own)) for name, own in groupby(groups, lambda one: one["column"]))
    risks = evaluations_table(
        found, "group", [(_label(one), one["evaluation"]) for one in groups if one["rows"]]
    )
    return View(list(filter(None, charts)), _table(found, groups, full=True), risks)


def subgroups_point(found: Findings) -> str:
    """The verdict's point: which groups are behind, and what the model changed for them."""
    if not (groups := found.subgroups):
        return ""
    columns = list(dict.fromkeys(one["column"] for one in groups))
    opening = f"By {some_names([shortened(name, 60) for name in columns])}"
    scored = [one for one in groups if one["score"] is not None]
    compared = [one for one in scored if column(scored, "column").count(one["column"]) > 1]
    if not compared:
        return f"{opening}, fewer than two groups have a score, so none can be compared."
    compared.sort(key=lambda one: found.sign * _better_end(found, one))
    sentences = [
        f"{opening}, {_behind(found, compared)}.",
        _by_auc(found, compared),
        _changes(found, compared),
    ]
    if unscored := len(groups) - len(scored):
        sentences.append(f"{counted(unscored, 'group has', 'groups have')} no score.")
    return " ".join(filter(None, sentences))


def _behind(found: Findings, groups: Groups) -> str:
    scale, behind = found.scale, _marked(groups, "behind")
    worst = behind[0] if behind else min(groups, key=lambda one: found.sign * one["score"])
    figure = scale.with_interval(worst["score"], (worst["low"], worst["high"]))
    if not behind:
        return f"no group is clearly behind; the worst served, {_name(worst)}, scores {figure}"
    said = f"{_are(behind)} clearly behind: {'the first' if len(behind) > 1 else 'it'} scores {figure}"
    if not (explained := _marked(behind, "base_rate")):
        return said
    many = len(explained) > 1
    cause = found.cause_of_gap(many)
    whose = f"The gap{'s' * many}" + f" of {_names(explained)}" * (explained != behind)
    return f"{said}. {whose} {'are' if many else 'is'} only {cause}: guessing is behind there too"


def _by_auc(found: Findings, groups: Groups) -> str:
    behind = _marked(groups, "behind_by_auc") if found.is_rare else []
    return f"By AUC, which suits a rare outcome better, {_are(behind)} clearly behind." if behind else ""


def _changes(found: Findings, groups: Groups) -> str:
    if not _is_changed(groups):
        return ""
    said = [
        f"{_are(_marked(groups, key))} clearly {side} off"
        for key, side in (("better_off", "better"), ("worse_off", "worse"))
        if _marked(groups, key)
    ]
    sentence = (
        f"Compared with {found.other}, {', and '.join(said) or 'no group is clearly better or worse off'}."
    )
    if found.fair_over != "subgroup":
        return sentence
    # The group that q was meant to help: by the better end of its interval, moved to the baseline's score.
    paired = [one for one in groups if one["baseline"] is not None]
    worst = min(
        paired, key=lambda one: found.sign * (one["baseline"] - one["score"] + _better_end(found, one))
    )
    before, after = (found.scale.score(worst[key]) for key in ("baseline", "score"))
    return (
        f"{sentence} {capitalised(_name(worst))}, the worst served at q = 0, went from {before} to {after}."
    )


def _better_end(found: Findings, group: SubgroupEntry) -> float:
    return group["high"] if found.sign > 0 else group["low"]


def _marked(groups: Groups, finding: str) -> list[SubgroupEntry]:
    return [one for one in groups if finding in one["findings"]]


def _is_changed(groups: Groups) -> bool:
    return any(one["baseline"] not in (None, one["score"]) for one in groups)


def _name(group: SubgroupEntry) -> str:
    """In a sentence."""
    name, value = shortened(group["column"], 60), group["value"]
    return f'the group with no "{name}"' if value is None else f'the group "{shortened(value, 60)}" ({name})'


def _names(groups: Groups) -> str:
    if len(groups) == 1:
        return _name(groups[0])
    names = [_name(one).removeprefix("the group ") for one in groups[:NAMED]]
    names += [f"{len(groups) - NAMED:,} more"] * (len(groups) > NAMED)
    return f"the groups {', '.join(names[:-1])} and {names[-1]}"


def _are(groups: Groups) -> str:
    return f"{_names(groups)} {'are' if len(groups) > 1 else 'is'}"


def _label(group: SubgroupEntry) -> str:
    """In a table."""
    return f"{group['column']} missing" if group["value"] is None else f"{group['column']} = {group['value']}"


def _notes(found: Findings, group: SubgroupEntry) -> str:
    notes = [found.worded(group["findings"])]
    if found.is_rare and "behind_by_auc" in group["findings"] and "behind" not in group["findings"]:
        notes.append("behind by AUC")
    return ", ".join(filter(None, notes))


def _table(found: Findings, groups: Groups, *, full: bool) -> Table:
    like, is_changed = found.scale.like, _is_changed(groups)
    has_room = full or not is_changed  # a terminal has 80 columns
    headings = ["group", found.scale.label, INTERVAL, "rows" if found.is_audit else "test rows"]
    headings += [*[found.baseline_name] * full, "change", *[INTERVAL] * full] * is_changed
    headings += ["guessing"] * has_room
    rows = []
    for one, limits in zip(groups, interval_cells(found, groups, drawn=full), strict=True):
        cells = [
            Cell(_label(one)),
            number_cell(one["score"], like),
            limits,
            Cell(f"{one['rows']:,}", one["rows"]),
        ]
        change = None if None in (one["score"], one["baseline"]) else one["score"] - one["baseline"]
        within = Cell(interval((one["change_low"], one["change_high"]), like, signed=True), one["change_low"])
        changes = [
            *[number_cell(one["baseline"], like)] * full,
            number_cell(change, like, True),
            *[within] * full,
        ]
        rows.append([*cells, *changes * is_changed, *[number_cell(one["no_skill"], like)] * has_room])
    if not any(notes := [_notes(found, one) for one in groups]):
        return Table(headings, rows)
    return Table([*headings, "finding"], map(lambda row, note: [*row, note], rows, notes), words=["finding"])


def _chart(found: Findings, name: str, groups: Groups) -> Chart | None:
    groups = [one for one in groups[::-1] if one["score"] is not None]
    if not 1 < len(groups) <= MOST_NAMED:
        return None
    names = ["missing" if one["value"] is None else one["value"] for one in groups]
    rows = range(len(groups))
    series = [Series("ranges", column(groups, "low"), rows, INTERVAL, "sky", ends=column(groups, "high"))]
    if not found.scale.metric.is_concordance:
        series.append(Series("diamonds", column(groups, "no_skill"), rows, "guessing", "orange", names))
    if _is_changed(groups):
        series.append(Series("rings", column(groups, "baseline"), rows, found.baseline_name, "grey", names))
    series.append(Series("dots", column(groups, "score"), rows, found.model_name, names=names))
    return Chart(f'By "{shortened(name, 60)}"', found.scale.axis, "", series, y_ticks=row_ticks(names))
