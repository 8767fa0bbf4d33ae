"""What `adapt` on 30 rows does for clients that the run never saw, and how far its verdict can be trusted.

python benchmarks/adapt.py [--data-dir DIR] [--only NAMES] [--seeds N] [--first-seed N] [--clients N]

A third of the clients are held out of training. Each of them with 40 rows or more adapts on 30, and is scored
on the rest. It prints Markdown tables.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from measure import header, row

import evenfed

ROWS, FEWEST_OTHERS = 30, 10
TABLES = {  # the file, the client, the target and the columns to leave out
    "wisdm": ("wisdm/wisdm.csv", "user", "activity", ()),
    "parkinsons": ("parkinsons/parkinsons_updrs.data", "subject#", "total_UPDRS", ("motor_UPDRS",)),
    "schools": ("schools/Hsb82.csv", "school", "mAch", ("rownames",)),
    "landmine": ("landmine/landmine.csv", "field", "mine", ()),
    "churn": ("churn/churn.csv", "state", "churn", ()),
    "ames": ("ames/ames.csv", "Neighborhood", "log_price", ()),
}
GENERATED = "generated"


def scores(run: evenfed.Run, rows: pl.DataFrame, client: str, target: str, shared: bool) -> np.ndarray:
    """Each client's accuracy in percent, or its RMSE."""
    said, truth = run.predict(rows, shared=shared), rows[target].to_numpy()
    is_number = run.classes is None
    by_row = (said - truth.astype(float)) ** 2 if is_number else 100.0 * (said.astype(str) == truth)
    _, owners = np.unique(rows[client].to_numpy(), return_inverse=True)
    means = np.bincount(owners, by_row) / np.bincount(owners)
    return np.sqrt(means) if is_number else means


def real(name: str, folder: Path, seeds: range) -> None:
    file, client, target, dropped = TABLES[name]
    table = pl.read_csv(folder / file, infer_schema=False)
    names, found = sorted(table[client].unique()), {"random": [], "first": []}
    for seed in seeds:
        is_new = pl.col(client).is_in(list(np.random.default_rng(seed).permutation(names)[: len(names) // 3]))
        roles = {"client": client, "target": target, "drop": dropped}
        run = evenfed.train(table.filter(~is_new), seed=seed, threads=1, **roles)
        new = table.filter(is_new, pl.len().over(client) >= ROWS + FEWEST_OTHERS)
        for order, results in found.items():
            rows = new.sample(fraction=1, shuffle=True, seed=seed) if order == "random" else new
            is_given = pl.int_range(pl.len()).over(client) < ROWS
            adapted = evenfed.adapt(run, rows.filter(is_given), threads=1)
            both = (scores(adapted, rows.filter(~is_given), client, target, one) for one in (True, False))
            results.append([*both, [bool(one["settings"]) for one in adapted.summary["adapted"]]])
    sign, metric = (-1, "RMSE") if run.classes is None else (1, "accuracy")
    for order, results in found.items():
        before, after, personal = np.hstack(results)
        by_seed = [np.mean(one[1] - one[0]) for one in results]
        figures = f"{before.mean():.4g}", f"{after.mean():.4g}", f"{min(by_seed):+.3g} to {max(by_seed):+.3g}"
        counts = personal.sum(), (sign * (after - before) > 0).sum(), (sign * (after - before) < 0).sum()
        row(name, order, metric, *figures, len(before), *(int(count) for count in counts))


def drawn(random: np.random.Generator, rows: int, spread: float, has_classes: bool) -> pl.DataFrame:
    """One client's rows. Its intercept and slopes lie around everyone's, by `spread`."""
    inputs = random.standard_normal((rows, 5))
    weights = np.array([0, 1, -1, 0.5, 0, 0]) + spread * random.standard_normal(6)
    margins = weights[0] + inputs @ weights[1:]
    noisy = margins + (random.logistic(size=rows) if has_classes else random.standard_normal(rows))
    return pl.DataFrame(inputs).with_columns(y=np.where(noisy > 0, "a", "b") if has_classes else noisy)


def generated(has_classes: bool, spread: float, clients: int, seed: int) -> None:
    """Each client adapts by itself, and 4,000 more rows tell the true change."""
    random, covered, clear, wrong, personal = np.random.default_rng(seed), 0, 0, 0, 0
    members = [drawn(random, 100, spread, has_classes).with_columns(client=one) for one in range(40)]
    model, sign = ("logistic", 1) if has_classes else ("linear", -1)
    run = evenfed.train(pl.concat(members), client="client", target="y", model=model, seed=seed, threads=1)
    for _ in range(clients):
        rows = drawn(random, ROWS + 4000, spread, has_classes).with_columns(client=pl.lit("new"))
        adapted = evenfed.adapt(run, rows[:ROWS], threads=1)
        if not adapted.summary["personalized"]:
            continue
        before, after = (scores(adapted, rows[ROWS:], "client", "y", one)[0] for one in (True, False))
        low, high = adapted.summary["uncertainty"]["change"]["mean"]
        is_clear = "clearly helps" in adapted.summary["verdict"][0]
        personal, covered = personal + 1, covered + (low <= after - before <= high)
        clear, wrong = clear + is_clear, wrong + (is_clear and sign * (after - before) <= 0)
    row("accuracy" if has_classes else "RMSE", spread, clients, personal, covered, clear, wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", default=",".join([*TABLES, GENERATED]))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--clients", type=int, default=200, help="for each line of generated data")
    given = parser.parse_args()
    names = given.only.split(",")
    figures = "shared", "adapted", "change, by seed", "clients", "personal", "gained", "lost"
    header("data", "30 rows", "metric", *figures)
    for name in (one for one in names if one != GENERATED):
        real(name, given.data_dir, range(given.first_seed, given.first_seed + given.seeds))
    if GENERATED in names:
        header("metric", "spread", "clients", "personal", "covered", "clearly helps", "wrongly so")
        for has_classes in (False, True):
            for spread in (0.0, 0.2, 1.0):
                generated(has_classes, spread, given.clients, given.first_seed)


if __name__ == "__main__":
    main()
