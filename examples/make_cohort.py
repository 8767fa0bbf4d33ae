"""Generates cohort.csv: invented patients at six invented centres. Run `python examples/make_cohort.py`.

Age and stage raise both the hazard of death and the rate of admissions, and the treatment lowers them.
Each centre has a baseline hazard of its own. Follow-up ends after one to five years.
"""

from pathlib import Path

import numpy as np
import polars as pl

CENTRES = {"Alder": 260, "Birch": 200, "Cedar": 150, "Elm": 120, "Hazel": 100, "Rowan": 70}


def main(path: Path) -> None:
    random, rows = np.random.default_rng(0), sum(CENTRES.values())
    centre = np.repeat(np.arange(len(CENTRES)), list(CENTRES.values()))
    age, stage = random.normal(64, 11, rows).round(), random.choice(3, rows, p=[0.45, 0.35, 0.2])
    treated = random.random(rows) < 0.5
    risk = 0.05 * (age - 64) + 0.7 * stage - 0.5 * treated
    lives = random.exponential(3000 * np.exp(random.normal(0, 0.3, len(CENTRES))[centre] - risk))
    followed = random.uniform(365, 1825, rows)
    days = np.ceil(np.minimum(lives, followed))
    table = {
        "centre": np.array(list(CENTRES))[centre],
        "age": age.astype(int),
        "stage": np.array(["I", "II", "III"])[stage],
        "treated": np.where(treated, "yes", "no"),
        "days": days.astype(int),
        "died": 1 * (lives <= followed),
        "admissions": random.poisson(days / 365 * np.exp(0.6 * risk)),
    }
    pl.DataFrame(table).write_csv(path)


if __name__ == "__main__":
    main(Path(__file__).with_name("cohort.csv"))
