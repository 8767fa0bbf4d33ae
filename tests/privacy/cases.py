"""Small tables with a schema, for private runs."""

import numpy as np
import polars as pl

SCHEMA = """\
[columns.age]
min = 0
max = 120
[columns.dose]
min = 0
max = 10
[columns.ward]
values = ["a", "b", "c"]
[columns.ill]
values = ["no", "yes"]
[columns.cost]
min = -100
max = 400
"""
ILL = {"client": "site", "target": "ill", "drop": "cost"}
COST = {"client": "site", "target": "cost", "drop": "ill"}


def patients(sizes=(400, 300, 200, 100), seed=0):
    """At the last site, the dose matters in another way."""
    random = np.random.default_rng(seed)
    sites = np.repeat(np.arange(len(sizes)), sizes)
    age, dose = random.uniform(40, 80, len(sites)).round(2), random.uniform(1, 9, len(sites)).round(2)
    ward = random.choice(["a", "b", "c"], len(sites))
    risk = (age - 60) / 8 + np.where(sites == len(sizes) - 1, 0.5, -0.3) * (dose - 5) + (ward == "a")
    return pl.DataFrame(
        {
            "site": [f"s{site:03}" for site in sites],
            "age": age,
            "dose": np.where(random.random(len(sites)) < 0.1, np.nan, dose),
            "ward": ward,
            "ill": np.where(risk + random.logistic(size=len(sites)) > 0, "yes", "no"),
            "cost": (150 + 20 * risk + 10 * random.normal(size=len(sites))).round(2),
            "part": np.where(random.random(len(sites)) < 0.25, "test", "train"),
        }
    ).fill_nan(None)


def phones(count=300, rows=12, seed=0):
    """Many small clients, of which a fifth differ."""
    most = patients((count * rows * 4 // 5, count * rows // 5), seed)
    return most.with_columns(site=pl.format("phone{}", pl.int_range(len(most)) // rows))
