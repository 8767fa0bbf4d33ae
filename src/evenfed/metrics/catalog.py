"""The metrics that a client can be scored by. `evenfed.registry` has their names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evenfed.metrics.concordance import c_index
from evenfed.metrics.counts import deviances
from evenfed.metrics.scoring import Predictions, Rows, Scored, auc_score, balanced_score, mean_score

# From the true values, the predictions, whose rows they are, the number of classes and whether to add detail.
Scorer = Callable[[np.ndarray, Predictions, Rows, int, bool], Scored]


@dataclass(frozen=True)
class Metric:
    """How clients are scored, and how the score reads. A percent is better high, and an error low."""

    label: str
    score: Scorer
    percent: bool = False
    unbounded: bool = False  # better high, with no known best or worst
    ranks: bool = False  # it needs probabilities
    needs_two_classes: bool = False
    of_pairs: bool = False  # it compares a client's rows with one another, and needs an event to do so

    @property
    def sign(self) -> int:
        """A score times its sign grows as a client is served better."""
        return 1 if self.percent or self.unbounded else -1

    @property
    def is_concordance(self) -> bool:
        """Whether it is a share of rightly ordered pairs, as AUC and the C-index are."""
        return self.ranks or self.of_pairs

    @property
    def may_lack_score(self) -> bool:
        """Whether a client with rows can be without a score, for want of a class or an event."""
        return self.needs_two_classes or self.of_pairs


def mean_of(each: Callable[..., np.ndarray]) -> Scorer:
    """The score that is a client's mean of `each(truth, predictions)`, which has a value for each row."""
    return lambda truth, said, rows, classes, detail: mean_score(each(truth, said), rows, detail)


ACCURACY = Metric("accuracy", mean_of(lambda truth, said: said.are_right(truth)), percent=True)
BALANCED_ACCURACY = Metric("balanced accuracy", balanced_score, percent=True, needs_two_classes=True)
AUC = Metric("AUC", auc_score, percent=True, ranks=True, needs_two_classes=True)
RMSE = Metric("RMSE", mean_of(lambda truth, said: said.errors(truth) ** 2))
MAE = Metric("MAE", mean_of(lambda truth, said: np.abs(said.errors(truth))))
C_INDEX = Metric("C-index", c_index, percent=True, of_pairs=True)
DEVIANCE = Metric("deviance", mean_of(lambda truth, said: deviances(truth, said.values)))
LOSS = Metric("loss", mean_of(lambda truth, said: said.losses))
CUSTOM = Metric("score", mean_of(lambda truth, said: said.scores), unbounded=True)
