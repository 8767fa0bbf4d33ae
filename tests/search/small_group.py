"""A table in which a tenth of every client's rows follow another rule."""

import numpy as np
import polars as pl

import evenfed

COLUMNS = ["x0", "x1", "x2"]
FAIR = {"fair_over": "subgroup", "threads": 1}
SHORT_TREES = {"model": "trees", "rounds": 9, "set": {"depth": 2}}


def table(rows, seed=0, clients=4, own_effects=0.0):
    random = np.random.default_rng(seed)
    x, small, site = (
        random.normal(size=(rows, 3)),
        random.random(rows) < 0.1,
        random.integers(clients, size=rows),
    )
    signal = np.where(small, 2.5 * x[:, 2], 2 * x[:, 0] - x[:, 1]) + own_effects * (-1.0) ** site
    return pl.DataFrame(x, COLUMNS).with_columns(
        group=np.where(small, "Small", "Large"),
        site=np.char.add("s", site.astype(str)),
        ill=np.where(signal > random.logistic(size=rows), "yes", "no"),
        amount=signal + random.normal(size=rows),
    )


def read(rows, target="ill", drop=("group",), subgroup="group", **options):
    other = {"ill": "amount", "amount": "ill"}[target]
    return evenfed.read(rows, client="site", target=target, subgroup=subgroup, drop=(other, *drop), **options)


def small_loss(run, rows):
    rows = rows.filter(group="Small")
    chances = run.predict_proba(rows)[:, 1]
    return -np.log(np.where(rows["ill"] == "yes", chances, 1 - chances)).mean()
