"""What a reader of a linear model's coefficients must know. Sites are told it, so it names no client."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evenfed.data.encoder import Encoder
from evenfed.data.terms import Category, number_names
from evenfed.errors import counted, some_names
from evenfed.registry import TASKS
from evenfed.report.words import capitalised, class_label, shortened, target_of
from evenfed.summary import DataEntry
from evenfed.tasks.losses import Loss
from evenfed.tasks.task import Task
from evenfed.training.inference import COLLINEAR, CONSTANT, SEPARATED, Likelihood

Table = Sequence[Mapping[str, Any]]

NEEDS_FLAGS = (
    "they need --model logistic or linear with --q 0 --l2 0 --weighting size --no-personalize, "
    "and no --algorithm, --clients-per-round or --epsilon"
)
DECLINED = (
    "a site kept its Hessian back, as parts of it rest on fewer rows than its policy's min_rows. "
    "With three sites or more, pass --secure, so that the server sees only their sum"
)
UNANSWERED = "not every site sent its Hessian. Repeat the run when all are there"
UNSETTLED = (
    "Newton's steps did not settle, so the estimates may be far from the maximum. "
    "Raise --rounds if it was given, or drop columns that nearly separate the classes"
)
NO_FREEDOM = "there are no more rows than terms"
SHARED = "These are the shared model's. Clients predict with their personal models."
UNCHECKED = (
    "Nothing was checked for collinearity or separation, under which an unpenalised estimate is arbitrary."
)
_CAUSES = {
    CONSTANT: "a column that never varies tells nothing. Pass --drop for it",
    COLLINEAR: "the terms are collinear, so the rows cannot tell their effects apart. "
    "Pass --drop for one of the columns, or set --l2 above 0",
    SEPARATED: "the terms separate a class perfectly in some rows, as a category without events does, so no "
    "finite estimate fits best. Merge rare categories, pass --drop, or set --l2 above 0",
}
_BY_CLIENT = (
    "the terms are collinear or never vary within a client, so the rows cannot tell their effects. "
    "Pass --drop for one of the columns, or set --l2 above 0"
)
_NO_EVENTS = (
    "no finite estimate fits best, as for a category without events. "
    "Merge rare categories, pass --drop, or set --l2 above 0"
)
_OVERDISPERSED = 1.5
_IN_FILE = "In coefficients.csv,"


def too_wide(weights: int, most: int) -> str:
    return f"the Hessian would cover {weights:,} weights, and the limit is {most:,}. Use fewer columns"


def too_many(count: int, most: int) -> str:
    return f"Coefficients are not listed: the model has {count:,} weights, and the limit is {most:,}."


def no_intervals(cause: str) -> str:
    return f"{_IN_FILE} there are no intervals: {cause}."


def scale(task: Task, loss: Loss, positive: int, data: DataEntry) -> str:
    if task.has_second_column():
        what = "the log hazard within a client" if task.has_events else "the log rate"
    elif not task.classes:
        what = target_of(data) if hasattr(task, "target_scale") else "the model's output"
    else:
        what = "the log odds" if loss.gives_probabilities else "the score"
        is_pair = len(task.classes) == 2
        which = class_label(task.classes[positive]) if is_pair else "its class"
        what += f" of {which} against {class_label(task.classes[1 - positive if is_pair else 0])}"
    return (
        f"An estimate is the change in {what} for one unit of a number, or from the reference to a category."
    )


def coding(encoder: Encoder, categories: Sequence[Category]) -> Iterator[str]:
    """How cells become terms."""
    if categories:
        references = ", ".join(one.reference for one in categories)
        if encoder.task.loss().stratified:
            yield f"The reference categories are {references}."
        else:
            yield f"The intercept is for numbers of 0 and the reference categories: {references}."
    if dates := encoder.schema.names("date"):
        yield f"Dates are in days since 1970-01-01: {some_names(dates)}."
    if encoder.flagged:
        names = number_names(encoder)
        means = ", ".join(f"{names[number]} {encoder.mean[number]:.7g}" for number in encoder.flagged)
        yield f'A missing number adds its "(missing)" term, and counts as this value: {means}.'
    if encoder.ranges:
        yield "A number outside the schema's range counts as the nearer end of it."


def empty(table: Table, data: DataEntry) -> list[str]:
    """For each reason, the estimates that are left empty."""
    return [capitalised(sentence) for sentence in _empty(table, data)]


def warnings(table: Table, data: DataEntry, intervals: Likelihood | None) -> list[str]:
    found = list(_empty(table, data))
    if intervals and intervals.dispersion > _OVERDISPERSED:
        found.append(
            f"the intervals allow for overdispersion, and are {intervals.dispersion**0.5:,.1f} times as wide "
            "as Poisson's."
        )
    groups = [one["name"] for one in data.get("columns") or () if one["role"] == "group"]
    if groups and intervals:
        found.append(
            f"the intervals may be too narrow: they take rows as independent, and rows with the same "
            f"{some_names(groups)} are not. For sound ones, keep one row of each."
        )
    return [f"{_IN_FILE} {sentence}" for sentence in found]


def intervals(likelihood: Likelihood) -> str:
    kind = "Wald intervals"
    if likelihood.is_least_squares:
        kind = f"t intervals with {counted(likelihood.freedom, 'degree')} of freedom"
    elif likelihood.dispersion > 1:
        kind += f" of quasi-Poisson regression, with Pearson's dispersion of {likelihood.dispersion:,.2f}"
    return (
        f"The limits are 95% {kind}, from the {likelihood.rows:,} training and validation rows of all "
        "clients. They take rows as independent, so they can be too narrow where a client's or a person's "
        "rows are alike."
    )


def _empty(table: Table, data: DataEntry) -> Iterator[str]:
    causes = dict(_CAUSES)
    if not data["classes"]:
        causes[SEPARATED] = _NO_EVENTS
    if TASKS[data["task"]].has_events:
        causes[COLLINEAR] = _BY_CLIENT
    for reason, cause in causes.items():
        if names := [shortened(row["term"], 60) for row in table if row["reason"] == reason]:
            are = "estimate is" if len(names) == 1 else "estimates are"
            yield f"{len(names):,} {are} left empty, of {some_names(dict.fromkeys(names))}: {cause}."
