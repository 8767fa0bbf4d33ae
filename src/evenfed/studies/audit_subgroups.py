"""Subgroups in an audit. Each group's guess comes from its own audited rows, as a client's does."""

import numpy as np

from evenfed.data.subgroups import Subgroups
from evenfed.exchange.subgroup_names import groupings
from evenfed.metrics.group_sums import Layout, Tested, sum_groups
from evenfed.metrics.group_tallies import GroupTallies
from evenfed.metrics.scoring import Rows
from evenfed.metrics.subgroups import Column, subgroup_entries
from evenfed.studies.audit_columns import Audited
from evenfed.summary import SubgroupEntry


def audit_subgroups(
    read: Audited, subgroups: Subgroups, audited: np.ndarray, owners: np.ndarray
) -> list[SubgroupEntry]:
    """Over the `audited` rows of the table."""
    layout, columns = Layout(read.metric, read.classes, len(read.models) > 1, read.risk is not None), []
    for place, grouping in enumerate(groupings(subgroups.only(audited))):
        codes = grouping.places(subgroups.values[place])[subgroups.codes[audited, place]]
        order, rows = (
            audited[np.argsort(codes, kind="stable")],
            Rows(np.append(0, np.bincount(codes).cumsum())),
        )
        ours, *others = (model.only(order) for model in read.models)
        models = [ours, read.guess(order, rows), *others]
        tested = Tested(read.truth[order], models, read.risk and read.risk.only(order), owners[order])
        sums = sum_groups(layout, tested, rows.owners, len(grouping.values), np.ones(len(order), bool))
        with np.errstate(all="ignore"):
            columns.append(Column(grouping.column, grouping.values, GroupTallies(layout, sums)))
    return subgroup_entries(columns, read.risk and (read.risk.are_chances, read.risk.flagged is not None))
