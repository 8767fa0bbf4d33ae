"""The first round: sites describe their rows, and the server works out what all of them will use."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evenfed.data.bounds import is_wild
from evenfed.data.checks.clients import site_differences
from evenfed.data.checks.codings import MOST_VALUES
from evenfed.data.encoder import Encoder
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums, merge, own_bounds
from evenfed.errors import InputError, did_you_mean, some_names
from evenfed.exchange import Roster, Vector
from evenfed.exchange.checks import MALFORMED, NOT_FINITE, WRONG_COUNT, InvalidReply, expect, expect_array
from evenfed.exchange.secure import Masked, check_key, check_roster
from evenfed.families.family import plan_model, scales_target
from evenfed.labels import folded
from evenfed.options.train import LearningOptions
from evenfed.packing import digest
from evenfed.registry import TASKS
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.messages import Agreement, Columns, Describe, Description, Job, base_of, read_sums
from evenfed.sites.quorum import Faults, Replies, Sites, screen_setup
from evenfed.sites.secure_setup import add_up, check_contributors
from evenfed.tasks.task import Task, usual_task


class SchemaAgreement:
    """What the sites say that they hold. A site that cannot serve the job is named before any training."""

    def __init__(self, sites: Sites, job: Job, is_first: bool = True) -> None:
        if is_first:  # and not a fold's
            sites.await_all()
        self.sites, self.job = sites, job
        self.descriptions: Replies = {}
        self._wanted: tuple[str, ...] | None = None
        self._has_hidden = False  # some site allows only some columns
        self._masked: Masked | None = None
        each = self._describe_all()
        if is_first and not self._has_hidden:
            _check_dropped(job, each)
        if mixed := _codes_or_words(each, [self.descriptions[name].coded for name in sites.names]):
            categorical = (*job.reading.get("categorical", ()), *mixed)  # as they would be in one table
            self.job = replace(job, reading=job.reading | {"categorical": categorical})
            each = self._describe_all()
        self.task = _agreed_task(job, sites.names, each)
        self.sums = merge(each, sites.names)
        if job.secure:
            self._masked, self.sums = add_up(sites, self.job, self.descriptions)
        else:
            for _ in range(2):  # a small site's answer can widen the bounds once more
                if calls := self._second_calls(each):
                    each = self._ask(calls)
                    self.sums = merge(each, sites.names)
        self.roster = Roster(sites.names, np.array([self.descriptions[name].counts for name in sites.names]))
        if job.secure:
            told = {name: self.descriptions[name] for name in sites.names}
            self.warnings = check_contributors(told, self.sums)
        else:
            self.warnings = site_differences(sites.names, each, self.sums)

    def _describe_all(self) -> list[Sums]:
        """A site names no column that it leaves out, until it hears that another site brings it."""
        sites = self.sites
        self._hear(dict.fromkeys(sites.names, Describe(sites.run, self.job, self._wanted)))
        replies = {name: self.descriptions[name] for name in sites.names}
        unsure = {name for name, reply in replies.items() if isinstance(reply, Columns)}
        used = {
            name: one.names if name in unsure else read_sums(one).schema.features
            for name, one in replies.items()
        }
        wanted = {folded(column): column for columns in used.values() for column in columns}
        again = [
            name for name, own in used.items() if name in unsure or wanted.keys() - set(map(folded, own))
        ]
        self._has_hidden |= bool(unsure)
        if self._wanted is not None or not again:
            return self._ask({})
        self._wanted = tuple(wanted.values())
        return self._ask(dict.fromkeys(again, Describe(sites.run, self.job, self._wanted)))

    def _hear(self, calls: dict[str, Describe]) -> None:
        descriptions, faults = self.sites.ask(calls, partial(screen_descriptions, calls))
        self.descriptions |= descriptions
        self.sites.go_on_without(list(faults))

    def _ask(self, calls: dict[str, Describe]) -> list[Sums]:
        """Every site's sums, once these have answered."""
        if calls:
            self._hear(calls)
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
                calls[name] = Describe(self.sites.run, self.job, self._wanted, bounds)
        return calls

    def fingerprint(self) -> dict[str, str]:
        """A hash of each site's counts and sums, to tell whether a run can be resumed."""
        told = {name: self.descriptions[name] for name in self.sites.names}
        hashes = {name: digest((one.counts, one.sums)) for name, one in told.items()}
        found = {f"rows at {name}": hashes.get(name, "") for name in sorted([*hashes, *self.sites.absent])}
        return found | ({"sums over all sites": digest(self.sums)} if self.job.secure else {})

    def guess(self, task: Task) -> Vector:
        """The outputs that suit all training rows best, if every row gets the same."""
        if (counts := self.sums.classes) is None:
            return task.no_skill_of(self.sums.target.mean)
        return task.no_skill(
            np.repeat(np.arange(len(counts)), [counts[label] for label in task.classes or ()])
        )

    def open_sites(self) -> list[str]:
        """Those that let the others see their scores."""
        return [name for name in self.sites.names if self.descriptions[name].shares_scores is True]

    def agree(
        self, options: LearningOptions, kind: type[FlowerBackend] = FlowerBackend
    ) -> tuple[Any, Encoder]:
        """A back end of the given kind on these sites, and the encoder that they all use."""
        plan = plan_model(options, self.sums.schema, self.sums.shape, self.task)
        encoder = Encoder.fit(
            self.sums,
            self.task,
            standardize=options.standardize,
            form=plan.form,
            scale_target=scales_target(options),
        )
        metric = self.task.choose_metric(options.metric_name)
        name = str(self.job.model if self.job.brings_code else plan.model)
        model = plan.family.build(plan.model, encoder, options)
        agreement = Agreement(self.job, encoder.to_json(), name, plan.family.name, base=base_of(model))
        backend = kind(self.sites, agreement, self.roster, model, encoder.task, metric)
        if self._masked:
            check_roster(self.roster)
            backend.aggregator = self._masked
        return backend, encoder


