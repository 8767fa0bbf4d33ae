"""A site's rows for one job, and what it says of them before training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.data.checks.cells import cell_warnings
from evenfed.data.checks.codings import Tally
from evenfed.data.checks.repeats import repeat_warnings
from evenfed.data.checks.targets import target_warnings
from evenfed.data.checks.unseen import unseen_warnings
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.data.prepare import arrange
from evenfed.data.prepared import Prepared
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.split import assign_parts, has_validation_share
from evenfed.data.sums import Sums, measure, own_bounds, training_rows
from evenfed.exchange.fixed_point import Words
from evenfed.exchange.secure import PublicKey
from evenfed.labels import folded
from evenfed.options.deploy import SITE_MATTERS
from evenfed.sites import setup_sums
from evenfed.sites.folds import in_fold
from evenfed.sites.gate import Gate, Held, RefusedError
from evenfed.sites.messages import AddUp, Describe, Description, Job, packed_sums, read_sums
from evenfed.sites.policy import ALL

Read = Callable[[dict[str, Any]], Federation]  # a site's rows, given `keywords_of` a job


@dataclass(frozen=True, eq=False)
class OwnRows:
    job: Job
    gate: Gate
    read: Federation
    kept: Federation  # without what is `held` back
    parts: np.ndarray
    held: Held

    @property
    def measured(self) -> int:
        return len(training_rows(self.kept, self.parts))

    def columns(self) -> tuple[str, ...]:
        return self.kept.schema.features

    def warnings(self) -> list[str]:
        """They may quote cells, so they stay at the site."""
        of_target = target_warnings(self.read, training_rows(self.read, self.parts))
        return [
            *of_target,
            *repeat_warnings(self.read, self.parts, self.job.learning["seed"]),
            *self.read.warnings,
        ]

    def withheld(self) -> list[str]:
        cited, held = self.gate.policy.cite("min_rows"), "; ".join(self.held.values())
        return [f"Too few rows stand behind these, so they are left out ({cited}): {held}."] if held else []

    def description(self, call: Describe, notes: int = 0, key: PublicKey | None = None) -> Description:
        sums = self._sums(call.bounds)
        told = self.gate.sums(sums, None if call.bounds is None else self._sums(None), self.job)
        # Of the columns that it leaves out, only those whose names the server has already.
        asked = {folded(name) for name in (*(call.wanted or ()), *self.job.reading.get("drop", ()))}
        asked |= {f"column_{name}" for name in asked}
        columns = tuple(
            one
            for one in told.schema.columns
            if one.role != "dropped"
            or (folded(one.name) in asked and self.gate.policy.allows("columns", one.name))
        )
        coded = tuple(
            name
            for index, name in enumerate(sums.schema.names(*NUMBER_ROLES))
            if Tally.of_two_codes(sums.numbers.pick(np.array([index]))) is not None
        )
        counts = np.array(
            [np.count_nonzero(self.parts == part) for part in (TRAIN, VALIDATION, TEST)], np.int64
        )
        told = replace(told, schema=replace(told.schema, columns=columns))
        policy = self.gate.policy
        return Description(counts, packed_sums(told), notes, coded, policy.share_scores, policy.min_rows, key)

    def encoded(self, encoder: Encoder, say: Callable[[str], None]) -> Prepared:
        """What is odd about them is said here. The server hears only that there is something."""
        (name,), remarks = self.kept.clients, []
        far = cell_warnings(self.kept, training_rows(self.kept, self.parts), encoder)
        unlike = unseen_warnings(self.kept, encoder) if self.job.held_out else []
        for warning in (*far, *unlike):
            say(f"Warning: {warning}")
        if far and encoder.vocabulary:
            remarks.append(f'"{name}" has texts that are cut after {encoder.source_shape[0]} words.')
        elif far:
            remarks.append(
                f'"{name}" has cells far from all others. Its own terminal says how they were read.'
            )
        if unlike:
            remarks.append(
                f'"{name}" has categories or units unlike those of training. Its terminal says which.'
            )
        prepared = arrange(replace(self.kept, warnings=tuple(remarks)), self.parts, encoder)
        return self.gate.encoded(prepared, self.held, name)

    def addend(self, call: AddUp) -> tuple[Words, np.ndarray]:
        """Its term of the set-up sums, and its bounds in the agreed order."""
        agreed, schema = read_sums(call), self.kept.schema
        sums = self._sums(own_bounds(agreed.bounds, agreed.schema, schema) if agreed.bounds.size else None)
        if sums.classes:  # one that it has not named has no rows
            sums = replace(sums, classes={label: rows for label, rows in sums.classes.items() if rows})
        try:
            words = setup_sums.term(sums, agreed, len(call.members.keys))
        except OverflowError:
            raise RefusedError(
                "has a number that is too large for a secure sum: correct or rescale it"
            ) from None
        return words, own_bounds(sums.bounds, schema, agreed.schema)

    def _sums(self, bounds: np.ndarray | None) -> Sums:
        return measure(self.kept, self.parts, values=not self.job.brings_code, others=bounds)


def keywords_of(job: Job, gate: Gate) -> dict[str, Any]:
    """For reading the site's file."""
    # How a file was saved is not for the server to say: another header line would turn cells into names.
    reading = {name: value for name, value in job.reading.items() if name not in SITE_MATTERS}
    allowed, public = gate.policy.columns, job.guarantee and job.guarantee.schema
    return reading | {"allowed": None if allowed == ALL else allowed, "public": public}


def own_rows(read: Read, job: Job, gate: Gate) -> OwnRows:
    rows, thin = in_fold(gate.columns_of(read(keywords_of(job, gate))), job, gate)
    carve = job.needs_validation and not has_validation_share(rows)
    parts = assign_parts(rows, job.learning["seed"], need_validation=carve)
    kept, parts, held = gate.rows_of(rows, parts, job)
    return OwnRows(job, gate, rows, kept, parts, held | thin)
