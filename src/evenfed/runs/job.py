"""All that decides a run's bits, written down so that a resumed run can be held to it."""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Any

from evenfed.options import DataOptions
from evenfed.options.fields import Options, flag
from evenfed.summary import Job

_SHOWN = 60


def describe_job(
    options: Options, fingerprint: dict[str, str], reading: DataOptions | None = None, study: str = ""
) -> Job:
    """The options, hashes of the data, the options that it was read with, and any command but `train`."""
    job = {"options": _given(options), "data": fingerprint, "reading": _given(reading or DataOptions())}
    return json.loads(json.dumps(job | ({"study": {"command": study}} if study else {})))


def command_of(job: Job) -> str:
    return job.get("study", {}).get("command", "train")


def differences(earlier: Job, job: Job) -> list[str]:
    """What keeps `job` from carrying on `earlier`. How a file is read counts only if its rows differ."""
    if command_of(earlier) != command_of(job):
        return [f"it was begun by `evenfed {command_of(earlier)}`"]
    found = _changed_options(earlier["options"], job["options"])
    if aspects := [name for name, digest in job["data"].items() if earlier["data"].get(name) != digest]:
        found += _changed_options(earlier["reading"], job["reading"])
        found.append(f"the data differs in its {', '.join(aspects)}")
    return found


def checked_job(stored: Any) -> Job:
    """A job as it was stored. Anything else is a `KeyError`, `TypeError` or `ValueError`."""
    return {part: dict(stored[part]) for part in ("options", "data", "reading", *{"study"} & set(stored))}


def _changed_options(was: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{flag(name)} was {_shown(was.get(name))} and is now {_shown(now.get(name))}"
        for name in sorted(was.keys() | now.keys())
        if was.get(name) != now.get(name)
    ]


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not given" if value is None else ",".join(value) if isinstance(value, list) else str(value)


def _given(options: Options) -> dict[str, Any]:
    return {name: _plain(value) for name, value in options.given().items() if name != "threads"}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _entry(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_entry(entry) for entry in value]
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return value.name
    text = getattr(value, "__qualname__", None) or _entry(repr(value))
    if hasattr(value, "named_parameters"):
        return f"{type(value).__name__} #{_module_digest(value, text)}"
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}... #{sha256(text.encode()).hexdigest()[:8]}"


def _entry(value: Any) -> str:
    """Without a memory address, which differs between processes."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _module_digest(module: Any, layout: str) -> str:
    """A hash of a module's layout and frozen weights. Those that train are in the checkpoint."""
    from evenfed.backends.torch.frozen import is_unused

    digest = sha256(layout.encode())
    for name, tensor in module.named_parameters():
        if type(tensor).__name__ != "UninitializedParameter":
            digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
            if not (tensor.requires_grad or is_unused(name)):
                digest.update(tensor.cpu().float().numpy().tobytes())
    return digest.hexdigest()[:8]
