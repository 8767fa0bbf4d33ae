"""A table's target and prediction columns, read as what the metrics take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.arrays import ArrayTarget
from evenfed.data.tables.cells import Distinct, Mask, positions
from evenfed.data.tables.events import read_events, read_exposures
from evenfed.data.tables.labels import label_keys
from evenfed.data.tables.table import Table
from evenfed.data.tables.targets import TableTarget
from evenfed.errors import InputError, counted, shown, some_names
from evenfed.labels import as_text
from evenfed.metrics.counts import deviances
from evenfed.metrics.risk import Event, Said
from evenfed.metrics.scoring import Predictions, Rows
from evenfed.options.evaluation import EvaluationOptions
from evenfed.registry import TASKS
from evenfed.tasks.classification import class_counts
from evenfed.tasks.task import Task, usual_task

LEAST_PROBABILITY = 1e-15
_ROUNDING = 0.02  # how far from 1 rounded probabilities may add up
_SLIP = 1e-12  # 1 − 0.9 is a little under 0.1
_MOST_STRAYS = 0.2
_BY_LABELS = ("accuracy", "balanced-accuracy")
_NUMBER = r"^\s*[+-]?[\d.,]+\s*$"


@dataclass(frozen=True)
class Audited:
    """Every row's true value and each model's predictions, with the rows that each column fills."""

    task: str
    metric: str
    truth: np.ndarray
    models: list[Predictions]
    filled: dict[str, Mask]
    labels: list[object] | None  # the target's classes
    classes: int
    guess: Callable[[np.ndarray, Rows], Predictions]  # for these rows of the table, by their own client's
    expected: np.ndarray  # what rises with the target, by the first model
    event: Event | None = None
    risk: Said | None = None
    assumed_class: bool = False  # the scores did not say which class they are for
    outcome: np.ndarray | None = None  # what `expected` should rise with, if that is not `truth`


@dataclass(frozen=True)
class PredictionColumns:
    """`models` are the column of predictions and, if there is one, the column to compare it with."""

    table: Table
    target: str
    models: list[str]
    options: EvaluationOptions
    beside: str | None = None  # the column of events or of exposures

    def read(self, task: str | None, metric: str | None) -> Audited:
        """Under the named task, or the only one that has the metric, or the one that the cells suggest."""
        kinds = [TASKS[task]] if task else [kind for kind in TASKS.values() if metric in kind.metrics]
        kinds = [kind for kind in kinds if not kind.has_second_column()] or kinds
        kind = kinds[0] if len(kinds) == 1 else usual_task(self._hold_labels())
        return kind.read_predictions(self, metric)

    def labels(self, task: type[Task], metric: str | None) -> Audited:
        return _Classes(self, task, metric).read()

    def numbers(self, task: type[Task], metric: str | None, losses: Callable[..., np.ndarray]) -> Audited:
        """`losses(predicted, truth)` gives each row's loss."""
        columns = {column: self.table.numbers(column) for column in (self.target, *self.models)}
        truth, filled = columns[self.target], {name: ~np.isnan(values) for name, values in columns.items()}
        said = [Predictions(columns[model], losses=losses(columns[model], truth)) for model in self.models]
        Event.choose(None, self.options, str)

        def guess(order: np.ndarray, rows: Rows) -> Predictions:
            means = np.full(len(truth), np.nan)
            means[order] = rows.repeat(rows.means(truth[order]))
            return Predictions(means[order], losses=losses(means, truth)[order])

        metric = task.choose_metric(metric)
        return Audited(task.name, metric, truth, said, filled, None, 0, guess, said[0].values)

    def counts(self, task: type[Task], metric: str | None) -> Audited:
        """A prediction is an expected count, and a guess is in proportion to any exposure."""
        Event.choose(None, self.options, str)
        target, filled = self._outcomes(task, self.beside and read_exposures(self.table, self.beside))
        (truth, exposures), said = target.T, []
        for model in self.models:
            if ((expected := self.table.numbers(model)) <= 0).any():
                problem = "is no expected count, which is above 0. Fix it, or pass --task regression."
                raise self.table.refusal(model, (expected <= 0), problem)
            said.append(Predictions(expected, losses=deviances(truth, expected) / 2))

        def guess(order: np.ndarray, rows: Rows) -> Predictions:
            expected = exposures[order] * np.exp(task().guesses(target[order], rows))[rows.owners, 0]
            return Predictions(expected, losses=deviances(truth[order], expected) / 2)

        known = filled, None, 0, guess, said[0].values / exposures
        return Audited(task.name, task.choose_metric(metric), truth, said, *known, outcome=truth / exposures)

    def risks(self, task: type[Task], metric: str | None) -> Audited:
        """A prediction is any score that rises with the hazard."""
        Event.choose(None, replace(self.options, positive=None), str)
        if task.choose_metric(metric) != task.metrics[0]:
            raise InputError(f"An audit of survival scores by {task.metrics[0]} alone. Leave out --metric.")
        events = self.beside and read_events(self.table, self.beside, self.options.positive)
        truth, filled = self._outcomes(task, events)
        said = [Predictions(self.table.numbers(model)) for model in self.models]

        def guess(order: np.ndarray, rows: Rows) -> Predictions:
            return Predictions(np.zeros(len(order)))

        known = filled, None, 0, guess, said[0].values
        return Audited(task.name, task.metrics[0], truth, said, *known, outcome=truth[:, 1])

    def _outcomes(self, task: type[Task], beside: Any) -> tuple[np.ndarray, dict[str, Mask]]:
        """The target with the column beside it, read as in training; and the rows that each column fills."""
        everyone = self.table.every_row()
        column = TableTarget(replace(self.table, is_part=True), self.target, True, everyone, everyone)
        column.beside, target = beside, np.full((len(everyone), 2), np.nan)
        _, values = task.read(column)
        target[column.known] = values
        filled = {self.target: column.known} | ({self.beside: ~np.isnan(beside)} if self.beside else {})
        return target, filled | {model: ~np.isnan(self.table.numbers(model)) for model in self.models}

    def _hold_labels(self) -> bool:
        truth, said = (self.table.labels(column).drop_nulls() for column in (self.target, self.models[0]))
        if not truth.dtype.is_numeric() or truth.is_empty() or self.table.find(f"p_{truth[0]}"):
            return True
        if truth.dtype.is_integer() and truth.n_unique() <= 2:
            return True
        return not said.dtype.is_float() and ArrayTarget(truth.to_numpy(), len(truth), None).holds_labels()


