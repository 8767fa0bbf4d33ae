"""The first round: sites describe their rows, and the server works out what all of them will use."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.bounds import is_wild
from evenfed.data.checks.clients import site_differences
from evenfed.data.checks.codings import MOST_VALUES, Tally
from evenfed.data.encoder import Encoder
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums, merge, own_bounds
from evenfed.errors import InputError, did_you_mean, some_names
from evenfed.exchange import Roster
from evenfed.exchange.checks import (
    MALFORMED,
    NOT_FINITE,
    WRONG_COUNT,
    InvalidReply,
    Refusal,
    expect,
    expect_array,
)
from evenfed.families.family import plan_model
from evenfed.labels import folded
from evenfed.options.train import LearningOptions
from evenfed.packing import digest
from evenfed.registry import TASKS
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.messages import Agreement, Describe, Description, Job, read_sums
from evenfed.sites.quorum import Faults, Replies, Sites, listed
from evenfed.tasks.task import Task, usual_task


class SchemaAgreement:
    """What the sites say that they hold. A site that cannot serve the job is named before any training."""

    def __init__(self, sites: Sites, job: Job) -> None:
        sites.await_all()
        self.sites, self.job = sites, job
        self.descriptions: Replies = {}
        each = self._ask(dict.fromkeys(sites.names, Describe(job)))
        _check_dropped(job, each)
        if mixed := _codes_or_words(each):  # categories, as they would be in one table
            categorical = (*job.reading.get("categorical", ()), *mixed)
            self.job = replace(job, reading=job.reading | {"categorical": categorical})
            each = self._ask(dict.fromkeys(sites.names, Describe(self.job)))
        self.task = _agreed_task(job, sites.names, each)
        self.sums = merge(each, sites.names)
        for _ in range(2):  # a small site's answer can widen the bounds once more
            if calls := self._second_calls(each):
                each = self._ask(calls)
                self.sums = merge(each, sites.names)
        self.roster = Roster(sites.names, np.array([self.descriptions[name].counts for name in sites.names]))
        self.warnings = site_differences(sites.names, each, self.sums)

    def _ask(self, calls: dict[str, Describe]) -> list[Sums]:
        """Every site's sums, once these have answered."""
        descriptions, faults = self.sites.ask(calls, _screen)
        self.descriptions |= descriptions
        self.sites.go_on_without(list(faults))
        return [read_sums(self.descriptions[name]) for name in self.sites.names]

    def _second_calls(self, each: list[Sums]) -> dict[str, Describe]:
        """For the sites where all sites' bounds may make other cells wild than their own did."""
        calls = {}
        for name, sums in zip(self.sites.names, each, strict=True):
            if not sums.bounds.size:
                continue
            bounds, numbers = own_bounds(self.sums.bounds, self.sums.schema, sums.schema), sums.numbers
            reach = np.sqrt(numbers.squares) * [[-1], [1]]  # no cell is further from the mean
            unsure = np.isnan(sums.bounds) & (numbers.count > 0) & is_wild(numbers.mean + reach, bounds)
            if unsure.any() or (sums.wild and not np.array_equal(bounds, sums.bounds, equal_nan=True)):
                calls[name] = Describe(self.job, bounds)
        return calls

    def fingerprint(self) -> dict[str, str]:
        """A hash of each site's counts and sums, to tell whether a run can be resumed."""
        hashes = {name: digest(replace(self.descriptions[name], notes=0)) for name in self.sites.names}
        return {f"rows at {name}": hashes.get(name, "") for name in sorted([*hashes, *self.sites.absent])}

    def agree(
        self, options: LearningOptions, kind: type[FlowerBackend] = FlowerBackend
    ) -> tuple[Any, Encoder]:
        """A back end of the given kind on these sites, and the encoder that they all use."""
        plan = plan_model(options, self.sums.schema, self.sums.shape, self.task)
        encoder = Encoder.fit(self.sums, self.task, standardize=options.standardize, form=plan.form)
        metric = self.task.choose_metric(options.metric)
        name = str(self.job.model if self.job.brings_code else plan.model)
        agreement = Agreement(self.job, encoder.to_json(), name, plan.family.name)
        model = plan.family.build(plan.model, encoder, options)
        return kind(self.sites, agreement, self.roster, model, encoder.task, metric), encoder


