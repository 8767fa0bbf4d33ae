"""scikit-learn estimators that train with `evenfed.train`."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from evenfed.api.train import read, train
from evenfed.data.federation import Federation
from evenfed.errors import InputError, did_you_mean
from evenfed.labels import read_clients
from evenfed.metrics.risk import Event
from evenfed.options.evaluation import EvaluationOptions
from evenfed.runs.run import Run
from evenfed.tasks.task import usual_task

_TARGET, _CLIENT = "evenfed target", "evenfed client"


class _FairEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    run_: Run

    # With metadata routing on, `clients` arrives without a call to `set_fit_request`.
    __metadata_request__fit: ClassVar = {"clients": True}
    __metadata_request__predict: ClassVar = {"clients": True}
    __metadata_request__predict_proba: ClassVar = {"clients": True}
    __metadata_request__score: ClassVar = {"clients": True}

    def __init__(
        self,
        *,
        algorithm: Any = "auto",
        q: float | None = None,
        weighting: str | None = None,
        l2: float | None = None,
        max_drop: float = 1.0,
        personalize: bool | None = None,
        model: Any = None,
        metric: str | None = None,
        rounds: int | None = None,
        split: str | None = None,
        client_column: str | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.algorithm = algorithm
        self.q = q
        self.weighting = weighting
        self.l2 = l2
        self.max_drop = max_drop
        self.personalize = personalize
        self.model = model
        self.metric = metric
        self.rounds = rounds
        self.split = split
        self.client_column = client_column
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def _checked(self, X: Any, y: Any, **for_y: Any) -> tuple[Any, np.ndarray]:
        """The inputs of `fit`: a frame with categories, dates or clients as it is, all else as numbers."""
        if hasattr(self, "run_"):  # a failed fit must not leave the last one's model
            del self.run_
        self._is_table = hasattr(X, "columns") and (self.client_column is not None or not _all_numbers(X))
        if not self._is_table:
            return validate_data(self, X, y, ensure_all_finite="allow-nan", **for_y)
        y = validate_data(self, y=y, **for_y)
        check_consistent_length(X, y)
        return validate_data(self, X, skip_check_array=True), y

    def _train(self, X: Any, y: np.ndarray, clients: Any, task: str, **fixed: Any) -> Self:
        if (self.options or {}).get("epsilon") is not None:
            raise InputError(
                "An estimator keeps what it read of the rows, so it cannot be private. Use evenfed.train."
            )
        X, clients = self._without_clients(X, clients)
        clients = np.full(len(y), "all") if clients is None else clients
        # Scoring is scikit-learn's job, so by default no row is kept back for it.
        split = self.split or ("75/25/0" if self.algorithm == "auto" else "100/0/0")
        if self._is_table:
            names, owners = read_clients(clients, len(y))
            frame = _with_columns(X, {_TARGET: y, _CLIENT: np.array(names)[owners]})
            stated = tuple(str(name) for name, kind in _kinds(X) if kind.startswith(("categor", "enum")))
            data = read(frame, client=_CLIENT, target=_TARGET, task=task, split=split, categorical=stated)
        else:
            data = Federation.from_arrays(X, y, clients, task=task, split=split)
        own = ("algorithm", "q", "weighting", "l2", "max_drop", "personalize", "model", "metric", "rounds")
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        options = {name: getattr(self, name) for name in own} | {"seed": seed} | (self.options or {})
        self.run_ = train(data, **options | fixed)
        return self

    def _rows(self, X: Any, clients: Any) -> tuple[Any, Any]:
        """The arguments of the run's `predict`."""
        check_is_fitted(self)
        if self._is_table:
            X = validate_data(self, X, skip_check_array=True, reset=False)
        else:
            X = validate_data(self, X, ensure_all_finite="allow-nan", reset=False)
        return self._without_clients(X, clients)

    def _without_clients(self, X: Any, clients: Any) -> tuple[Any, Any]:
        name = self.client_column
        if name is None:
            return X, clients
        columns = list(getattr(X, "columns", ()))
        if name not in columns:
            hint = did_you_mean(str(name), map(str, columns)) if columns else " Pass a data frame."
            raise InputError(f'X has no column "{name}", which client_column names.{hint}')
        return X[[column for column in columns if column != name]], X[name] if clients is None else clients


class FairClassifier(ClassifierMixin, _FairEstimator):
    """A classifier that serves its worst clients well. Without `clients`, all rows are one client.

    The parameters are the keywords of `evenfed.train`; `options` is a dict of any others, and `random_state`
    is its seed. `client_column` names a column of a data frame that holds the clients. After `fit`, `run_` is
    the `Run`, whose figures need test rows: ask for them with `split="60/20/20"`.
    """

    def fit(self, X: Any, y: Any, clients: Any = None) -> Self:
        """Train on rows, their labels and each row's client."""
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, so there is nothing to learn.")
        labels, given = self.classes_.tolist(), (self.options or {}).get("positive")
        event = Event.choose(labels, EvaluationOptions(positive=given), str)
        self._train(X, codes, clients, "classification", positive=event and event.index)
        if event and labels != [0, 1]:  # the run knows the classes only by their places
            self.run_.summary["verdict"][0] += f' Here 0 stands for "{labels[0]}", and 1 for "{labels[1]}".'
        return self

    def predict(self, X: Any, clients: Any = None) -> np.ndarray:
        """A label for each row: from its client's personal model if it has one, or else the shared model."""
        rows = self._rows(X, clients)
        return self.classes_[self.run_.predict(*rows)]

    @available_if(lambda self: usual_task(has_labels=True).loss(str(self.model)).gives_probabilities)
    def predict_proba(self, X: Any, clients: Any = None) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        rows = self._rows(X, clients)
        known = self.run_.predict_proba(*rows)
        shares = np.zeros((len(known), len(self.classes_)))  # a split may leave a class to test rows alone
        shares[:, self.run_.classes] = known
        return shares

    def score(self, X: Any, y: Any, sample_weight: Any = None, clients: Any = None) -> float:
        """The accuracy over all rows, from 0 to 1."""
        return accuracy_score(y, self.predict(X, clients), sample_weight=sample_weight)


class FairRegressor(RegressorMixin, _FairEstimator):
    """A regressor that serves its worst clients well. The parameters are those of `FairClassifier`."""

    def fit(self, X: Any, y: Any, clients: Any = None) -> Self:
        """Train on rows, their numbers and each row's client."""
        X, y = self._checked(X, y, y_numeric=True)
        return self._train(X, y, clients, "regression")

    def predict(self, X: Any, clients: Any = None) -> np.ndarray:
        """A number for each row: from its client's personal model if it has one, or else the shared model."""
        rows = self._rows(X, clients)
        return self.run_.predict(*rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None, clients: Any = None) -> float:
        """R² over all rows."""
        return r2_score(y, self.predict(X, clients), sample_weight=sample_weight)


def _kinds(frame: Any) -> list[tuple[Any, str]]:
    """Each column of a pandas or Polars frame, with the name of its type."""
    return [(name, str(kind).lower()) for name, kind in zip(frame.columns, frame.dtypes, strict=True)]


def _all_numbers(frame: Any) -> bool:
    return all(kind.startswith(("int", "uint", "float", "bool")) for _, kind in _kinds(frame))


def _with_columns(frame: Any, columns: dict[str, np.ndarray]) -> Any:
    if hasattr(frame, "assign"):
        return frame.reset_index(drop=True).assign(**columns)
    return frame.with_columns(**columns)
