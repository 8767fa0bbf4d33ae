"""Tables as plain cells, for the terminal and the page alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from evenfed.metrics.fairness import KEYS
from evenfed.report.findings import METRIC_LABELS, Findings
from evenfed.report.words import INTERVAL, MISSING, Scale, interval, number
from evenfed.summary import (
    CandidateEntry,
    ClientEntry,
    ImportanceEntry,
    Score,
    SubgroupEntry,
    Summary,
    by_name,
)


@dataclass(frozen=True)
class Cell:
    """Text, and the number that it sorts by. `span` draws low, point and high, each from 0 to 1."""

    text: str
    value: float | None = None
    span: tuple[float, ...] | None = None


Row = Sequence[Cell | str]


class Table:
    """Rows under headings. The first column and those in `words` hold text; the others hold numbers."""

    def __init__(self, headings: Sequence[str], rows: Iterable[Row], words: Sequence[str] = ()) -> None:
        self.headings, self.words = headings, words
        self.rows = [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in rows]

    def is_text(self, column: int) -> bool:
        return column == 0 or self.headings[column] in self.words


def number_cell(value: float | None, like: float | None = None, signed: bool = False) -> Cell:
    return Cell(number(value, like=like, signed=signed), value)


def interval_cells(
    found: Findings, entries: Sequence[ClientEntry | SubgroupEntry], drawn: bool
) -> list[Cell]:
    """Each one's interval, which sorts by its better end. They are drawn on one scale."""
    points = [(one["low"], one["score"], one["high"]) for one in entries]
    limits = [limit for own in points for limit in own[::2] if limit is not None]
    least, most = (min(limits), max(limits)) if limits else (0, 0)

    def cell(own: tuple[Score, ...]) -> Cell:
        has_span = drawn and None not in own and most > least
        span = tuple((value - least) / (most - least) for value in own) if has_span else None
        return Cell(interval(own[::2], found.scale.like), own[2 if found.sign > 0 else 0], span)

    return list(map(cell, points))


def metrics_table(found: Findings, *, full: bool) -> Table:
    """The fairness metrics beside the baseline's. The full table adds auto's other models and the loss."""
    summary, scale = found.summary, found.scale
    baseline = found.baseline if found.is_changed else {}
    others = {name: by_name(summary)[key] for key, name in _other_models(summary) if full}
    loss = summary["test_loss"] if full and summary["metric"] != "loss" else {"mean": None}
    headings = ["", found.model_name, INTERVAL]
    headings += [found.baseline_name, "change", INTERVAL] if baseline else []
    if found.no_skill.get("mean") is not None and (full or not baseline):  # a terminal has 80 columns
        others = {"guessing": found.no_skill, **others}
    headings += [*others, *["loss"] * (loss["mean"] is not None)]
    rows = []
    for key in KEYS if found.counted > 1 else ["mean"]:
        if (value := found.test[key]) is None and found.privacy:  # it was not paid for
            continue
        like = scale.like_for(key, max(value or 0, (baseline.get(key) or 0) / 10))
        texts = [METRIC_LABELS[key], number(value, like=like)]
        texts.append(interval((found.uncertainty["test"] or {}).get(key), like))
        if baseline:
            texts += [number(baseline[key], like=like), number(found.change(key), like=like, signed=True)]
            limits = (found.uncertainty["change"] or {}).get(key)
            texts.append("same" if limits and found.change(key) == 0 else interval(limits, like, signed=True))
        texts += [number(metrics[key], like=like) for metrics in others.values()]
        if loss["mean"] is not None:
            texts.append(number(loss[key], like=Scale("loss", loss["mean"]).like_for(key, loss[key])))
        rows.append(texts)
    return Table(headings, rows)


def clients_rows(found: Findings, clients: Sequence[ClientEntry], *, full: bool) -> Table:
    """Some clients with their intervals. The full table draws them, and adds auto's other models."""
    scale = found.scale
    has_room = full or not found.is_changed
    others = [("no_skill", "guessing")] * (bool(found.no_skill) and has_room) + _other_models(
        found.summary
    ) * full
    score = partial(number_cell, like=scale.like)

    def row(client: ClientEntry, limits: Cell) -> list[Cell]:
        cells = [Cell(client["client"]), score(client["score"]), limits]
        cells.append(Cell(f"{client['test']:,}", client["test"]))
        if found.is_changed:
            both = None not in (client["score"], client["baseline"])
            cells.append(score(client["baseline"]))
            if full:
                cells.append(score(client["score"] - client["baseline"] if both else None, signed=True))
                change = client["change_low"], client["change_high"]
                cells.append(Cell(interval(change, scale.like, signed=True), change[0]))
        return [*cells, *(score(by_name(client).get(key)) for key, _ in others), Cell(found.notes(client))]

    headings = ["client", scale.label, INTERVAL, "rows" if found.is_audit else "test rows"]
    if found.is_changed:
        headings += [found.baseline_name, *["change", INTERVAL] * full]
    headings += [*(name for _, name in others), "finding"]
    rows = list(map(row, clients, interval_cells(found, clients, drawn=full)))
    if not any(cells[-1].text for cells in rows):
        return Table(headings[:-1], [cells[:-1] for cells in rows])
    return Table(headings, rows, words=["finding"])


def candidates_table(found: Findings, candidates: Sequence[CandidateEntry]) -> Table:
    """What auto tried, on the validation rows."""
    keys, has_settings = ("mean", "worst10", "variance"), any(one.get("settings") for one in candidates)

    def setting(value: float | None) -> Cell:
        return Cell(MISSING if value is None else f"{float(f'{value:.3g}'):g}", value)

    def row(candidate: CandidateEntry) -> Row:
        validation = candidate["validation"]
        return [
            " ".join(filter(None, [candidate["kind"], candidate.get("model")])),
            setting(candidate["q"]),
            candidate["weighting"],
            *(setting(by_name(candidate).get(key)) for key in ("l2", "strength", "anchor")),
            *[", ".join(f"{key} {value:g}" for key, value in candidate.get("settings", {}).items())]
            * has_settings,
            Cell(number(candidate["figure"], digits=4), candidate["figure"]),
            *(number_cell(validation[key], found.scale.like_for(key, validation[key])) for key in keys),
            "chosen" if candidate["chosen"] else "",
        ]

    headings = [
        "model",
        "q",
        "weighting",
        "l2",
        "strength",
        "anchor",
        *["settings"] * has_settings,
        "worst clients' loss",
    ]
    headings += [*(METRIC_LABELS[key] for key in keys), "choice"]
    return Table(headings, map(row, candidates), words=["weighting", "settings", "choice"])


def importance_table(importance: Sequence[ImportanceEntry]) -> Table:
    """Each column's share of the trees' gain."""
    rows = ([Cell(one["column"]), Cell(f"{100 * one['share']:.1f}", one["share"])] for one in importance)
    return Table(["column", "percent of the gain"], rows)


def _other_models(summary: Summary) -> list[tuple[str, str]]:
    differs = summary.get("shared") not in (None, summary["test"], summary["baseline"])
    shared = [("shared", "shared model")] if differs else []
    return shared + ([("alone", "alone")] if summary.get("alone") else [])
