"""Generated patients with times and counts, and plain versions of what the package works out from them."""

import numpy as np
import polars as pl

EXACT = {"model": "linear", "q": 0, "l2": 0, "weighting": "size", "personalize": False}
TIMES = {"client": "site", "target": "days", "event": "died", "drop": "visits,years"}
COUNTS = {"client": "site", "target": "visits", "exposure": "years", "drop": "days,died"}
GIVEN = {"split_column": "part"}


def patients(rows=900, seed=0, effect=lambda x, z, site: 0.8 * x - 0.5 * z, spread=0.0):
    """Sites differ in their baseline hazard. Times are whole days, so many are tied."""
    random = np.random.default_rng(seed)
    site, x, z = random.integers(4, size=rows), random.normal(size=rows), random.normal(size=rows)
    sex, years = random.choice(["F", "M"], rows), random.uniform(0.2, 5, rows).round(2)
    risk = effect(x, z, site) + 0.4 * (sex == "M")
    ends, left = random.exponential(20 * (1 + site) * np.exp(-risk)), random.uniform(5, 80, rows)
    return pl.DataFrame(
        {
            "site": np.array(list("abcd"))[site],
            "x": (50 + 10 * x).round(2),
            "z": z.round(3),
            "sex": sex,
            "days": np.minimum(ends, left).round(),
            "died": 1 * (ends <= left),
            "years": years,
            "visits": random.poisson(3 * years * np.exp(risk / 2 + spread * random.normal(size=rows))),
            "part": random.choice(["train"] * 3 + ["validation", "test"], rows),
        }
    )


def learned(table):
    return table.filter(pl.col("part") != "test")


def tested(table):
    return table.filter(pl.col("part") == "test")


tested.__test__ = False


def design(table):
    return np.column_stack([table["x"], table["z"], table["sex"] == "M"]).astype(float)


def limits(run):
    return np.array(
        [[one[key] for key in ("estimate", "low", "high")] for one in run.summary["coefficients"]["terms"]]
    )


def pairs(times, events, risks):
    """Concordant and comparable pairs, one by one."""
    times, events, risks = (np.asarray(one, float) for one in (times, events, risks))
    outlasts = (times[None] > times[:, None]) | ((times[None] == times[:, None]) & (events[None] == 0))
    comparable = outlasts & (events[:, None] == 1)
    return (comparable * (np.sign(risks[:, None] - risks[None]) + 1) / 2).sum(), comparable.sum()


def c_index(table, risks="prediction"):
    right, compared = pairs(table["days"], table["died"], table[risks])
    return 100 * right / compared if compared else None
