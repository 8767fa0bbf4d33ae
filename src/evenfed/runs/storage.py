"""The files of a run folder."""

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from evenfed.data.encoder import Encoder
from evenfed.data.text import WORDS_A_STEP
from evenfed.engine.log import HISTORY_COLUMNS
from evenfed.errors import InputError, TrainingError, some_names
from evenfed.exchange.model import Personal
from evenfed.runs import client_history, ties
from evenfed.summary import RunSummary
from evenfed.tasks.hazards import Baselines

# The second adds trees and bounds for wild cells, the third a schema's ranges, the fourth checksums in place
# of a frozen base, local layers, inputs by keyword, targets of any shape, a metric function and wider texts.
# The fifth adds the tasks survival and count.
FORMAT, NEWEST_FORMAT = 1, 5
FILES = ("run.json", "model.safetensors", "clients.csv", "history.csv", "report.html", "coefficients.csv")
SUMMARY, MODEL, CLIENTS, HISTORY, PAGE, COEFFICIENTS = FILES
PREDICTIONS, CLIENT_HISTORY = "predictions.csv", "client_history.csv"
CHECKPOINT = "checkpoint"

_PERSONAL, _BASELINE, _HEADER = "evenfed.personal.", "evenfed.baseline.", "evenfed.header"
_HEADER_BYTES = 99_000_000  # safetensors opens no file whose header is above 100 MB
_SUMMARY_SHAPE: dict[str, Any] = {
    "algorithm": str,
    "metric": str,
    "test": dict,
    "clients": list,
    "warnings": list,
    "data": dict,
    "seed": int,
    "model": str,
    "personalized": bool,
    "stopped": str | None,
}


@dataclass(eq=False)
class StoredModel:
    """All that predicting needs."""

    spec: dict[str, Any]
    encoder: Encoder
    tensors: dict[str, np.ndarray]
    personal: Personal | None
    baselines: Baselines | None = None


class OptionalFile(NamedTuple):
    option: str  # which asks for it
    start: str  # by which a run's is known


# A run takes these names only when it is asked to.
OPTIONAL = {
    PREDICTIONS: OptionalFile("save_predictions", "row,client,target,prediction"),
    CLIENT_HISTORY: OptionalFile("track_clients", ",".join(client_history.COLUMNS)),
}


def optional_files(folder: Path) -> list[str]:
    """Those that a run wrote there. People also use the names, as for the output of `evenfed predict`."""
    found = []
    for name, (_, start) in OPTIONAL.items():
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                found += [name] * (file.read(len(start)) == start.encode())
    return found


def format_for(spec: Mapping[str, Any], encoder: Encoder) -> int:
    """The oldest that holds the model, so that older releases open all that they can."""
    if encoder.task.has_second_column():
        return 5
    is_any_data = encoder.schema.kind == "keywords" or encoder.task.needs_own_loss
    is_long_text = encoder.schema.kind == "words" and encoder.source_shape[0] > WORDS_A_STEP
    if is_any_data or is_long_text or spec.keys() & {"frozen", "local_layers", "metric"}:
        return 4
    return 3 if encoder.ranges else 2 if "family" in spec or encoder.bounds else FORMAT


def summary_text(summary: Mapping[str, Any]) -> str:
    """JSON with a line for each key, and for each entry of a list of records."""
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
    text = io.StringIO()  # nested joins would copy it, and a million clients make 400 MB
    for place, (key, value) in enumerate(summary.items()):
        text.write(f"{',' if place else '{'}\n  {encode(key)}: ")
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for index, record in enumerate(value):
                text.write(f"{',' if index else '['}\n    {encode(record)}")
            text.write("\n  ]")
        else:
            text.write(encode(value))
    text.write("\n}\n")
    return text.getvalue()


def history_text(history: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, HISTORY_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue()


def model_bytes(model: StoredModel, summary: Mapping[str, Any], history: str | None = None) -> bytes:
    """The shared model under its own names, the personal ones, and a header that says how to use them."""
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in model.tensors.items()}
    if model.personal is not None:
        parts = dict(vars(model.personal))
        for name, part in (parts.pop("tables") | parts).items():
            tensors[_PERSONAL + name] = np.ascontiguousarray(part)
    if model.baselines is not None:
        tensors |= {
            _BASELINE + name: np.ascontiguousarray(part) for name, part in vars(model.baselines).items()
        }
    header = {
        "format": format_for(model.spec, model.encoder),
        "model": model.spec,
        "encoder": json.loads(model.encoder.to_json()),
        "clients": _clients_checksum(summary),
        "ties": ties.checksums(summary, history),
    }
    text = json.dumps({**header, "crc": _checksum(header, tensors)})
    # The library lists each tensor beside the text, with its type, shape and place.
    listing = sum(len(json.dumps([name, tensor.shape])) + 100 for name, tensor in tensors.items())
    if listing > _HEADER_BYTES:
        raise TrainingError(
            f"The model has {len(tensors):,} tensors, and safetensors cannot list so many. Use fewer."
        )
    if listing + len(json.dumps(text)) > _HEADER_BYTES:
        tensors[_HEADER] = np.frombuffer(text.encode(), np.uint8)
        text = json.dumps({"format": header["format"], "in": _HEADER})
    # One key, since the library writes several in no fixed order.
    return save(tensors, {"evenfed": text})


