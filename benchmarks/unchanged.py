"""Whether this checkout gives the results of an earlier commit, on the same machine.

python benchmarks/unchanged.py COMMIT [--keep FOLDER] [--only TEXT]

Each job runs under both, through the public interface alone. Summaries must be equal but for their seconds
and any new keys, and predictions within 1e-9, or 1e-5 for a network.
With --keep, the commit's results are recorded once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import ROOT, header, row, source_of

CLINICS = {"data": str(ROOT / "examples/clinics.csv"), "client": "clinic", "drop": "patient"}
TASKS = {
    "classes": CLINICS | {"target": "readmitted", "model": "logistic"},
    "numbers": CLINICS | {"target": "age", "model": "linear"},
}
METHODS = (
    "auto fedavg fedsgd qfedavg qfedsgd qmaml afl drfl alpha-fedavg term propfair fedmgda fedfv "
    "superquantile aaggff fedprox ditto"
)
NETWORK = {"model": "mlp", "hidden": "8", "rounds": 12}
VARIANTS = {
    "sampled": {"clients_per_round": 4, "rounds": 60},
    "given q": {"q": 2, "weighting": "uniform"},
    "loss": {"metric": "loss"},
    "personal qmaml": {"algorithm": "qmaml", "personalize": True, "rounds": 50},
    "torch": {"backend": "torch", "rounds": 12},
    "network": NETWORK,
    "network ditto": NETWORK | {"algorithm": "ditto"},
    "network qfedavg": NETWORK | {"algorithm": "qfedavg"},
}


def jobs() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each job's name, function and keywords."""
    for task, data in TASKS.items():
        for method in METHODS.split():
            yield f"{task}, {method}", "train", data | {"algorithm": method}
        for name, options in VARIANTS.items():
            yield f"{task}, {name}", "train", data | options
        for method in ("loo", "shapley", "cgsv"):
            yield f"{task}, contribute {method}", "contribute", data | {"method": method}
            network = data | NETWORK | {"method": method, "rounds": 3}
            yield f"{task}, network contribute {method}", "contribute", network
        rivals = {"algorithms": "auto,qfedavg,ditto", "seeds": 2, "trials": 3, "rounds": 20}
        yield f"{task}, compare", "compare", data | rivals
        yield f"{task}, network compare", "compare", data | NETWORK | rivals | {"rounds": 4, "seeds": 1}
    for name, options in (("svm", {"model": "svm"}), ("auc", {"metric": "auc"})):
        yield f"classes, {name}", "train", TASKS["classes"] | options
    yield (
        "synthetic, auto",
        "train",
        {"data": "synthetic", "metric": "balanced-accuracy", "model": "logistic"},
    )


def record(folder: Path, only: str) -> None:
    """Run the jobs that `folder` lacks, with whichever evenfed is on the path."""
    import evenfed

    for name, function, keywords in jobs():
        if only not in name or (path := folder / f"{name}.json").exists():
            continue
        try:
            result = getattr(evenfed, function)(**keywords, threads=1)
        except evenfed.InputError as error:
            path.write_text(json.dumps({"summary": str(error), "history": [], "predictions": [0]}))
            continue
        run, predictions = getattr(result, "run", result), np.zeros(1)
        if function != "compare":
            has_probabilities = run.classes is not None and run.summary["model"] != "svm"
            predictions = (run.predict_proba if has_probabilities else run.predict)(keywords["data"])
        if predictions.dtype.kind != "f":
            predictions = np.unique(predictions, return_inverse=True)[1]
        found = {"summary": result.summary, "history": getattr(run, "history", [])}
        path.write_text(json.dumps(found | {"predictions": predictions.tolist()}))


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(), object_hook=lambda entry: entry | {"seconds": None})


def like(new: Any, old: Any) -> Any:
    """Without the keys that have been added since."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: like(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(like, new, old))
    return new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        return record(arguments.record, arguments.only)
    with tempfile.TemporaryDirectory() as scratch:
        before, after = arguments.keep or Path(scratch, "before"), Path(scratch, "after")
        before.mkdir(parents=True, exist_ok=True)
        after.mkdir()
        for folder, source in ((before, source_of(arguments.commit, before)), (after, ROOT / "src")):
            words = [sys.executable, __file__, "-", "--record", folder, "--only", arguments.only]
            subprocess.run(words, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
        header("job", "equal summary and history", "largest gap in predictions")
        failed = 0
        for path in sorted(after.iterdir()):
            old, new = read(before / path.name), read(path)
            gap = np.abs(np.subtract(old.pop("predictions"), new.pop("predictions"))).max()
            new = like(new, old)
            failed += old != new or not gap <= (1e-5 if "network" in path.name else 1e-9)
            row(path.stem, old == new, f"{gap:.2g}")
    sys.exit(f"{failed} jobs differ." if failed else None)


if __name__ == "__main__":
    main()
