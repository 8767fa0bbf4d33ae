"""Which of a linear model's terms the rows identify, and how closely."""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads its parts on first use

from evenfed.data.terms import Category, Term, contrasts
from evenfed.exchange import Vector
from evenfed.training.newton import Maximum

CONSTANT, COLLINEAR, SEPARATED = "never varies", "collinear", "separation"


@dataclass(frozen=True, eq=False)
class Likelihood:
    """An unpenalised model's maximum on the pooled rows."""

    maximum: Maximum
    scaling: Vector  # from `standardising`
    rows: int
    is_least_squares: bool
    unit: float = 1.0  # the loss is the negative log-likelihood over this

    @property
    def freedom(self) -> int:
        """The residual degrees of freedom."""
        return self.rows - len(self.maximum.curvatures)

    @property
    def dispersion(self) -> float:
        """Of counts: their variance over their mean, by Pearson's statistic. It never narrows an interval."""
        return max(self.unit * (self.maximum.pearson or 0) / max(self.freedom, 1), 1.0)

    def settled(self, category: Category) -> Category:
        """With a term for missing cells if any row has one, and a reference that does not separate classes.

        Against such a reference, every other category and the intercept would be infinite too.
        """
        shares, levels = self.maximum.inputs.shares[category.inputs], category.levels
        commonest = category.inputs[shares.argmax()]
        apart = [Term("", {} if one == commonest else {one: 1.0, commonest: -1.0}) for one in category.inputs]
        separate = self.maximum.are_separated(self._contrasts(apart)).reshape(-1, len(levels)).any(axis=0)
        first = 0 if self.maximum.is_flat.all() else int(separate.argmin())
        has_missing = category.has_missing
        if self.maximum.inputs.has_intercept:  # a row of little exposure has a small share
            has_missing = bool((1 - shares.sum()) * self.rows > 1e-3)
        levels = levels[first], *levels[:first], *levels[first + 1 :]
        return replace(category, levels=levels, has_missing=has_missing)

    def reasons(self, terms: list[Term]) -> list[str | None]:
        """Why each term is not identified, if it is not; class after class."""
        rows = self._contrasts(terms)
        tests = [~rows.any(axis=1), self.maximum.inputs.are_collinear(rows), self.maximum.are_separated(rows)]
        return [one or None for one in np.select(tests, [CONSTANT, COLLINEAR, SEPARATED], "").tolist()]

    def margins(self, terms: list[Term]) -> Vector:
        """Half the width of each term's 95% interval, on the scale of the outputs; class after class."""
        errors = self.maximum.errors(self._contrasts(terms))
        if not self.is_least_squares:
            return errors * np.sqrt(self.dispersion / self.unit) * scipy.special.ndtri(0.975)
        variance = 2 * self.maximum.loss / max(self.freedom, 1)
        return errors * np.sqrt(variance) * scipy.special.stdtrit(self.freedom, 0.975)

    def _contrasts(self, terms: list[Term]) -> np.ndarray:
        size = len(self.scaling)
        return np.kron(np.eye(len(self.maximum.axes) // size), contrasts(terms, size) @ self.scaling)
