"""The first round: sites describe their rows, and the server works out what all of them will use."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums, merge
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
        self.descriptions, faults = sites.ask(dict.fromkeys(sites.names, Describe(job)), _screen)
        sites.go_on_without(list(faults))
        self.roster = Roster(sites.names, np.array([self.descriptions[name].counts for name in sites.names]))
        each = [read_sums(self.descriptions[name]) for name in sites.names]
        _check_dropped(job, each)
        self.task = _agreed_task(job, sites.names, each)
        self.sums = merge(each, sites.names)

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
        agreement = Agreement(
            self.job,
            encoder.to_json(),
            name,
            plan.family.name,
        )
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
    if min(counts) < 0 or not reply.counts[0] <= sums.rows <= reply.counts[:2].sum():
        raise InvalidReply(WRONG_COUNT)
    merge([sums])


def _check_dropped(job: Job, each: list[Sums]) -> None:
    """A site need not have a column in order to drop it, but one that no site has was mistyped."""
    known = {column.name for sums in each for column in sums.schema.columns}
    for name in job.reading.get("drop", ()):
        if not {folded(name), f"column_{name}"} & set(map(folded, known)):
            raise InputError(f'No site has a column "{name}", which --drop names.{did_you_mean(name, known)}')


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