def read_summary(folder: Path) -> RunSummary:
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the run folder that `evenfed train` wrote.")
    if not (folder / SUMMARY).exists() and (folder / CHECKPOINT).is_dir():
        raise InputError(
            f"{folder} holds an unfinished run. Wait for it, or repeat its command with --resume."
        )
    if not (folder / SUMMARY).exists() and (inside := sorted(folder.glob(f"*/{SUMMARY}"))):
        names = some_names(str(path.parent) for path in inside)
        raise InputError(f"{folder} is a folder of runs. Give one of them: {names}.")
    with reading_file(folder / SUMMARY) as path:
        summary = json.loads(path.read_bytes())
        _check_format(path, summary["format"])
        for key, kind in _SUMMARY_SHAPE.items():
            if not isinstance(summary[key], kind):
                raise ValueError(f'"{key}" is of the wrong type')
        if not all(isinstance(entry["client"], str) for entry in summary["clients"]):
            raise ValueError("a client's name is not text")
    return summary


def read_history(folder: Path) -> list[dict[str, Any]]:
    with reading_file(folder / HISTORY) as path:
        text = path.read_text(encoding="utf-8")
        if not (text.startswith(",".join(HISTORY_COLUMNS[:2])) and text.endswith("\n")):
            raise ValueError("it is not a whole history")
        return [
            {"round": int(row["round"]), "stage": row["stage"]}
            | {name: _number(row[name]) for name in HISTORY_COLUMNS[2:]}
            for row in csv.DictReader(io.StringIO(text))
        ]


def read_model(folder: Path, summary: Mapping[str, Any]) -> StoredModel:
    with reading_file(folder / MODEL) as path:
        with safe_open(path, "np") as file:
            header = _header(path, file)
            tensors = {name: file.get_tensor(name) for name in file.keys() if name != _HEADER}  # noqa: SIM118 (not a dict)
        if header.pop("crc") != _checksum(header, tensors):
            raise ValueError("its checksum is wrong")
        _check_consistency(folder, summary, header, any(name.startswith(_PERSONAL) for name in tensors))
        own, hazards = (
            {name.removeprefix(start): tensors.pop(name) for name in list(tensors) if name.startswith(start)}
            for start in (_PERSONAL, _BASELINE)
        )
        encoder = Encoder.from_json(json.dumps(header["encoder"]))
        personal = Personal(own.pop("entries"), own.pop("clients"), own.pop("values"), own) if own else None
        return StoredModel(
            header["model"], encoder, tensors, personal, Baselines(**hazards) if hazards else None
        )


def check_one_run(folder: Path, summary: Mapping[str, Any]) -> None:
    """Refuse files of different runs, without reading the model, which need not be there."""
    if (folder / MODEL).exists():
        with reading_file(folder / MODEL) as path, safe_open(path, "np") as file:
            has_personal = any(name.startswith(_PERSONAL) for name in file.keys())  # noqa: SIM118
            _check_consistency(folder, summary, _header(path, file), has_personal)


def _header(path: Path, file: Any) -> dict[str, Any]:
    header = json.loads(file.metadata()["evenfed"])
    _check_format(path, header["format"])
    return json.loads(file.get_tensor(header["in"]).tobytes()) if "in" in header else header


def _check_consistency(
    folder: Path, summary: Mapping[str, Any], header: Mapping[str, Any], has_personal: bool
) -> None:
    if header["clients"] != _clients_checksum(summary):
        raise InputError(
            f"{folder / SUMMARY} lists other clients than {folder / MODEL} was trained on. "
            "Copy both again, or retrain."
        )
    with reading_file(folder / HISTORY) as path:
        history = path.read_text(encoding="utf-8")
    remedy = "Copy the whole folder again, or retrain."
    if not ties.has_summary(header, summary, has_personal):
        raise InputError(f"{folder / MODEL} and {folder / SUMMARY} are not of the same run. {remedy}")
    if not ties.has_history(header, history):
        raise InputError(f"{folder / HISTORY} and {folder / MODEL} are not of the same run. {remedy}")
    if not ties.has_clients_table(summary, folder / CLIENTS):
        raise InputError(
            f"{folder / CLIENTS} and {folder / SUMMARY} are not of the same run. "
            f"Copy the whole folder again, or remove {CLIENTS}, which predicting does not need."
        )


def _number(cell: str) -> float | None:
    return float(cell) if cell and math.isfinite(float(cell)) else None


def _clients_checksum(summary: Mapping[str, Any]) -> int:
    """Personal models are found by a client's place in the summary, so that list must not change."""
    return crc32(json.dumps([entry["client"] for entry in summary["clients"]]).encode())


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> int:
    checksum = crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        checksum = crc32(f"{name} {tensor.dtype.name} {tensor.shape}".encode(), checksum)
        checksum = crc32(tensor.reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _check_format(path: Path, found: Any) -> None:
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"its format is {found!r}")
    if found > NEWEST_FORMAT:
        raise InputError(
            f"{path} has format {found}, and this evenfed reads up to {NEWEST_FORMAT}. Upgrade evenfed."
        )


@contextmanager
def reading_file(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(
            f"{path} is missing, so {path.parent} is not a whole run folder. Copy it again, or retrain."
        )
    try:
        yield path
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError, csv.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}). Copy it again, or retrain.") from error
