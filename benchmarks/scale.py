"""Time and memory of whole commands on large generated files.

python benchmarks/scale.py [clients] [million] [categories]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import Measured, command, header, row

ROWS_EACH, FEATURES = 20, 10
QFEDAVG = ["--algorithm", "qfedavg", "--rounds", 500]
ONE_ROUND = ["--algorithm", "qfedavg", "--rounds", 1, "--no-report"]


def _write(path: Path, clients: int, rows_each: int, levels: int) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(clients), rows_each)
    x = random.standard_normal((FEATURES, len(owners)), np.float32)
    signal = random.normal(size=FEATURES) @ x + random.normal(size=clients)[owners]
    columns = {f"x{place}": column for place, column in enumerate(x)}
    if levels:
        codes = random.integers(levels, size=len(owners))
        signal += random.normal(size=levels)[codes]
        columns["code"] = "k" + pl.Series(codes).cast(pl.String)
    columns |= {"client": "c" + pl.Series(owners).cast(pl.String)}
    table = pl.DataFrame(columns | {"y": (signal > random.logistic(size=len(owners))).astype(np.int8)})
    table.write_csv(path, float_precision=4) if path.suffix == ".csv" else table.write_parquet(path)


def generated(path: Path, clients: int, rows_each: int = ROWS_EACH, levels: int = 0) -> Path:
    """Written by another process, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_write, path, clients, rows_each, levels).result()
    return path


def train(path: Path, *flags: Any) -> Measured:
    return command("train", path, "--client", "client", "--target", "y", "--json", *flags)


def show(job: str, run: Measured) -> None:
    row(job, f"{run.seconds:,.1f}", f"{run.megabytes:,.0f}")


def _round_seconds(paths: list[Path]) -> list[float]:
    """What one more round costs on each file. The machine's pace drifts, so the best of three counts."""
    import evenfed

    sets, extra = [evenfed.read(path, client="client", target="y") for path in paths], 30_000
    options = {"algorithm": "qfedavg", "clients_per_round": 10, "eval_every": 0}
    jobs = [(data, rounds) for data in sets for rounds in (1, 1 + extra)]
    turns = [
        [evenfed.train(data, rounds=rounds, **options).summary["seconds"] for data, rounds in jobs]
        for _ in range(3)
    ]
    best = list(map(min, *turns))
    return [(long - short) / extra for short, long in zip(best[::2], best[1::2], strict=True)]


def many_clients(folder: Path) -> None:
    paths = {clients: generated(folder / f"{clients}.csv", clients) for clients in (10_000, 100_000)}
    set_up = {clients: train(path, *ONE_ROUND) for clients, path in paths.items()}
    for clients, run in set_up.items():
        show(f"{clients:,} clients from CSV: set-up, one round and scoring", run)
    show("100,000 clients from CSV: `auto` and its page", train(paths[100_000]))
    with ProcessPoolExecutor(1) as pool:
        fewer, more = pool.submit(_round_seconds, list(paths.values())).result()
    row(
        "set-up, 100,000 clients over 10,000",
        f"{set_up[100_000].seconds / set_up[10_000].seconds:.1f} times",
        "",
    )
    row("a round of 10, among 100,000 clients over 10,000", f"{more / fewer:.2f} times", "")


def million(folder: Path) -> None:
    path = generated(folder / "million.parquet", 1_000_000)
    show("1,000,000 clients from Parquet: `qfedavg` and its page", train(path, *QFEDAVG))
    show("1,000,000 clients from Parquet: `auto` and its page", train(path))


def categories(folder: Path) -> None:
    path = generated(folder / "categories.csv", 1000, 1000, levels=50_000)
    for method, flags in (("qfedavg", QFEDAVG), ("auto", [])):
        show(f"a million rows with 50,000 categories: `{method}`", train(path, *flags))


def main() -> None:
    parts = {"clients": many_clients, "million": million, "categories": categories}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    chosen = parser.parse_args().parts
    for method in ("auto", "qfedavg"):  # fills the cache of compiled code
        command("train", "--algorithm", method)
    header("job", "seconds", "peak MB")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
