"""The server's side of a secure run's start: sites' keys, and their set-up sums under masks."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evenfed.data.bounds import widest
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums, agreed_numbers, merge
from evenfed.errors import InputError, some_names
from evenfed.exchange.aggregator import FEWEST_MEMBERS
from evenfed.exchange.checks import MALFORMED, InvalidReply, expect, expect_array, expect_list
from evenfed.exchange.masks import Sealed, check_term, total
from evenfed.exchange.secure import Masked
from evenfed.labels import class_key, folded
from evenfed.sites import setup_sums
from evenfed.sites.messages import Addend, AddUp, Job, Open, packed_sums, read_sums
from evenfed.sites.quorum import Faults, Replies, Sites, screen_setup

_SEED = re.compile("[0-9a-f]{64}")
_MOST_WIDENINGS = 2


def aggregator_of(sites: Sites, replies: Replies) -> Masked:
    """From the replies that hold the sites' keys."""
    return Masked(
        {name: replies[name].key for name in sites.names}, partial(open_seeds, sites), sites.sum_numbers
    )


def add_up(sites: Sites, job: Job, descriptions: Replies) -> tuple[Masked, Sums]:
    """The run's aggregator, and the sums of the sites that go on. A sum that is taken again stays masked."""
    masked = aggregator_of(sites, descriptions)
    bounds: list[np.ndarray] = []
    widenings = 0
    while True:
        agreed = merge([read_sums(descriptions[name]) for name in sites.names], sites.names)
        agreed = replace(agreed, bounds=widest(np.array([agreed.bounds, *bounds])))
        call = AddUp(sites.run, job, packed_sums(agreed), masked.members(sites.names))
        replies, faults = sites.ask(dict.fromkeys(sites.names, call), partial(_screen, agreed))
        sites.go_on_without(list(faults))
        bounds = [] if faults else [reply.bounds for reply in replies.values()]
        wider = widest(np.array([agreed.bounds, *bounds]))
        if not np.array_equal(wider, agreed.bounds, equal_nan=True) and widenings < _MOST_WIDENINGS:
            widenings += 1
        elif not faults:
            break
    masked.keys = {name: masked.keys[name] for name in sites.names}
    terms = [reply.term for reply in replies.values()]
    masked.lift(terms)
    return masked, setup_sums.filled(replace(agreed, bounds=wider), total(terms))


def check_contributors(descriptions: Replies, agreed: Sums) -> list[str]:
    """A sum hides little of what few rows or sites have. Refuse such a class, and warn of such columns."""
    outlines = {name: read_sums(one) for name, one in descriptions.items()}
    for name, own in outlines.items():
        fewest, kind = descriptions[name].min_rows, agreed.schema.kind
        has = {class_key(label, kind) for label in own.classes or ()}
        for label, rows in (agreed.classes or {}).items():
            if 0 < rows < fewest and class_key(label, kind) in has:
                raise InputError(
                    f"Training cannot start: all sites together have fewer training rows of the class "
                    f'"{label}" than the policy of "{name}" allows (min_rows = {fewest}), and sums would '
                    "give them away. Merge that class with another, or take its rows out."
                )
    filled = np.sum([agreed_numbers(one, agreed.schema).count > 0 for one in outlines.values()], axis=0)
    numbers = zip(agreed.schema.names(*NUMBER_ROLES), filled, strict=False)
    columns = [name for name, sites in numbers if 0 < sites < FEWEST_MEMBERS]
    levels = Counter(
        (folded(name), level)
        for one in outlines.values()
        for name, own in one.levels.items()
        for level in own
    )
    thin = {name for (name, _), sites in levels.items() if sites < FEWEST_MEMBERS}
    columns += [name for name in agreed.levels if folded(name) in thin]
    few = [f"the cells, or some categories, of {some_names(columns)}"] * bool(columns)
    few += ["test rows"] * bool(0 < sum(one.counts[2] > 0 for one in descriptions.values()) < FEWEST_MEMBERS)
    return [f"Fewer than three sites have {what}, so secure sums hide little of those." for what in few]


def _screen(agreed: Sums, replies: Replies) -> Faults:
    def check(name: str, reply: Any) -> None:
        expect(reply, Addend)
        check_term(reply.term, setup_sums.WORDS, setup_sums.width(agreed))
        expect(reply.term.words, np.ndarray)
        expect_array(reply.bounds, agreed.bounds.shape)

    return screen_setup(check, replies)


def open_seeds(sites: Sites, seeds: dict[str, list[Sealed]], patient: bool) -> Replies:
    """A site that does not answer here is no loss, since its term has come."""

    def screen(replies: Replies) -> Faults:
        return {name: MALFORMED for name, reply in replies.items() if not _are_seeds(reply, len(seeds[name]))}

    calls = {name: Open(sites.run, own) for name, own in seeds.items()}
    return sites.ask_once(calls, screen, {} if patient else None)[0]


def _are_seeds(reply: Any, count: int) -> bool:
    try:
        return all(isinstance(seed, str) and _SEED.fullmatch(seed) for seed in expect_list(reply, count))
    except InvalidReply:
        return False
