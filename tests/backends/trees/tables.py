"""Small tables that no linear model fits."""

import numpy as np
import polars as pl

import evenfed

TARGETS = ("yes", "kind", "amount")


def frame(rows=900, clients=4, seed=0):
    """Two numbers that interact, one with missing cells, a category and a column of noise."""
    random = np.random.default_rng(seed)
    age, dose, noise = random.uniform(-1, 1, (3, rows))
    ward, site = random.integers(5, size=rows), random.integers(clients, size=rows)
    missing = random.random(rows) < 0.1
    signal = np.where(missing, 1, 3 * np.sign(age * dose)) + 2 * np.isin(ward, (1, 3)) - 0.8
    signal = signal + random.normal(0, 0.7, rows)
    return pl.DataFrame(
        {
            "site": [f"site {one}" for one in site],
            "age": (50 + 20 * age).round(1),
            "dose": pl.Series(np.where(missing, np.nan, dose.round(3))).fill_nan(None),
            "noise": noise.round(3),
            "ward": np.array(list("abcde"))[ward],
            "yes": np.where(signal > 0, "yes", "no"),
            "kind": np.array(["low", "middle", "high"])[np.digitize(signal, [-2, 2.5])],
            "amount": (100 + 10 * signal).round(2),
        }
    )


def read(table, target="yes", **options):
    others = [name for name in TARGETS if name != target and name in table.columns]
    return evenfed.read(table, client="site", target=target, drop=others, **options)


def with_own_effects(rows=1200, clients=4, seed=0):
    """Half of the sites also have a step in the column of noise, the other way round from the rest."""
    table = frame(rows, clients, seed)
    sign = pl.col("site").str.tail(1).cast(int) % 2 * 2 - 1
    amount = pl.col("amount") + 25 * sign * (pl.col("noise").abs() > 0.5)
    return table.with_columns(
        amount=amount, yes=pl.when(amount > 100).then(pl.lit("yes")).otherwise(pl.lit("no"))
    )
