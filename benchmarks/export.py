"""The largest difference between onnxruntime and `predict`, on real tables with spoiled cells.

python benchmarks/export.py [TABLE ...] [--seed N] [--data-dir DIR]
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from measure import header, row
from trees import TABLES

import evenfed

MOST_ROWS, MOST_CLIENTS, SPOILED = 3000, 3, 0.1


def spoiled(rows: pd.DataFrame, session: onnxruntime.InferenceSession, seed: int) -> pd.DataFrame:
    """The rows, and a copy in which a tenth of the cells are missing, and as many are in capitals or new."""
    random, copy = np.random.default_rng(seed), rows.copy()
    for one in session.get_inputs():
        draw = random.random(len(rows)) // SPOILED
        if one.type == "tensor(string)":
            text = copy[one.name].astype("string")
            copy[one.name] = text.mask(draw == 1, text.str.upper())
            if roles(session)[one.name] == "category":
                copy[one.name] = copy[one.name].mask(draw == 2, "never seen")
        copy[one.name] = copy[one.name].mask(draw == 0)
    return pd.concat([rows.astype(copy.dtypes), copy])


def roles(session: onnxruntime.InferenceSession) -> dict[str, str]:
    return {
        one["name"]: one["role"] for one in json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    }


def feed(session: onnxruntime.InferenceSession, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    return {
        one.name: rows[[one.name]].to_numpy(float, na_value=np.nan)
        if one.type == "tensor(double)"
        else rows[[one.name]].astype("string").fillna("").to_numpy(object)
        for one in session.get_inputs()
    }


def compared(run: evenfed.Run, client: str | None, rows: pd.DataFrame, path: Path, seed: int) -> list[float]:
    """The largest difference, and the file's megabytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(evenfed.export(run, path, client=client, overwrite=True), options)
    rows = spoiled(rows, session, seed)
    found = session.run(None, feed(session, rows))[-1]
    expected = (run.predict if run.classes is None else run.predict_proba)(rows, client, shared=not client)
    return [np.abs(found - expected).max(), path.stat().st_size / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    logging.getLogger("evenfed").setLevel(logging.ERROR)
    header("table", "model", "compared", "shared", "personal", "MB")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.tables:
            file, reading = TABLES[name]
            data = evenfed.read(arguments.data_dir / file, **reading)
            rows = pd.read_csv(arguments.data_dir / file, na_values="?")
            rows = rows.sample(min(len(rows), MOST_ROWS), random_state=arguments.seed)
            seen = set()
            for model in ("logistic" if data.classes else "linear", "trees", "auto"):
                run = evenfed.train(data, model=model, seed=arguments.seed, threads=1)
                if run.summary["model"] in seen:
                    continue
                seen.add(run.summary["model"])
                own = run._stored.personal.clients[:MOST_CLIENTS] if run._stored.personal else []
                shared, *personal = (
                    compared(run, client, rows, Path(folder, "model.onnx"), arguments.seed)
                    for client in (None, *(run.summary["clients"][index]["client"] for index in own))
                )
                row(
                    name,
                    run.summary["model"],
                    "probabilities" if data.classes else "predictions",
                    f"{shared[0]:.0e}",
                    f"{max(personal)[0]:.0e}" if personal else "none",
                    f"{shared[1]:.3f}",
                )


if __name__ == "__main__":
    main()