def _key(label: object) -> str:
    return label_keys(pl.Series([as_text(label)]))[0]


class _Classes:
    """Labels are matched by key, so that "Yes" is "yes" and 1.0 is 1."""

    def __init__(self, columns: PredictionColumns, task: type[Task], metric: str | None) -> None:
        self.table, self.target, self.models, self.task = columns.table, columns.target, columns.models, task
        self.cells = {column: self.table.labels(column) for column in (self.target, *self.models)}
        self.labels = self.cells[self.target].drop_nulls().unique().sort()
        self.keys = label_keys(self.labels).to_list()
        self.filled = {column: cells.is_not_null().to_numpy() for column, cells in self.cells.items()}
        self.options, self.assumed_class = columns.options, False
        self.event = Event.choose(self.labels.to_list(), self.options, _key)
        floats = [model for model in self.models if self.cells[model].dtype.is_float()]
        if metric is None and any(map(self._is_score, floats)):
            metric = "auc"
            self.table.warn("The predictions are scores and not labels, so they were judged by AUC.")
        self.metric = task.choose_metric(metric)
        self.columns = [self._probability_columns(model) for model in self.models]
        # The model's own classes come first: as in training, AUC ranks those alone.
        known = list(self.columns[0]) if len(self.columns[0]) > 1 else self.keys
        self.all_keys = list(dict.fromkeys([*known, *self.keys]))
        self.classes = len(known if self.metric == "auc" else self.all_keys)
        self.truth = self._codes(self.target)

    def read(self) -> Audited:
        said = list(map(self._predictions, self.models, self.columns))
        truth, labels = np.where(self.truth < self.classes, self.truth, -1), self.labels.to_list()
        event, ours, is_score = self.event, said[0], self._holds_scores(self.models[0], self.columns[0])
        shares = ours.probabilities
        if shares is not None and np.isnan(shares[np.logical_and.reduce(list(self.filled.values()))]).any():
            shares = None

        def guess(order: np.ndarray, rows: Rows) -> Predictions:
            codes = self.truth[order]
            counts = class_counts(codes, rows, len(self.all_keys))[rows.owners]
            rates = counts / counts.sum(axis=1, keepdims=True)
            losses = -np.log(rates[np.arange(len(codes)), codes])
            return Predictions(rates.argmax(axis=1), rates[:, : self.classes], losses)

        def risk_of(event: Event) -> Said:
            positive = self.all_keys.index(self.keys[event.index])
            scores = None if shares is None or positive >= self.classes else shares[:, positive]
            are_chances = scores is not None and ours.losses is not None
            flagged = None if is_score else ours.values == positive
            if scores is not None and are_chances:
                flagged = scores >= event.threshold - _SLIP
            return Said(self.truth == positive, scores, flagged, are_chances)

        expected = 1.0 * ours.values if shares is None else shares @ np.arange(self.classes)
        known = self.filled, labels, self.classes, guess, expected, event, risk_of(event) if event else None
        return Audited(self.task.name, self.metric, truth, said, *known, self.assumed_class)

    def _holds_scores(self, model: str, columns: dict[str, str]) -> bool:
        """Whether the model's column is read as scores, and gives no labels."""
        if self.metric in _BY_LABELS:
            return self.options.threshold is not None and self._is_score(model)
        return not columns or self._is_score(model)

    def _codes(self, column: str) -> np.ndarray:
        distinct, keys = Distinct.of(self.cells[column]), pl.Series(self.all_keys, dtype=pl.String)
        return distinct.spread(positions(label_keys(distinct.text), keys), -1)

    def _is_score(self, column: str) -> bool:
        """Whether a column holds numbers that are not the labels of two classes."""
        cells = self.cells[column]
        if len(self.keys) != 2 or not cells.dtype.is_numeric():
            return False
        values = cells.drop_nulls().unique()
        return not set(label_keys(values.head(3))) <= set(self.keys)

    def _probability_columns(self, model: str) -> dict[str, str]:
        """The model's column for each class: MODEL_p_CLASS, or p_CLASS as `evenfed predict` writes it."""
        owner = self.table.find("prediction") or self.models[0]
        for prefix in (f"{model}_p_", *["p_"] * (model == owner)):
            names = [column for column in self.table.columns if column.startswith(prefix) and column != model]
            keys = label_keys(pl.Series([name.removeprefix(prefix) for name in names], dtype=pl.String))
            found = dict(zip(keys, names, strict=True))
            matched = {key: name for key, name in found.items() if key in self.keys}
            for columns in (matched, found) if matched else ():
                total = sum(self.table.numbers(name) for name in columns.values())
                if not (np.abs(total - 1) > _ROUNDING).any():
                    return columns
            if len(matched) == 1 and len(self.keys) == 2:
                return matched
        return {}

    def _predictions(self, model: str, columns: dict[str, str]) -> Predictions:
        metric = self.metric
        if not self._holds_scores(model, columns):
            values = self._codes(model)
            self._check_labels(model, values, columns)
            if not columns and self.options.threshold is not None:
                raise InputError(
                    f"--threshold needs probabilities, and column {shown(model)} of {self.table.name} has "
                    "labels. Leave it out, or name a column of probabilities."
                )
            if not columns:
                return Predictions(values)
        elif self.event and self.cells[model].dtype.is_numeric():
            # A score is for the positive class, unless its name says that it is the other's.
            named = _key(f"_{model}".rpartition("_p_")[2]) if "_p_" in f"_{model}" else ""
            key = named if named in self.keys else self.keys[self.event.index]
            if not self._is_score(model):
                key = self.keys[1]
                self.table.warn(f"Column {shown(model)} holds labels, but {metric} is meant for scores.")
            elif key != named and model == self.models[0]:
                self.assumed_class = True
            said = self._with_probabilities(self.truth, model, {key: model})
            assert said.probabilities is not None
            positive, other = (
                self.all_keys.index(self.keys[one]) for one in (self.event.index, 1 - self.event.index)
            )
            flagged = said.probabilities[:, positive] >= self.event.threshold - _SLIP
            return replace(said, values=np.where(flagged, positive, other))
        else:
            raise InputError(
                f"--metric {metric} needs probabilities, and column {shown(model)} of {self.table.name} has "
                f"labels. Add a column for each class, such as {shown(f'{model}_p_{self.keys[0]}')}; "
                "or, for two classes, name a column of scores."
            )
        return self._with_probabilities(values, model, columns)

    def _with_probabilities(self, values: np.ndarray, model: str, columns: dict[str, str]) -> Predictions:
        keys, truth = self.all_keys, self.truth
        shares, are_probabilities = np.zeros((len(truth), len(keys))), True
        for key, column in columns.items():
            numbers = self.table.numbers(column)
            outside = (numbers < 0) | (numbers > 1)
            if outside.any() and (self.metric == "loss" or self.options.threshold is not None):
                needs = "the loss" if self.metric == "loss" else "--threshold"
                fault = f"is not a probability from 0 to 1, which {needs} needs."
                raise self.table.refusal(column, outside, fault)
            if outside.any():  # AUC depends only on the scores' ranks
                places = pl.Series(numbers, nan_to_null=True).rank()
                numbers, are_probabilities = (places / (len(places) + 1)).to_numpy(), False
            if key in keys:
                shares[:, keys.index(key)] = numbers
            if len(columns) == 1 and len(self.keys) == 2:
                shares[:, keys.index(self.keys[self.keys[0] == key])] = 1 - numbers
        complete = ~np.isnan(shares).any(axis=1)
        if self.metric in ("auc", "loss"):
            self.filled[model] = self.filled[model] & complete
        given = shares[np.arange(len(truth)), truth]
        losses = np.where(complete, -np.log(np.where(given > 0, given, LEAST_PROBABILITY)), np.nan)
        return Predictions(values, shares[:, : self.classes], losses if are_probabilities else None)

    def _check_labels(self, model: str, values: np.ndarray, columns: dict[str, str]) -> None:
        """A few labels that the target lacks are mistakes; many, or a renamed class, are a mismatch."""
        compared = self.filled[model] & self.filled[self.target]
        strays = compared & (values < 0)
        if len(columns) == len(self.keys) == 2:  # then a class that the target lacks is a renamed one
            strays = compared & ~np.isin(values, list(map(self.all_keys.index, self.keys)))
        if not strays.any():
            return
        examples = some_names(map(str, self.cells[model].filter(strays).unique(maintain_order=True).head(3)))
        never_predicted = (compared & ~np.isin(self.truth, np.unique(values[compared]))).sum()
        if strays.sum() > _MOST_STRAYS * compared.sum() or 0 < never_predicted <= 4 * strays.sum():
            for column in (self.target, model):
                cells = self.cells[column]
                if cells.dtype == pl.String and cells.str.contains(_NUMBER).sum() > 0.8 * cells.count():
                    self.table.numbers(column)  # which names the cell that made it text
            remedy = "Write both in the same labels"
            if self.cells[model].dtype.is_numeric():
                remedy += "; for scores pass --metric auc, and for quantities --task regression"
            raise InputError(
                f"{self.table.place(int(strays.argmax()))}: the predictions do not match the target's "
                f"labels. Column {shown(model)} has {examples} ({counted(int(strays.sum()), 'row')}), but "
                f"{shown(self.target)} has {some_names(map(str, self.labels))}. {remedy}."
            )
        self.table.warn(
            f"Column {shown(model)} has labels that the target never has, such as {examples}. "
            f"They count as wrong in {counted(int(strays.sum()), 'row')}."
        )