def screen_descriptions(calls: dict[str, Describe], replies: Replies) -> Faults:
    def check(name: str, reply: Any) -> None:
        if isinstance(reply, Columns) and calls[name].wanted is None:
            list(map(folded, reply.names))
        else:
            _check_description(reply, calls[name].job)

    return screen_setup(check, replies)


def _check_description(reply: Any, job: Job) -> None:
    expect(reply, Description)
    list(map(folded, reply.coded))
    if job.secure:
        check_key(reply.key)
    expect(reply.notes, int)
    expect(reply.min_rows, int)
    sums = read_sums(reply)
    expect(sums, Sums)
    expect(sums.wild, int)
    counts = [*expect_array(reply.counts, (3,), np.int64), sums.rows, sums.largest, *sums.tokens.values()]
    counts += [count for named in (*sums.levels.values(), sums.classes or {}) for count in named.values()]
    schema = sums.schema
    numbers = len(schema.names(*NUMBER_ROLES) if schema.kind == "table" else sums.numbers.count)
    summed = TASKS[job.reading["task"]].summed if "task" in job.reading else 1
    for moments, width in ((sums.numbers, numbers), (sums.target, summed)):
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


def _codes_or_words(each: list[Sums], coded: list[tuple[str, ...]]) -> list[str]:
    """The columns that hold a few words at some sites, and two codes, such as 0 and 1, at all others."""
    words: dict[str, bool] = {}
    codes: dict[str, bool] = {}
    for sums, own in zip(each, coded, strict=True):
        for name, levels in sums.levels.items():
            words[folded(name)] = words.get(folded(name), True) and len(levels) <= MOST_VALUES
        for name in sums.schema.names(*NUMBER_ROLES):
            codes[folded(name)] = codes.get(folded(name), True) and name in own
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
