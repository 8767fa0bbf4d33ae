"""`evenfed deploy preview`: what a run would take from a site's file. It is made by the code that replies."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from evenfed.data.leaf import leaf_path
from evenfed.data.parts import LEFT_OUT, TEST
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums
from evenfed.data.tables import load_table
from evenfed.data.tables.table import Table
from evenfed.deploy.folders import PEERS, SiteFolder, policy_of
from evenfed.deploy.order import job_for
from evenfed.deploy.peers import Peers
from evenfed.deploy.site import site_on_file
from evenfed.errors import InputError, choose_from, counted, did_you_mean, some_names
from evenfed.exchange.subgroup_names import groupings
from evenfed.exchange.suppression import reported
from evenfed.metrics.histogram import FEWEST_IN_A_BIN
from evenfed.options import DataOptions, TrainOptions
from evenfed.options.data import FileOptions
from evenfed.options.deploy import PreviewOptions, SiteOptions
from evenfed.privacy.accountant import epsilon_of
from evenfed.registry import FAMILIES
from evenfed.sites.description import OwnRows, own_rows
from evenfed.sites.gate import WITH_TREES, Gate
from evenfed.sites.ledger import read_spent, total_spent
from evenfed.sites.messages import Describe, Description, read_sums
from evenfed.sites.policy import ALL, FILE, SETTINGS, Policy
from evenfed.sites.record import FILE as RECORD

_MOST_WORDS = 200  # of a text's vocabulary that are shown


def preview(path: Path, file: Path, reading: DataOptions, chosen: PreviewOptions) -> list[str]:
    """Lines for the terminal. Nothing is sent or written, and a run that the policy forbids is an error."""
    name, policy = SiteFolder(path).name, policy_of(path)
    if policy.max_epsilon < math.inf:
        return _private_only(name, path, policy)
    saved = FileOptions(**{one.name: getattr(reading, one.name) for one in fields(FileOptions)})
    is_table, table = not leaf_path(file), cache(partial(load_table, file, saved))
    guessed = reading.target is None and is_table
    if guessed:
        allowed = [one for one in table().columns if policy.allows(policy.target_key, one)]
        reading = replace(reading, target=allowed[-1] if allowed else None)
    secure = chosen.secure or policy.require_secure
    job = job_for(reading, TrainOptions(model=chosen.model, secure=secure, seed=chosen.seed), True)
    gate = Gate(replace(policy, require_approval=False), path)
    gate.admit(job)
    models = [model for family in FAMILIES.values() for model in family.models]
    if chosen.model and chosen.model not in models:
        raise InputError(f'There is no model "{chosen.model}".{choose_from(chosen.model, models)}')
    site = site_on_file(name, path, file, saved, SiteOptions(share_names=chosen.share_names), print)
    rows = own_rows(site.read, job, gate)
    told = rows.description(Describe("", job, ()))
    sums = read_sums(told)
    predicts = f' that predicts "{reading.target}"{" (choose another with --target)" * guessed}'
    sections = {
        "At the start, the server would see:": _at_start(told, sums, secure),
        "In each round, it would see:": _in_rounds(rows, secure, job.model in WITH_TREES, Peers(path)),
        **(
            {"At the end, by subgroup, it would see:": _by_subgroup(rows, secure)} if reading.subgroup else {}
        ),
        "This would stay here:": _staying(rows, sums),
    }
    mode = "with --secure" if secure else "without --secure"
    lines = [f'What would leave "{name}" in a run {mode}{predicts * bool(reading.target)}.']
    if is_table:
        lines += _unmatched(table(), reading, policy)
    if read_spent(path):
        sections["Runs with --epsilon:"] = _spending(path, policy)
    return _laid_out(lines, sections, path, policy)


def _private_only(name: str, path: Path, policy: Policy) -> list[str]:
    """What leaves is then the same for any file."""
    shares = Gate(policy, path).shares_noise(Peers(path).are_checked)
    seen = [
        "whether this site can read the columns of the run's schema",
        "with noise: counts of rows and classes, columns' means and spreads, gradients, losses and scores",
        "under --secure, means, spreads and gradients only as sums over all sites, "
        + ("to which it adds a share of the noise" if shares else "to which it adds all the noise"),
    ]
    sections = {"The server would see:": seen, "Runs with --epsilon:": _spending(path, policy)}
    return _laid_out([f'"{name}" serves only runs with --epsilon.'], sections, path, policy)


def _spending(path: Path, policy: Policy) -> Iterator[str]:
    runs = read_spent(path)
    for name, run in runs.items():
        yield f"{run.get('began')}: ε = {epsilon_of(total_spent({name: run}), policy.delta):.3g}"
    spent = epsilon_of(total_spent(runs), policy.delta)
    yield f"all together have spent ε = {spent:.3g} at δ = {policy.delta:g}"


def _laid_out(
    lines: list[str], sections: Mapping[str, Iterable[str]], path: Path, policy: Policy
) -> list[str]:
    says = f"{path / FILE} says:" if policy.lines else f"{path} has no {FILE}, and so keeps to this:"
    for heading, entries in {says: map(policy.setting, SETTINGS), **sections}.items():
        lines += ["", heading, *(f"  {entry}" for entry in entries)]
    return [*lines, "", f"Nothing was sent. Once the site has joined, {path / RECORD} lists every reply."]


def _unmatched(table: Table, reading: DataOptions, policy: Policy) -> Iterator[str]:
    lists = {
        "--drop": reading.drop,
        policy.cite("targets"): policy.targets,
        policy.cite("columns"): policy.columns,
    }
    for place, names in lists.items():
        for name in () if names == ALL else names:
            if table.find(name) is None:
                hint = did_you_mean(name, table.columns)
                yield f'Warning: the file has no column "{name}" ({place}).{hint}'


def _at_start(told: Description, sums: Sums, secure: bool) -> Iterator[str]:
    def named(counts: dict, most: int | None = None) -> str:
        shown = [f'"{name}"' + f" ({count:,})" * (not secure) for name, count in list(counts.items())[:most]]
        return ", ".join(shown) + f" and {len(counts) - len(shown):,} more" * (len(shown) < len(counts))

    def figures(count: int, mean: float, spread: float) -> str:
        if not count or secure:
            return "its name" if count else "its name, and no cell"
        return f"{counted(int(count), 'cell')}, mean {mean:.6g}, standard deviation {spread:.6g}"

    yield "rows: {:,} for training, {:,} for validation and {:,} for testing".format(*told.counts)
    target = "".join(f' "{name}"' for name in sums.schema.names("target"))
    of_target, *beside = map(figures, sums.target.count, sums.target.mean, sums.target.spread())
    if sums.schema.names("event"):
        of_target, beside = "its name, and no time", [of_target]
    yield f"target{target}: {f'the classes {named(sums.classes)}' if sums.classes else of_target}"
    for role in ("event", "exposure"):
        yield from (f'{role} "{name}": {beside[0]}' for name in sums.schema.names(role))
    columns = [one for one in sums.schema.columns if one.role in NUMBER_ROLES]
    numbers = zip(
        columns, sums.numbers.count, sums.numbers.mean, sums.numbers.spread(), sums.bounds.T, strict=False
    )
    for column, count, mean, spread, (low, high) in numbers:
        size = f"; a typical size of {column.typical:g}" * bool(column.typical)
        bounds = f"; no ordinary cell is outside {low:g} to {high:g}" * bool(high - low < float("inf"))
        yield f'{column.role} "{column.name}": {figures(count, mean, spread)}{size}{bounds}'
    if not columns and len(sums.numbers.count) and not secure:
        yield f"the count, mean and standard deviation of each of a row's {len(sums.numbers.count):,} numbers"
    if sums.largest:
        yield f"the largest whole number in its training rows, {sums.largest:,}"
    for name, levels in sums.levels.items():
        yield f'category "{name}": {named(levels) or "its name, and no value"}'
    if sums.tokens:
        yield f"the text's {sums.schema.kind}: {named(sums.tokens, _MOST_WORDS)}"
    if others := sums.schema.names("group", "split", "dropped"):
        yield f"the names {some_names(others, len(others))}, which the run itself gives"
    if told.coded:
        yield f"that these columns hold at most two codes: {some_names(told.coded, len(told.coded))}"
    if secure:
        yield "counts, means and standard deviations only as sums over all sites"


def _in_rounds(rows: OwnRows, secure: bool, trees: bool, peers: Peers) -> Iterator[str]:
    policy, task = rows.gate.policy, rows.kept.learning_task
    yield "this site's losses and scores, with the sums that their intervals need"
    if task.has_events:
        yield "its loss under a model with no effects, which shows about how many events it has"
    odd = "one class only" if task.classes else "no event" if task.has_events else "far-out cells"
    yield f"remarks, such as that it has {odd} or has left something out"
    vectors = "gradients, updates and products of pairs of columns" + ", and trees' histograms" * trees
    binned = f"in groups of {max(policy.min_rows, FEWEST_IN_A_BIN)} or more rows"
    if not secure:
        yield f"this site's own {vectors}, unmasked"
        if task.classes:
            yield f"at the end, its test rows' predicted risks and classes, {binned}"
        if trees:
            yield "from those histograms, single rows can be rebuilt"
        return
    yield "the length of this site's updates"
    yield f"only as sums over three or more sites: {vectors}"
    yield "among few sites, sums under several weightings can still be solved for this site's gradient"
    if task.classes:
        yield f"at the end, all sites' predicted risks and classes together, {binned}"
    if peers.are_checked:
        known = some_names(peers.known(), 20) or "none"
        yield f"this site shares sums only with those in its {PEERS} folder: {known}"
    else:
        yield f"this site has no {PEERS} folder, so it takes the server's word for who shares those sums"


def _by_subgroup(rows: OwnRows, secure: bool) -> Iterator[str]:
    own, fewest, tested = rows.kept.subgroups, rows.gate.policy.min_rows, np.flatnonzero(rows.parts == TEST)
    assert own is not None
    task = rows.kept.learning_task
    classes = task.rare_kinds(rows.kept.target[tested])
    held = "their C-index" if task.has_events else "their results by class"
    codes, shown, by_class = reported(own.only(tested), classes, fewest)
    for column, named in enumerate(groupings(own.only(np.flatnonzero(rows.parts != LEFT_OUT)), fewest)):
        places = np.where(shown[:, column], named.places(own.values[column])[codes[:, column]], -1)
        for place, value in enumerate(named.values):
            group, count = "missing" if value is None else f'= "{value}"', int(np.sum(places == place))
            sums = f"sums over its {counted(count, 'test row')}" if count else "no test row"
            but = f", but not {held}" * (not by_class[places == place, column].all())
            yield f'"{named.column}" {group}: its name, and {sums}{but}'
        if left := counted(int(np.sum(places < 0)), "test row") * bool((places < 0).any()):
            yield f'"{named.column}": nothing of {left}, so as to hide groups of fewer than {fewest}'
    if not task.has_events:
        yield "under the same rule, each group's other rows by class, or their number and their target's sum"
    if secure:
        yield "all but the names only as sums over three or more sites"


def _staying(rows: OwnRows, sums: Sums) -> Iterator[str]:
    yield "the file itself, its path, the text of errors, and this site's personal model"
    if rows.kept.learning_task.has_events:
        yield "every time, and this site's baseline hazard and survival curves"
    told = {column.name for column in sums.schema.columns}
    told |= {*rows.kept.subgroups.columns} if rows.kept.subgroups else set()
    if unnamed := [one.name for one in rows.kept.schema.columns if one.name not in told]:
        yield f"the names and cells of the columns {some_names(unnamed, len(unnamed))}"
    if (fewest := rows.gate.policy.min_rows) > 1:
        yield from (f"{held}, for having fewer than {fewest} rows" for held in rows.held.values())
        yield f"which rows stand out in a column, as by lacking a value, where fewer than {fewest} do"