def _screen(replies: Replies) -> Faults:
    if refusals := {name: reply.reason for name, reply in replies.items() if isinstance(reply, Refusal)}:
        raise InputError(f"Training cannot start: {listed(refusals)}.")
    faults = {}
    for name, reply in replies.items():
        try:
            _check_description(reply)
        except InvalidReply as error:
            faults[name] = str(error)
        except (ValueError, TypeError, AttributeError, IndexError):
            faults[name] = MALFORMED
    return faults


def _check_description(reply: Any) -> None:
    expect(reply, Description)
    expect(reply.notes, int)
    sums = read_sums(reply)
    expect(sums, Sums)
    expect(sums.wild, int)
    counts = [*expect_array(reply.counts, (3,), np.int64), sums.rows, sums.largest, *sums.tokens.values()]
    counts += [count for named in (*sums.levels.values(), sums.classes or {}) for count in named.values()]
    schema = sums.schema
    numbers = len(schema.names(*NUMBER_ROLES) if schema.kind == "table" else sums.numbers.count)
    for moments, width in ((sums.numbers, numbers), (sums.target, 1)):
        counts += expect_array(moments.count, (width,), np.int64).tolist()
        # Infinite squares are left for the encoder, which names the column that is too large.
        if np.isnan(expect_array(moments.mean, (width,))).any():
            raise InvalidReply(NOT_FINITE)
        if not (expect_array(moments.squares, (width,)) >= 0).all():
            raise InvalidReply(NOT_FINITE)
    low, high = expect_array(sums.bounds, (2, numbers if schema.kind == "table" or sums.bounds.size else 0))
    if (low >= high).any():
        raise InvalidReply(MALFORMED)
    if min(counts) < 0 or not reply.counts[0] <= sums.rows <= reply.counts[:2].sum():
        raise InvalidReply(WRONG_COUNT)
    merge([sums])


def _check_dropped(job: Job, each: list[Sums]) -> None:
    """A site need not have a column in order to drop it, but one that no site has was mistyped."""
    known = {column.name for sums in each for column in sums.schema.columns}
    for name in job.reading.get("drop", ()):
        if not {folded(name), f"column_{name}"} & set(map(folded, known)):
            raise InputError(f'No site has a column "{name}", which --drop names.{did_you_mean(name, known)}')


def _codes_or_words(each: list[Sums]) -> list[str]:
    """The columns that hold a few words at some sites, and two codes, such as 0 and 1, at all others."""
    words: dict[str, bool] = {}
    codes: dict[str, bool] = {}
    for sums in each:
        for name, levels in sums.levels.items():
            words[folded(name)] = words.get(folded(name), True) and len(levels) <= MOST_VALUES
        for index, name in enumerate(sums.schema.names(*NUMBER_ROLES)):
            is_coded = Tally.of_two_codes(sums.numbers.pick(np.array([index]))) is not None
            codes[folded(name)] = codes.get(folded(name), True) and is_coded
    return [name for name, few in words.items() if few and codes.get(name)]


def _agreed_task(job: Job, names: tuple[str, ...], each: list[Sums]) -> type[Task]:
    """A small site may have so few whole numbers in its target that they look like classes."""
    numeric = [name for name, sums in zip(names, each, strict=True) if sums.classes is None]
    if 0 < len(numeric) < len(names):
        others = some_names(name for name in names if name not in numeric)
        raise InputError(
            f"The target reads as a number at {some_names(numeric)}, and as classes at {others}. "
            "Pass --task regression or --task classification."
        )
    return TASKS[job.reading["task"]] if "task" in job.reading else usual_task(has_labels=not numeric)
