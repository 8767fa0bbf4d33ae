"""What a server can make of the messages of a secure run."""

import json
from dataclasses import fields, is_dataclass
from hashlib import sha256

import numpy as np
from scipy.stats import chisquare

from evenfed.exchange.masks import MaskedTerm, lift
from evenfed.metrics.histogram import Histogram
from evenfed.packing import pack, records_in
from evenfed.sites.messages import Description, Open, read_message, read_sums


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    return [one for entry in value for one in arrays_in(entry)] if isinstance(value, list | tuple) else []


def seeds_opened(calls, replies):
    """By the sealed seed. `calls` and `replies` are pairs of a site and a payload, in the same order."""
    opened = {}
    for (_, call), (_, reply) in zip(calls, replies, strict=True):
        if isinstance(call := read_message(call), Open):
            opened |= dict(zip(call.seeds, read_message(reply), strict=True))
    return opened


def without_own_mask(term, opened):
    """Takes it off if the server can, and says whether it could."""

    def ask(calls):
        return {key: [opened[one] for one in own] for key, own in calls.items() if own[0] in opened}

    return lift([term], ask)


def assert_only_masked_vectors(calls, replies):
    """Returns the number of masked terms."""
    messages, opened = [read_message(payload) for _, payload in replies], seeds_opened(calls, replies)
    for message in messages:
        if isinstance(message, Description):
            sums = read_sums(message)
            assert not np.concatenate([sums.numbers.mean, sums.numbers.squares, sums.target.mean]).any()
            tables = *sums.levels.values(), sums.classes or {}, dict(enumerate(sums.numbers.count))
            assert {count for table in tables for count in table.values()} <= {0, 1}
        elif hasattr(message, "replies"):
            # What is listed by site has a row for the site, or for each class of its test rows.
            for array in arrays_in(message.replies):
                assert array.dtype == np.uint64 or (len(array) <= 2 and array.size <= 10), array
            assert not records_in(message.replies, Histogram)
    terms = records_in(messages, MaskedTerm)
    assert len(set(opened.values())) == sum(without_own_mask(term, opened) for term in terms)
    # Even with all seeds known, each byte of a number is uniform, the highest included.
    for place in (0, 7):
        found = np.concatenate([term.words[-1, :2000] for term in terms]).view(np.uint8)[place::8]
        assert chisquare(np.bincount(found, minlength=256)).pvalue > 1e-6
    # Two terms under one mask would agree in their highest bits, which hold nothing else.
    assert len({tuple(term.words[-1, :3] >> 44) for term in terms}) == len(terms)
    return len(terms)


def assert_record_matches(folder, payloads):
    lines = [json.loads(line) for line in (folder / "sent.jsonl").read_text().splitlines()]
    # The link's own probes of a slow site get its name, and the run never sees those.
    name = sha256(pack(folder.name)).hexdigest()
    lines = [line for line in lines if (line["kind"], line["sha256"]) != ("name", name)]
    assert [(line["bytes"], line["sha256"]) for line in lines] == [
        (len(payload), sha256(payload).hexdigest()) for payload in payloads
    ]
    assert [line["masked"] for line in lines] == [
        bool(records_in(read_message(payload), MaskedTerm)) for payload in payloads
    ]
    return lines
