"""An empirical audit of --epsilon: python benchmarks/privacy_audit.py [--runs N] [--epsilon E]

Whole runs are made on two neighbouring sets. One more row or client, as unlike the others as the schema
allows, is in the second. An observer who knows all other rows and sees every release guesses which set it
was. Its errors give a 95% lower bound on ε, which must stay under the claim, and must not without the noise.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from measure import header, row
from scipy.stats import beta

from evenfed.data.prepare import arrange
from evenfed.data.public.rows import load_public
from evenfed.options import DataOptions, TrainOptions
from evenfed.pipeline.private import PrivateJob
from evenfed.pipeline.private_clients import protect_clients
from evenfed.pipeline.private_rows import local_rows, protect_rows
from evenfed.privacy import noise
from evenfed.privacy.accountant import epsilon_of
from evenfed.privacy.backend import PrivateClients, PrivateRows
from evenfed.privacy.client_release import ClientRelease
from evenfed.privacy.guarantee import guarantee_of
from evenfed.privacy.sums import clipped_sums
from evenfed.progress import QUIET

SCHEMA = """\
columns.x = { min = -1, max = 1 }
columns.kind = { values = ["usual", "odd"] }
columns.y = { values = [0, 1] }
"""
# The part of the split that the extra rows are in, and the run's options.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "a training row, own noise, q = 1": ("train", {"q": 1}),
    "a training row, --secure": ("train", {"secure": True}),
    "a test row": ("test", {}),
    "a client, q = 1": ("train", {"privacy_unit": "client", "q": 1}),
    "a client, half sampled": ("train", {"privacy_unit": "client", "clients_per_round": 15}),
}
_ROUNDS = 4


def neighbours(part: str, of_clients: bool) -> list[pl.DataFrame]:
    x = np.random.default_rng(0).uniform(-0.5, 0.5, 300)
    sites = np.arange(300) % (30 if of_clients else 4)
    parts = np.where(np.arange(300) < 240, "train", "test")
    rows = pl.DataFrame({"site": sites, "x": x, "kind": "usual", "y": (x < 0).astype(int), "part": parts})
    odd = {"site": 99 if of_clients else 0, "x": 1e9, "kind": "odd", "y": 1, "part": part}
    extra = [odd] * 50 + [odd | {"part": "test"}] if of_clients else [odd]
    return [rows, pl.concat([rows, pl.DataFrame(extra, schema=rows.schema)])]


class Observer:
    """Adds up how much likelier each release is with the extra rows than without, were its noise Gaussian."""

    def __init__(self, part: str, options: dict[str, Any], schema: Path, epsilon: float) -> None:
        chosen = TrainOptions(epsilon=epsilon, schema=schema, rounds=_ROUNDS, threads=1, **options)
        self.job = PrivateJob(chosen, guarantee_of(chosen), QUIET)
        self.of_clients, reading = (
            "privacy_unit" in options,
            DataOptions(client="site", target="y", split_column="part"),
        )
        frames = neighbours(part, self.of_clients)
        self.sets = [load_public(one, reading, self.job.guarantee.schema, 0, False) for one in frames]
        self.known = [] if self.of_clients else [local_rows(one, self.job).backend for one in self.sets]

    def evidence(self, world: int) -> float:
        self.total, kind = 0.0, PrivateClients if self.of_clients else PrivateRows
        exchange, see = kind.exchange, self._see_clients if self.of_clients else self._see_rows

        def watched(backend: Any, requests: list[Any]) -> list[Any]:
            replies = exchange(backend, requests)
            for request, reply in zip(requests, replies, strict=True):
                see(backend, request, reply)
            return replies

        with patch.object(kind, "exchange", watched):
            rows = self.sets[world]
            protect_clients(rows, self.job) if self.of_clients else protect_rows(
                local_rows(rows, self.job), self.job
            )
        return self.total

    def _see_rows(self, _: Any, request: Any, reply: Any) -> None:
        asked = request.clients, request.part, request.given
        without, with_it = (clipped_sums(request.statistic, one.data, one, *asked) for one in self.known)
        if request.weights is not None:
            without, with_it = request.weights @ without, request.weights @ with_it
        self._weigh(reply.sums - without, with_it - without, request.noise)

    def _see_clients(self, backend: Any, request: Any, reply: Any) -> None:
        if isinstance(request, ClientRelease):
            local, rows = backend.clients, self.sets[1]
            data = arrange(rows, rows.parts, local.data.encoder)
            everyone = type(local)(data, local.model, local.metric, local.seed, 1)
            vectors = noise.clipped(request.statistic.of(everyone, everyone.roster.everyone))
            everyone.close()
            self._weigh(
                reply - request.rate * vectors[:-1].sum(axis=0), request.rate * vectors[-1], request.noise
            )

    def _weigh(self, seen: np.ndarray, shift: np.ndarray, deviation: float) -> None:
        self.total += float(((seen - shift / 2) * shift).sum()) / deviation**2


def lower_bound(without: np.ndarray, with_it: np.ndarray, delta: float) -> float:
    """From ε ≥ log((true positives − δ) / false positives). Half of the runs choose the threshold."""

    def bound(negatives: np.ndarray, positives: np.ndarray, threshold: float) -> float:
        true, false, runs = (positives > threshold).sum(), (negatives > threshold).sum(), len(positives)
        least = beta.ppf(0.025, true, runs - true + 1) if true else 0.0  # Clopper and Pearson's limits
        most = beta.ppf(0.975, false + 1, runs - false) if false < runs else 1.0
        return math.log(max((least - delta) / most, 1))

    thresholds = [
        *np.quantile(without[::2], np.linspace(0.5, 1, 26)),
        (without[::2].max() + with_it[::2].min()) / 2,
    ]
    best = max(reversed(thresholds), key=lambda one: bound(without[::2], with_it[::2], one))
    return bound(without[1::2], with_it[1::2], best)


@contextmanager
def noiseless() -> Iterator[None]:
    with patch.object(noise, "_normal", np.zeros):
        yield


def audit(case: str, epsilon: float, runs: int, with_noise: bool = True) -> tuple[float, float]:
    """The lower bound; and the ε of a Gaussian release that the observer could tell apart as well."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        (schema := Path(scratch, "schema.toml")).write_text(SCHEMA)
        if not with_noise:
            stack.enter_context(noiseless())
        observer = Observer(*CASES[case], schema, epsilon)
        without, with_it = (np.array([observer.evidence(world) for _ in range(runs)]) for world in (0, 1))
    delta, spread = observer.job.guarantee.delta, (without.var() + with_it.var()) / 2
    fitted = epsilon_of((with_it.mean() - without.mean()) ** 2 / spread, delta) if with_noise else math.inf
    return lower_bound(without, with_it, delta), fitted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="on each set")
    parser.add_argument("--epsilon", type=float, nargs="*", default=[1.0, 4.0])
    arguments, failed = parser.parse_args(), False
    header("the extra", "claimed ε", "lower bound", "Gaussian fit", "lower bound without noise")
    for case in CASES:
        for epsilon in arguments.epsilon:
            found, fitted = audit(case, epsilon, arguments.runs)
            broken, _ = audit(case, epsilon, arguments.runs // 2, with_noise=False)
            row(case, f"{epsilon:g}", f"{found:.2f}", f"{fitted:.2f}", f"{broken:.2f}")
            failed |= not found < epsilon < broken
    sys.exit(failed)


if __name__ == "__main__":
    main()
