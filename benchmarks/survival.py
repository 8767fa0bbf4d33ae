"""Survival and counts on real data, beside lifelines and statsmodels on the pooled rows.

coefficients: the largest relative difference of an estimate or a limit from the reference's.
concordance: the C-index against lifelines', with many tied times and risks.
tcga: FLamby's split, and five folds. The seed draws the validation rows, or the folds.
stroke: the default by country, against stratified Cox on the same rows.
counts: the default, against Poisson regression on the same rows.
speed: one Cox fit with intervals, and the same on ten times the rows.

It needs `pip install lifelines`, which the tests do without because it holds pandas back.

python benchmarks/survival.py [NAME ...] [--seeds N] [--data-dir DIR]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

import evenfed
from evenfed.data.parts import TEST
from evenfed.data.split import assign_parts

EXACT = {"model": "linear", "q": 0, "l2": 0, "weighting": "size", "personalize": False}
STROKE = {"client": "COUNTRY", "target": "TD", "event": "DIED"}
TCGA = {"client": "region", "target": "T", "event": "E"}
COUNTS = {
    "melanoma": {"client": "nation", "target": "deaths", "exposure": "expected"},
    "medpar": {"client": "provnum", "target": "los", "task": "count"},
}
UNUSED = {"stroke": ["HOSPNUM", "ID14"], "melanoma": ["region", "county"]}


def table(folder: Path, name: str) -> pd.DataFrame:
    rows = pd.read_csv(next((folder / name).glob("*.csv"))).drop(columns=UNUSED.get(name, []))
    return rows.dropna(subset="TD").reset_index(drop=True) if name == "stroke" else rows


def design(rows: pd.DataFrame, roles: dict[str, str]) -> pd.DataFrame:
    """A column for each of evenfed's terms."""
    features, terms = rows.drop(columns=list(roles.values()), errors="ignore"), {}
    for name, cells in features.items():
        if pd.api.types.is_numeric_dtype(cells):
            terms[name] = cells
            continue
        terms |= {f"{name}={level}": cells == level for level in sorted(cells.dropna().unique())[1:]}
        terms |= {f"{name} (missing)": cells.isna()} if cells.isna().any() else {}
    return pd.DataFrame(terms).astype(float)


def cox(terms: pd.DataFrame, rows: pd.DataFrame) -> CoxPHFitter:
    both = pd.concat([terms, rows[list(STROKE.values())]], axis=1)
    return CoxPHFitter().fit(both, "TD", "DIED", strata="COUNTRY")


def poisson(terms: pd.DataFrame, rows: pd.DataFrame, roles: dict[str, str]) -> Any:
    exposure = rows.get(roles.get("exposure"))
    return sm.GLM(rows[roles["target"]], terms, sm.families.Poisson(), exposure=exposure).fit(scale="X2")


def identified(rows: pd.DataFrame) -> pd.DataFrame:
    """Stroke without one of two columns that are missing together, which lifelines cannot fit."""
    return rows.drop(columns="RASP3")


def split(rows: pd.DataFrame, roles: dict[str, str], seed: int) -> tuple[evenfed.Federation, np.ndarray]:
    data = evenfed.read(rows, **roles)
    return data, assign_parts(data, seed) == TEST


def coefficients(folder: Path, seeds: range) -> None:
    for name, roles in {"stroke": STROKE, **COUNTS}.items():
        rows = identified(table(folder, name)) if name == "stroke" else table(folder, name)
        data, tested = split(rows, roles, 0)
        ours = pd.DataFrame(evenfed.train(data, **EXACT).summary["coefficients"]["terms"]).set_index("term")
        terms = design(rows, roles)[~tested]
        if name == "stroke":
            fit = cox(terms, rows[~tested])
            theirs = pd.concat([fit.params_, fit.confidence_intervals_], axis=1)
        else:
            fit = poisson(terms.assign(intercept=1.0), rows[~tested], roles)
            theirs = pd.concat([fit.params, fit.conf_int()], axis=1)
        found = ours.loc[theirs.index, ["estimate", "low", "high"]].to_numpy(float)
        gap, empty = (
            np.nanmax(np.abs(found / theirs.to_numpy() - 1)),
            list(theirs.index[np.isnan(found[:, 0])]),
        )
        print(f"{name}: {len(theirs)} terms, within {gap:.1e}; left empty, as they have no maximum: {empty}")


