"""Public names, flags and JSON keys are kept for good: the pinned file may only grow."""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import evenfed
import evenfed.flower
from evenfed.exchange import Reports, Work
from evenfed.rules.rule import Context
from tests.commands_page import commands

PINNED = Path(__file__).with_name("public_surface.json")
CLINICS = Path(__file__).parents[1] / "examples/clinics.csv"
COLUMNS = [CLINICS, "--client", "clinic", "--target", "readmitted"]
# The fields that a Federation keeps for the package itself.
INNER = {field.name for field in fields(evenfed.Federation)} - {"clients", "classes"}
JOBS = {
    "train": [*COLUMNS, "--drop", "patient"],
    "audit": [*COLUMNS, "--prediction", "smoker", "--require", "mean>=1.5"],
    "compare": [
        *COLUMNS,
        "--drop",
        "patient",
        "--algorithms",
        "auto,fedavg",
        "--seeds",
        2,
        "--rounds",
        5,
        "--threads",
        1,
    ],
    "contribute": [*COLUMNS, "--drop", "patient", "--method", "loo", "--budget", 10],
    "reproduce": ["synthetic", "fairness", "--rounds", 5, "--seeds", 2, "--threads", 1],
}


def arguments(function):
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def python_names():
    found = {}
    for module in (evenfed, evenfed.metrics, evenfed.plots, evenfed.flower):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(value) if inspect.isfunction(value) else ""
            for home in value.__mro__ if inspect.isclass(value) else ():
                for member in vars(home) if home.__module__.startswith("evenfed") else ():
                    if not member.startswith(("_", "set_")) and member not in INNER:
                        method = getattr(value, member)
                        found[f"{path}.{member}"] = arguments(method) if callable(method) else ""
    for estimator in (evenfed.FairClassifier, evenfed.FairRegressor, evenfed.flower.FairStrategy):
        found[f"{estimator.__name__}()"] = arguments(estimator.__init__)
    for record in (Work, Reports, Context):  # in order: rules may build them by place
        found[f"{record.__name__}()"] = " ".join(field.name for field in fields(record))
    return found


def flags():
    return {
        name: " ".join(sorted(flag for one in command.params for flag in (*one.opts, *one.secondary_opts)))
        for name, command, _ in commands()
    }


def keys(value, path):
    """Each object's keys by its path. Objects keyed by settings, clients or rounds are left out."""
    if isinstance(value, list):
        return keys(value[0], f"{path}[]") if value else {}
    if not isinstance(value, dict) or path.endswith(("settings", "job", "scores", "curve")):
        return {}
    inner = (pair for key, entry in value.items() for pair in keys(entry, f"{path}.{key}").items())
    return {path: " ".join(sorted(value)), **dict(inner)}


def json_keys(cli):
    found = {}
    for command, words in JOBS.items():
        done = cli(command, *words, "--json")
        assert done.status == 0, done.err
        found |= keys(json.loads(done.out), command)
    return found


def test_the_public_surface_is_the_pinned_one(cli, tmp_path):
    found = {"python": python_names(), "flags": flags(), "json": json_keys(cli)}
    (tmp_path / PINNED.name).write_text(json.dumps(found, indent=1) + "\n")
    assert found == json.loads(PINNED.read_text()), f"today's surface is in {tmp_path / PINNED.name}"


def test_a_rule_can_read_the_larger_proximal_term_by_its_released_name():
    assert Work(0.1, pull=0.5).firmest_pull == 0.5
    assert Work(0.1, pull=0.5, personal_pull=2.0).firmest_pull == 2.0
