"""The largest differences between coefficients.csv and statsmodels on the pooled rows.

python benchmarks/coefficients.py [FIT ...] [--seeds N] [--first-seed N] [--data-dir DIR]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from measure import ROOT, header, row

import evenfed
from evenfed.data.parts import TEST, TRAIN
from evenfed.data.split import assign_parts

STROKE = {"client": "COUNTRY", "drop": "HOSPNUM,TD,ID14"}
HEART = {"client": "hospital", "categorical": "cp,restecg,slope,thal"}
FITS = {
    "stroke, death": ("stroke/ist.csv", STROKE | {"target": "DIED"}),
    "stroke, death in 14 days": ("stroke/ist.csv", STROKE | {"target": "ID14", "drop": "HOSPNUM,TD,DIED"}),
    "stroke, blood pressure": ("stroke/ist.csv", STROKE | {"target": "RSBP"}),
    "heart, disease": ("heart/heart.csv", HEART | {"target": "disease"}),
    "heart, age": ("heart/heart.csv", HEART | {"target": "age"}),
}
POOLED = {"q": 0, "l2": 0, "weighting": "size", "personalize": False, "threads": 1}


def design(frame: pd.DataFrame, data: evenfed.Federation, training: np.ndarray) -> pd.DataFrame:
    """From the file's own cells, with the first category as the reference."""
    columns = {"intercept": np.ones(len(frame))}
    for name in data.schema.features:
        cells = frame[name]
        if name in data.schema.names("number"):
            columns[name] = cells.fillna(cells[training].mean())
        else:
            for level in sorted(cells.dropna().unique())[1:]:
                columns[f"{name}={level if isinstance(level, str) else int(level)}"] = cells == level
        if cells.isna().any():
            columns[f"{name} (missing)"] = cells.isna()
    return pd.DataFrame(columns).astype(float)


def compare(path: Path, reading: dict[str, str], seed: int) -> tuple[int, int, float, float, int]:
    """Terms, empty ones, the largest differences of estimates and of limits, and empty ones in dispute."""
    data, frame = evenfed.read(path, **reading), pd.read_csv(path, na_values="?")
    run = evenfed.train(data, model="logistic" if data.classes else "linear", seed=seed, **POOLED)
    ours = pd.DataFrame(run.summary["coefficients"]["terms"]).set_index("term")
    parts = assign_parts(data, seed, need_validation=True)
    inputs, target = (
        design(frame, data, parts == TRAIN)[parts != TEST],
        frame[reading["target"]][parts != TEST],
    )
    rank = np.linalg.matrix_rank(inputs)
    aliased = [name for name in inputs if np.linalg.matrix_rank(inputs.drop(columns=name)) == rank]
    for name in aliased:
        if np.linalg.matrix_rank(inputs.drop(columns=name)) == rank:
            inputs = inputs.drop(columns=name)
    if data.classes:
        fit = sm.Logit(1.0 * (target == data.classes[1]), inputs).fit(disp=False, maxiter=25)
    else:
        fit = sm.OLS(target, inputs).fit()
    unidentified = {*aliased, *fit.bse.index[~(fit.bse < 100)]}  # under separation, errors grow without end
    known = ours.dropna(subset="estimate")
    estimates = (known["estimate"] - fit.params[known.index]).abs().max()
    limits = np.abs(known[["low", "high"]].to_numpy() - fit.conf_int().loc[known.index].to_numpy()).max()
    empty = set(ours.index) - set(known.index)
    return len(ours), len(empty), estimates, limits, len(unidentified ^ empty)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="*", default=list(FITS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--data-dir", type=Path, default=ROOT.parent / "shared" / "data")
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # statsmodels' own, of separation
    header("fit", "terms", "left empty", "estimates", "limits", "identified by one only")
    for name in given.fits:
        file, reading = FITS[name]
        seeds = range(given.first_seed, given.first_seed + given.seeds)
        found = np.max([compare(given.data_dir / file, reading, seed) for seed in seeds], axis=0)
        row(name, int(found[0]), int(found[1]), f"{found[2]:.0e}", f"{found[3]:.0e}", int(found[4]))


if __name__ == "__main__":
    main()