def concordance(folder: Path, seeds: range) -> None:
    rows = table(folder, "stroke").assign(prediction=lambda own: own["AGE"] // 10)
    audited = evenfed.audit(rows, **STROKE).summary
    ours = {one["client"]: one["score"] for one in audited["clients"]} | {"all": audited["test"]["pooled"]}
    gaps = [
        abs(ours[client] - 100 * concordance_index(own["TD"], -own["prediction"], own["DIED"]))
        for client, own in (*rows.groupby("COUNTRY"), ("all", rows))
        if ours[client] is not None
    ]
    print(f"C-index of age in decades: {len(gaps)} figures, within {max(gaps):.1e} points")


def tcga(folder: Path, seeds: range) -> None:
    rows = table(folder, "tcga")
    for label, roles, options in (
        ("FLamby's split", {"split_column": "split"}, {}),
        ("five folds", {"drop": "split"}, {"folds": 5}),
    ):
        data = evenfed.read(rows, **TCGA, **roles)
        runs = [evenfed.train(data, seed=seed, **options).summary["test"] for seed in seeds]
        figures = ", ".join(f"{key} {np.mean([run[key] for run in runs]):.1f}" for key in ("mean", "worst"))
        pooled = [run["pooled"] for run in runs]
        print(f"{label}: all rows {np.mean(pooled):.1f} ({min(pooled):.1f} to {max(pooled):.1f}), {figures}")


def stroke(folder: Path, seeds: range) -> None:
    rows, found = table(folder, "stroke"), []
    terms = design(rows, STROKE).T.drop_duplicates().T
    for seed in seeds:
        data, tested = split(rows, STROKE, seed)
        ours = evenfed.train(data, seed=seed).summary
        scored = {one["client"] for one in ours["clients"] if one["score"] is not None}
        risks = terms @ cox(terms[~tested], rows[~tested]).params_
        theirs = evenfed.metrics.summarize(
            100 * concordance_index(own["TD"], -risks[own.index], own["DIED"])
            for client, own in rows[tested].groupby("COUNTRY")
            if client in scored
        )
        found.append([[one["mean"], one["worst10"]] for one in (ours["test"], theirs)])
    beside(np.array(found), "stroke, C-index", "pooled Cox")


def counts(folder: Path, seeds: range) -> None:
    for name, roles in COUNTS.items():
        rows, found = table(folder, name), []
        terms = design(rows, roles).assign(intercept=1.0)
        for seed in seeds:
            data, tested = split(rows, roles, seed)
            ours, fit = evenfed.train(data, seed=seed).summary, poisson(terms[~tested], rows[~tested], roles)
            expected = fit.predict(terms, exposure=rows.get(roles.get("exposure")))
            deviances = fit.family.resid_dev(rows[roles["target"]], expected)[tested] ** 2
            theirs = evenfed.metrics.summarize(deviances.groupby(rows[roles["client"]]).mean(), metric="loss")
            found.append([[one["mean"], one["worst10"]] for one in (ours["test"], theirs)])
        beside(np.array(found), f"{name}, deviance", "pooled Poisson")


def beside(found: np.ndarray, label: str, rival: str) -> None:
    """`found` is (seeds, ours and theirs, mean and worst tenth)."""
    gaps = found[:, 0] - found[:, 1]
    for place, key in enumerate(("mean client", "worst tenth")):
        ours, theirs = found[:, :, place].mean(axis=0)
        error = gaps[:, place].std(ddof=1) / len(gaps) ** 0.5
        print(
            f"{label}, {key}: {ours:.2f}, {rival} {theirs:.2f}; the difference's standard error {error:.2f}"
        )


def speed(folder: Path, seeds: range) -> None:
    rows = identified(table(folder, "stroke"))
    many = ten_times(rows)
    terms, learned = design(rows, STROKE), ~split(rows, STROKE, 0)[1]
    theirs = quickest(lambda: cox(terms[learned], rows[learned]))
    for label, options in (("Cox with intervals", EXACT), ("the default", {})):
        ours, larger = (quickest(lambda: evenfed.train(one, **STROKE, **options)) for one in (rows, many))  # noqa: B023
        print(
            f"{label}: {ours:.2f} s, {ours / theirs:.2f} times lifelines' {theirs:.2f} s; "
            f"ten times the rows take {larger / ours:.1f} times as long"
        )


def ten_times(rows: pd.DataFrame) -> pd.DataFrame:
    """Each copy takes the outcome of a row of about the same risk, so that none can be learned by heart."""
    terms, random = design(rows, STROKE), np.random.default_rng(0)
    ordered = rows.iloc[np.argsort(terms @ cox(terms, rows).params_)].reset_index(drop=True)
    many = pd.concat([ordered] * 10, ignore_index=True)
    near = (many.index % len(rows) + random.integers(-500, 500, len(many))).to_numpy().clip(0, len(rows) - 1)
    return many.assign(**{name: ordered[name].to_numpy()[near] for name in ("TD", "DIED")})


def quickest(work: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    studies = {study.__name__: study for study in (coefficients, concordance, tcga, stroke, counts, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(studies))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--data-dir", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in given.names:
        studies[name](given.data_dir, range(given.first_seed, given.first_seed + given.seeds))


if __name__ == "__main__":
    main()
