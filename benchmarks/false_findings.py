"""How often alike clients are named, and how often a planted gap is found; with --against, beside a commit.

python benchmarks/false_findings.py [--against COMMIT] [--runs N] [--seed N] [--data-dir DIR]

It prints Markdown tables, and exits with 1 if alike clients are called different in over 5% of a case's runs.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import ROOT, header, row, source_of

sys.path.insert(0, str(ROOT))

from tests.metrics.shuffles import change_rates, evened, gap_rates

LAYOUTS = ((4, 30), (4, (5, 500)), (20, 60), (20, (3, 400)), (100, 20), (100, (2, 150)))
CASES = {
    "churn": ("accuracy", "balanced-accuracy", "auc", "loss"),
    "stroke": ("auc", "loss"),
    "landmine": ("balanced-accuracy", "auc"),
    "wisdm, standing": ("accuracy", "balanced-accuracy", "auc", "loss"),
    "wisdm": ("balanced-accuracy", "auc"),
    "hotel": ("rmse", "mae"),
    "medpar": ("rmse",),
    "normal": ("rmse",),
    "Student's t, 2": ("rmse", "mae"),
    "log-normal": ("rmse", "mae"),
}
TABLES = {  # the file, the target and the columns to leave out
    "churn": ("churn/churn.csv", "churn", ["state"]),
    "stroke": ("stroke/ist.csv", "ID14", ["COUNTRY", "HOSPNUM", "TD", "DIED"]),
    "landmine": ("landmine/landmine.csv", "mine", ["field"]),
    "wisdm": ("wisdm/wisdm.csv", "activity", ["user"]),
    "hotel": ("hotel/hotel.csv", "avg_price_per_room", ["country"]),
    "medpar": ("medpar/medpar.csv", "los", ["provnum"]),
}
FALSE = ("named", "real", "worse off", "better off", "better alone")

Pool = tuple[np.ndarray, list[np.ndarray]]  # true values, and two models' outputs
Rates = dict[str, float]


def held_out(name: str, folder: Path) -> Pool:
    """Out-of-fold predictions of boosted trees and of a linear model."""
    from sklearn import ensemble, linear_model, model_selection, preprocessing

    file, target, dropped = TABLES[name.split(",")[0]]
    table = (
        pl.read_csv(folder / file, null_values="?", infer_schema_length=None).drop(dropped).drop_nulls(target)
    )
    inputs = table.drop(target).to_dummies(pl.selectors.string()).fill_null(0).to_numpy().astype(float)
    truth, method = table[target].to_numpy(), "predict"
    models = [ensemble.HistGradientBoostingRegressor(max_iter=50, random_state=0), linear_model.Ridge()]
    if "rmse" not in CASES[name]:
        truth = np.unique(truth == "Standing" if "standing" in name else truth, return_inverse=True)[1]
        trees = ensemble.HistGradientBoostingClassifier(max_iter=50, max_leaf_nodes=12, random_state=0)
        models, method = [trees, linear_model.LogisticRegression(max_iter=1000)], "predict_proba"
    folds, inputs = model_selection.KFold(2, shuffle=True, random_state=0), preprocessing.scale(inputs)
    return truth, [
        model_selection.cross_val_predict(one, inputs, truth, cv=folds, method=method) for one in models
    ]


def made_up(name: str, random: np.random.Generator) -> Pool:
    """Two models with half of their errors' variance in common."""
    shape = (3, 20_000)
    errors = random.standard_t(2, shape) if "Student" in name else random.standard_normal(shape)
    if name == "log-normal":
        errors = np.sign(errors) * random.lognormal(0, 1.5, shape)
    return np.zeros(shape[1]), list(errors[0] + errors[1:])


def rates_of(metric: str, pool: Pool, runs: int, seed: int) -> list[Rates]:
    """For each layout. Changes and planted gaps get fewer runs."""
    (truth, models), random, found = pool, np.random.default_rng(seed), []
    pair = evened(metric, truth, models, random)
    for layout in LAYOUTS:
        alike = gap_rates(metric, truth, models[0], *layout, runs, random)
        alike |= change_rates(metric, truth, pair, *layout, runs // 3, random)
        gap = gap_rates(metric, truth, models[0], *layout, runs // 4, random, planted=True)
        gap |= change_rates(metric, truth, pair, *layout, runs // 8, random, planted=True)
        found.append(alike | {f"gap {key}": share for key, share in gap.items()})
    return found


def measured_with(source: Path, job: bytes) -> dict[tuple[str, str], list[Rates]]:
    environment = {**os.environ, "PYTHONPATH": str(source)}
    return pickle.loads(
        subprocess.check_output([sys.executable, __file__, "--worker"], input=job, env=environment)
    )


def print_table(title: str, keys: dict[str, str], *versions: dict) -> None:
    print(f"\n{title} (%)")
    header("predictions", "metric", *keys.values())

    def cell(layouts: list[Rates], key: str) -> str:
        shares = [100 * rates[key] for rates in layouts]
        return (
            f"{np.mean(shares):.1f} ({max(shares):.0f})"
            if key in FALSE[:2]
            else f"{np.mean(shares):.{int(key in FALSE)}f}"
        )

    for case in versions[-1]:
        row(*case, *(" → ".join(cell(found[case], key) for found in versions) for key in keys))
    every = [[rates for layouts in found.values() for rates in layouts] for found in versions]
    row("all", "", *(" → ".join(cell(layouts, key) for layouts in every) for key in keys))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--runs", type=int, default=120, help="for each layout")
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        pools, runs, seed = pickle.load(sys.stdin.buffer)
        cases = [(name, metric) for name in pools for metric in CASES[name]]
        found = {
            case: rates_of(case[1], pools[case[0]], runs, seed + place) for place, case in enumerate(cases)
        }
        pickle.dump(found, sys.stdout.buffer)
        return 0
    random = np.random.default_rng(arguments.seed)
    pools = {
        name: held_out(name, arguments.data_dir) if name.split(",")[0] in TABLES else made_up(name, random)
        for name in CASES
    }
    job = pickle.dumps((pools, arguments.runs, arguments.seed))
    with tempfile.TemporaryDirectory() as folder:
        earlier = [source_of(arguments.against, Path(folder))] if arguments.against else []
        versions = [measured_with(source, job) for source in (*earlier, ROOT / "src")]
    labels = ("named behind", "spread real", *FALSE[2:])
    print_table("False findings", dict(zip(FALSE, labels, strict=True)), *versions)
    planted = {f"gap {key}": label for key, label in zip(FALSE, labels, strict=True) if key != "better off"}
    held = {
        f"{key} held": f"interval of {label}"
        for key, label in (("client", "a client"), ("mean", "the mean"), ("change", "its change"))
    }
    print_table("Planted gaps that were found, and intervals that held", planted | held, *versions)
    return int(any(np.mean([rates["real"] for rates in layouts]) > 0.05 for layouts in versions[-1].values()))


if __name__ == "__main__":
    sys.exit(main())
