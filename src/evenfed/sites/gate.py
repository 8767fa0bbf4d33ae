"""The one place where a site's policy is enforced: which runs it serves, on which rows, in what detail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.backends.hessian import Hessian
from evenfed.data.federation import Federation
from evenfed.data.parts import LEFT_OUT, TEST, TRAIN, VALIDATION
from evenfed.data.prepared import Prepared
from evenfed.data.schema import FEATURE_ROLES
from evenfed.data.sums import Sums, aligned
from evenfed.errors import InputError, some_names
from evenfed.exchange import Request, Train
from evenfed.exchange.boosting import CountCells, Grow
from evenfed.exchange.groups import OverGroups
from evenfed.exchange.request import Setup
from evenfed.exchange.subgroup_names import ListSubgroups
from evenfed.exchange.subgroup_scores import ScoreSubgroups, SumTargets
from evenfed.metrics.histogram import FEWEST_IN_A_BIN
from evenfed.privacy.accountant import budget, epsilon_of
from evenfed.privacy.release import Release
from evenfed.sites import approvals, withholding
from evenfed.sites.messages import Job
from evenfed.sites.policy import ALL, Policy
from evenfed.sites.setup_sums import outline
from evenfed.tasks.classification import ONLY_IN_TEST

WITH_TREES = ("trees", "auto")
_INSTEAD_OF_MIN_ROWS = 10.0  # the largest ε, since a private run cannot leave out what few rows have
_ROUNDING = 1 + 1e-9
_CLASS = "a class with few training rows there, which biases the model against it; --secure would keep them"
_EVENTS = "events, of which it has few, so that it adds less to the model; --secure would keep them"
_COUNTS = "counts above 0, of which it has few, so that its rate looks too low; --secure would keep them"
_VALUES = "values that few of its rows have"

Held = dict[str, str]  # what is left out: as the server is told, and for the site's own terminal


class RefusedError(InputError):
    """A failure with a `reason` that the server may hear. The message itself stays at the site."""

    def __init__(self, reason: str, message: str = "") -> None:
        super().__init__(message or f"This site {reason}.")
        self.reason = reason


@dataclass(frozen=True)
class Gate:
    """Only a rehearsal, whose rows are all on one machine, may have no policy."""

    given: Policy | None
    folder: Path

    @property
    def policy(self) -> Policy:
        return self.given or Policy(min_rows=1, trees_require_secure=False)

    def admit(self, job: Job, wanted: Sequence[str] = ()) -> None:
        """Refuse a run, before any row is read. `wanted` are columns that other sites bring to it."""
        policy, reading = self.policy, job.reading
        if not policy.allows(policy.target_key, target := reading.get("target", "")):
            raise self._forbids(
                policy.target_key, f'the target "{target}"' if target else "a run without a target"
            )
        if (event := reading.get("event")) and not policy.allows(policy.target_key, event):
            raise self._forbids(policy.target_key, f'the event "{event}"')
        if columns := [name for name in wanted if not policy.allows("columns", name)]:
            raise self._forbids("columns", f"the use of {some_names(columns)}", "pass --drop for that")
        for column in (
            *map(reading.get, ("client", "exposure", "group", "split_column", "id")),
            *reading.get("subgroup", ()),
            *reading.get("categorical", ()),
        ):
            if column and not policy.allows("columns", column):
                raise self._forbids("columns", f'the use of "{column}"')
        if policy.require_secure and not job.secure:
            raise self._forbids("require_secure", "a run without --secure")
        if job.guarantee is None and policy.max_epsilon < math.inf:
            raise self._forbids("max_epsilon", "a run without --epsilon")
        if job.model in WITH_TREES:
            self._admit_trees(job)
        if policy.require_approval and not approvals.is_approved(self.folder, job):
            code, cited = approvals.ask_approval(self.folder, job), policy.cite("require_approval")
            raise RefusedError(
                f"needs a person there to approve this run, with the code {code} ({cited}); then repeat it",
                f"A run waits for approval ({cited}): {approvals.described(job)}\n"
                f"To allow it once: evenfed deploy approve {self.folder} {code}",
            )

    def admit_spending(self, run: float, others: float) -> None:
        """Of a private run, after `others` that have spent already. Both are given as μ²."""
        policy = self.policy
        if policy.max_epsilon == math.inf:
            if policy.min_rows > 1 and epsilon_of(run, policy.delta) > _INSTEAD_OF_MIN_ROWS * _ROUNDING:
                what = f"an --epsilon above {_INSTEAD_OF_MIN_ROWS:g}, whose noise would not hide rare values"
                raise self._forbids("min_rows", what, "lower it, or have the site set max_epsilon")
        elif run + others > (allowed := budget(policy.max_epsilon, policy.delta)) * _ROUNDING:
            left = math.floor(100 * _ROUNDING * epsilon_of(max(allowed - others, 0), policy.delta)) / 100
            what = f"spending ε = {epsilon_of(run + others, policy.delta):.3g} over all its runs"
            room = f"room for --epsilon {left:g} at --delta {policy.delta:g}" if left else "no room left"
            raise self._forbids("max_epsilon", what, f"it has {room}")

    def shares_noise(self, knows_peers: bool) -> bool:
        """A site with a limit does not count on the noise of sites that the server may have made up."""
        return self.policy.share_noise and (knows_peers or self.policy.max_epsilon == math.inf)

    def columns_of(self, rows: Federation) -> Federation:
        """Without the columns that no run may use."""
        schema = rows.schema
        if self.policy.columns == ALL:
            return rows
        if schema.kind != "table":
            raise self._forbids("columns", "rows that have no named columns")
        columns = tuple(
            replace(one, role="dropped")
            if one.role in FEATURE_ROLES and not self.policy.allows("columns", one.name)
            else one
            for one in schema.columns
        )
        kept = replace(schema, columns=columns)
        return replace(rows, schema=kept, features=aligned(rows.features, schema, kept))

    def rows_of(self, rows: Federation, parts: np.ndarray, job: Job) -> tuple[Federation, np.ndarray, Held]:
        """Without what too few rows stand behind."""
        fewest, held = self.policy.min_rows, Held()
        if fewest == 1:
            return rows, parts, {}
        if rows.classes and not job.secure:  # in a secure run, the server sees to it over all sites
            before, parts = parts, withholding.without_rare_classes(rows, parts, fewest)
            if labels := [str(rows.classes[label]) for label in np.unique(rows.target[parts != before])]:
                held[_CLASS] = f"the training rows of the class {some_names(labels)}"
        if rows.learning_task.has_second_column() and not job.secure:
            before, parts = parts, withholding.without_rare_events(rows, parts, fewest)
            if (parts != before).any():
                why = _EVENTS if rows.learning_task.has_events else _COUNTS
                held[why] = f"the {why.partition(',')[0]} among training and validation rows"
        for part, name in ((VALIDATION, "validation"), (TEST, "test")):
            if 0 < np.count_nonzero(parts == part) < fewest:
                parts = np.where(parts == part, LEFT_OUT, parts).astype(parts.dtype)
                held[f"its {name} rows, which are too few"] = f"all {name} rows"
        if 0 < np.count_nonzero(parts == TRAIN) < fewest or (parts == LEFT_OUT).all():
            raise self._forbids("min_rows", "training on as few rows as it has", "leave it out of --sites")
        rows, rare = withholding.without_rare_values(rows, parts, fewest)
        return rows, parts, held | ({_VALUES: ", ".join(rare)} if rare else {})

    def sums(self, sums: Sums, earlier: Sums | None, job: Job) -> Sums:
        """As they may leave. The server may have the `earlier` ones, under other bounds."""
        if self.policy.min_rows > 1 and sums.classes:
            sums = replace(sums, classes={label: rows for label, rows in sums.classes.items() if rows})
        return outline(sums) if job.secure else withholding.coarse_sums(sums, earlier, self.policy.min_rows)

    def encoded(self, rows: Prepared, held: Held, site: str) -> Prepared:
        """The rows that it may train on, with the warnings that the server may hear."""
        if (fewest := self.policy.min_rows) == 1:
            return rows
        if rows.encoder.schema.kind == "table" and withholding.level_inputs(rows, fewest):
            held = held | {_VALUES: ""}
        warnings = [f'"{site}" leaves out {what} ({self.policy.cite("min_rows")}).' for what in held]
        unnamed = f'"{site}" has a class in test rows that the model cannot predict.'
        warnings += [unnamed if one.startswith(ONLY_IN_TEST) else one for one in rows.warnings]
        return replace(rows, warnings=tuple(warnings))

    def request(self, request: Request, setup: Setup, job: Job, is_masked: bool) -> Request:
        """The request as it may be answered. The server is not trusted to keep to the job that it named."""
        fewest, is_release = self.policy.min_rows, isinstance(request, Release)
        if is_release != (job.guarantee is not None):
            raise RefusedError(
                f"was asked for its {request.sends} in a run with{'out' * is_release} --epsilon"
            )
        lists_vectors = request.lists_columns if isinstance(request, Release) else request.lists_vectors
        if job.secure and (lists_vectors or (request.has_sums(setup) and not is_masked)):
            raise RefusedError(f"was asked for its {request.sends} unmasked, in a run with --secure")
        if isinstance(request, CountCells | Grow):
            self._admit_trees(job)
        if isinstance(request, Train) and 0 < request.work.sample < fewest:
            request = replace(request, work=replace(request.work, sample=fewest))
        if 0 < request.rows_behind(setup.roster) < fewest:
            raise self._forbids("min_rows", f"sending its {request.sends} over so few rows")
        if isinstance(request, OverGroups):
            return replace(request, min_rows=fewest)  # type: ignore[type-var]
        if isinstance(request, Train) and 0 < request.work.loss_rows < fewest:
            return replace(request, work=replace(request.work, loss_rows=fewest))
        if isinstance(request, Hessian):
            return replace(request, min_rows=1 if job.secure else fewest)
        if isinstance(request, ScoreSubgroups):
            return replace(request, min_rows=fewest, coarse=self.given is not None)
        if isinstance(request, ListSubgroups | SumTargets):
            return replace(request, min_rows=fewest)
        return request

    def replies(self, replies: list[Any]) -> bool:
        """Take out, in place, the figures over too few rows. Says whether some of its scores went."""
        if self.given is None:
            return False
        withholding.group_histograms(replies, max(self.given.min_rows, FEWEST_IN_A_BIN))
        return withholding.withhold_by_class(replies, self.given.min_rows)

    def _admit_trees(self, job: Job) -> None:
        if self.policy.trees_require_secure and not job.secure:
            remedy = "pass --secure, or leave out --model"
            raise self._forbids("trees_require_secure", "boosted trees without --secure", remedy)

    def _forbids(self, key: str, what: str, remedy: str = "") -> RefusedError:
        return RefusedError(f"forbids {what} ({self.policy.cite(key)}){f': {remedy}' * bool(remedy)}")
