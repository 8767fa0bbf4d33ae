"""pyreadstat in a process of its own, since a damaged file can crash it.

That process runs this file as a script, so it imports nothing of evenfed.
"""

import os
import pickle
import subprocess
import sys
import warnings
from typing import Any


def read_apart(job: dict[str, Any]) -> dict[str, Any]:
    """What `read(**job)` gives, or a "failure" if it never ends well."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", __file__]
    done = subprocess.run(command, input=pickle.dumps(job), capture_output=True, env=environment)
    if done.returncode:
        return {"failure": "it stopped the reader, as a lack of memory also can"}
    return pickle.loads(done.stdout)


def read(
    path: str, reader: str, catalog: str | None, encoding: str | None, most_rows: int, most_cells: int
) -> dict[str, Any]:
    """The columns and what the file says of them; or the "failure", and whether it was "in_catalog"."""
    import numpy as np
    import pyreadstat

    keywords: dict[str, Any] = {"output_format": "dict"} | ({"encoding": encoding} if encoding else {})
    in_catalog = True
    try:
        sets = pyreadstat.read_sas7bcat(catalog, **keywords)[1].value_labels if catalog else {}
        in_catalog = False
        _, declared = getattr(pyreadstat, reader)(path, metadataonly=True, **keywords)
        most = min(most_rows, most_cells // max(declared.number_columns, 1))
        keywords["row_limit"] = 1 if (declared.number_rows or 0) > most else most + 1
        # pyreadstat knows few of the formats for dates, and fails on a date that Python cannot hold.
        cells, about = getattr(pyreadstat, reader)(path, disable_datetime_conversion=True, **keywords)
    except Exception as error:  # besides its own errors, damage brings those of any value that it converts
        return {"failure": str(error) or type(error).__name__, "in_catalog": in_catalog}
    names = about.column_names
    types = [about.readstat_variable_types[name] for name in names]
    return {
        "names": [name or "" for name in names],
        "types": types,
        "formats": [about.original_variable_types[name] or "" for name in names],
        "labels": [about.variable_value_labels.get(name, {}) for name in names],
        "catalog": sets,
        "rows": declared.number_rows,
        "columns": [
            cells.pop(name, []) if kind == "string" else np.array(cells.pop(name, []), float)
            for name, kind in zip(names, types, strict=True)
        ],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of repeated names, which are dealt with later
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the C library prints some of its complaints
    with results:
        pickle.dump(read(**pickle.load(sys.stdin.buffer)), results)
