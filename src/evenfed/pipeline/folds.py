"""Cross-validation: a whole fit in each fold, whose outputs for its test rows stay with their clients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, shown
from evenfed.exchange import Request, TrainAlone
from evenfed.exchange.keeping import Keep, Kept
from evenfed.options import TrainOptions
from evenfed.options.validation import BY_CLIENT
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.resampling import Resampler
from evenfed.pipeline.training import fault_warnings
from evenfed.progress import Progress
from evenfed.training.fit import fit


class FoldEngine(Engine):
    """Looks at no test row. It sets aside the one request for those that a fit makes."""

    alone: TrainAlone | None = None

    def ask(self, requests: Sequence[Request], **how: Any) -> list[Any]:
        self.alone = next((one for one in requests if isinstance(one, TrainAlone)), self.alone)
        others = [one for one in requests if one is not self.alone]
        replies = iter(super().ask(others, **how) if others else ())
        return [None if one is self.alone else next(replies) for one in requests]


@dataclass(frozen=True, eq=False)
class FoldResult:
    name: str  # for messages
    fitted: Fitted
    model: str
    log: Log
    has_alone: bool
    kept: Kept | None
    warnings: list[str]


def fit_folds(
    resampler: Resampler,
    names: Sequence[str],
    options: TrainOptions,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> Iterator[FoldResult]:
    """Every fold that has rows."""
    by_client = options.folds == BY_CLIENT
    if by_client and len(names) < 2:
        raise InputError("--folds clients needs two clients or more, and one is left. Use --folds 5.")
    count = len(names) if by_client else options.folds
    for number in range(count):
        left_out = names[number : number + 1] if by_client else ()
        name = f"the fold without {shown(names[number])}" if by_client else f"fold {number + 1}"
        with _within(name), resampler.fold(None if by_client else number, left_out) as clients:
            if not (by_client or clients.backend.roster.rows("test").any()):
                continue
            stages = _OfFold(progress, number + 1, count)
            engine = FoldEngine(clients.backend, options.seed, checkpoint, stages)
            fitted = fit(engine, options)
            if by_client:
                with resampler.tested(clients, left_out) as tested:
                    kept = keep_unseen(tested, fitted, options.seed, number)
            else:
                keep = Keep(
                    number, fitted.model, fitted.personalized, clients.guess, fitted.baseline, engine.alone
                )
                (kept,) = engine.ask([keep], counted=False, kept=False)
            model = engine.model.delivered(fitted.model).spec["name"]
            warnings = [*fitted.warnings, *fault_warnings(engine.log, engine.roster.names)]
            has_alone = engine.alone is not None and not by_client
            yield FoldResult(name, fitted, model, engine.log, has_alone, kept, warnings)


def keep_unseen(tested: Clients, fitted: Fitted, seed: int, number: int = 0) -> Kept | None:
    """Clients that did not train have no personal model."""
    keep = Keep(number, fitted.model, False, tested.guess, fitted.baseline)
    return Engine(tested.backend, seed).ask([keep], counted=False)[0]


@contextmanager
def _within(fold: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {fold}: {error}") from error


class _OfFold(Progress):
    def __init__(self, progress: Progress, number: int, count: int) -> None:
        self._progress, self._number, self._count = progress, number, count

    def begin(self, label: str, total: int | None = None) -> None:
        self._progress.begin(f"Fold {self._number} of {self._count}. {label}", total)

    def advance(self, steps: int = 1) -> None:
        self._progress.advance(steps)

    def validated(self, row: dict[str, Any], tally: Any, names: Sequence[str]) -> None:
        self._progress.validated(row | {"fold": self._number}, tally, names)

    def warn(self, text: str) -> None:
        self._progress.warn(text)
