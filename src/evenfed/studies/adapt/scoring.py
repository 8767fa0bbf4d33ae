"""Held-out outputs as a back end, so that they are scored and appraised as any run's test rows are.

AUC is taken over all folds together, which tends to understate a personal model's.
"""

import numpy as np

from evenfed.backends.local import LocalBackend, Outputs
from evenfed.exchange import Evaluate, Part, Vector
from evenfed.exchange.model import Personal
from evenfed.metrics.scoring import ratio
from evenfed.metrics.tallies import Tally
from evenfed.studies.adapt.choice import mean_and_error
from evenfed.studies.adapt.fitting import Adaptation, HeldOut

# Folds share training rows, so their mean has more variance than fresh rows would give. Without this factor
# intervals are too narrow, and with Nadeau and Bengio's 2.25 they are too wide.
_OVERLAP = 1.5


class HeldOutBackend(LocalBackend):
    """With `personal` models a row has the outputs of its fold's, and without them the shared model's."""

    def __init__(self, adaptation: Adaptation, held: HeldOut, personal: Personal | None, seed: int) -> None:
        run = adaptation.run
        super().__init__(adaptation.data, run._layout, run.summary["metric"], seed, 1)
        self.personal, self._held = personal, held
        shared, chosen = (self.row_losses(one, self.data.target) for one in (held.shared, held.under_choice))
        losses = np.array([shared, chosen, shared - chosen])
        self._design_effects = np.array(
            [_design_effect(losses[:, rows], adaptation.groups[rows]) for rows in adaptation.rows]
        )

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        return (self._held.shared if personal is None else self._held.outputs)[self.data.index(part)]

    def guesses(self, overall: Vector, model: Vector) -> tuple[Outputs, Outputs]:
        return self._held.guesses, self._held.guesses

    def score(
        self, outputs: Outputs, part: Part, *, against: Outputs | None = None, detail: bool = False
    ) -> Tally:
        """Rows in groups count for as many as would be as informative apart."""
        tally = super().score(outputs, part, against=against, detail=detail)
        if tally.detail:
            tally.detail.widen(self._design_effects)
        return tally

    def evaluate(self, request: Evaluate) -> Tally:
        """Folds that kept the shared model show no noise, so a change has at least that of the choice."""
        tally = super().evaluate(request)
        if request.personal and (detail := tally.detail) and detail.paired is not None:
            chosen = self.score(
                self._held.under_choice, "test", against=self._held.shared, detail=True
            ).detail
            assert chosen is not None and chosen.paired is not None
            detail.paired = np.maximum(detail.paired, chosen.paired) * _OVERLAP
            detail.same = False  # models that agree on these rows may differ on others
        return tally


def _design_effect(lines: Vector, groups: np.ndarray) -> float:
    """The most by which the variance of a line's mean grows because one group's rows are alike."""
    grouped, apart = (mean_and_error(lines, one)[1] for one in (groups, np.arange(len(groups))))
    return max(float(ratio(grouped, apart).max()) ** 2, 1.0)
