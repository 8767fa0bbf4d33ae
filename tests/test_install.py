"""The package as users get it: built, installed elsewhere, and light to start."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from evenfed.errors import missing_extra

ROOT = Path(__file__).parents[1]
CLINICS = [ROOT / "examples/clinics.csv", "--client", "clinic", "--target", "readmitted", "--drop", "patient"]
FEW_KERNELS = ["--algorithm", "fedavg", "--rounds", 3, "--lr", 0.1]


def run(*words, **keywords):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def copy_of_the_project(folder):
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def modules_after(arguments, folder):
    script = (
        "import sys\nfrom evenfed.cli import main\n"
        "try:\n    main(sys.argv[1:])\nexcept SystemExit as stop:\n    assert not stop.code\n"
        "print(*sys.modules)"
    )
    return set(run(sys.executable, "-c", script, *arguments, cwd=folder).stdout.splitlines()[-1].split())


def test_help_loads_nothing_heavy(tmp_path):
    loaded = modules_after(["train", "--help"], tmp_path)
    assert "typer" in loaded and not loaded & {"numpy", "numba", "polars", "matplotlib", "rich", "flwr"}


def test_a_linear_run_loads_no_torch_flower_or_plotting(tmp_path):
    loaded = modules_after(["train", *CLINICS], tmp_path)
    assert "numba" in loaded and not loaded & {"torch", "flwr", "matplotlib", "sklearn", "onnx"}


def test_export_names_its_missing_extra_in_one_line(tmp_path):
    script = "import sys\nsys.modules['onnx'] = None\nfrom evenfed.cli import main\nmain(sys.argv[1:])"
    words = [sys.executable, "-c", script, "export", ROOT / "tests/runs/format1/auto", "--out", "model.onnx"]
    refused = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert refused.returncode == 2 and not any(tmp_path.iterdir())
    assert refused.stderr == f"Error: {missing_extra('Exporting needs onnx', 'onnx')}\n"


def test_the_remedy_for_a_missing_extra_installs_its_packages_and_nothing_named_evenfed():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for extra in extras.keys() - {"dev"}:
        sentence, _, command = str(missing_extra("It is needed", extra)).partition(" with: ")
        assert sentence == f"It is needed. Install the extra [{extra}]"
        assert shlex.split(command) == ["pip", "install", *extras[extra]]


def test_a_wheel_trains_from_a_folder_that_cannot_hold_the_cache(tmp_path):
    project, installed = copy_of_the_project(tmp_path / "project"), tmp_path / "installed"
    shutil.unpack_archive(wheel_of(project), installed, "zip")
    packed = (
        {path.relative_to(one) for path in one.glob("evenfed/**/*")} for one in (installed, project / "src")
    )
    assert next(packed) == next(packed)
    assert (installed / "evenfed/py.typed").exists()
    # A file in the folder's place stops root too, whom permissions do not.
    (installed / "evenfed/backends/compiled/__pycache__").touch()
    environment = {**os.environ, "PYTHONPATH": str(installed), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    train = "train", *CLINICS, *FEW_KERNELS, "--json"
    first, second = (
        run(sys.executable, "-m", "evenfed", *train, cwd=tmp_path, env=environment) for _ in range(2)
    )
    assert "Compiling" in first.stderr and "Compiling" not in second.stderr
    assert json.loads(first.stdout)["clients"] == json.loads(second.stdout)["clients"]
    assert (tmp_path / "runs/clinics-1/report.html").exists()
    assert sys.platform != "linux" or any((tmp_path / "cache").rglob("*.nbi"))


def wheel_of(project):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", project)
    return next(project.glob("dist/*.whl"))


def git_url_of(project):
    run("git", "init", cwd=project)
    run("git", "add", ".", cwd=project)
    run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "All", cwd=project)
    return f"git+{project.as_uri()}"


NEEDS = {
    "torch": [
        "train TABLE --model mlp",
        "compare TABLE --model mlp",
        "contribute TABLE --model mlp",
        "predict stored/mlp stored/rows.csv",
    ],
    "flower": [
        "train TABLE --backend flower",
        "deploy init fed --sites east,west",
        "deploy key east",
        "deploy server fed",
        "deploy preview east clinics.csv",
        "deploy join east clinics.csv",
        "deploy run fed",
    ],
    "stats": [
        "train rows.dta --client site --target sick",
        "compare rows.dta --client site --target sick",
        "contribute rows.dta --client site --target sick",
        "audit rows.dta --client site --target sick --prediction dose",
        "schema rows.dta",
        "predict stored/auto rows.dta",
        "adapt stored/auto rows.dta",
    ],
    "onnx": ["export stored/auto --out model.onnx"],
}


@pytest.mark.long
@pytest.mark.parametrize("source_of", [wheel_of, git_url_of])
def test_a_fresh_environment_does_the_main_job_and_names_each_missing_extra(tmp_path, source_of):
    scripts = tmp_path / "environment/bin"
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    run(sys.executable, "-m", "venv", scripts.parent)
    run(scripts / "pip", "install", source_of(copy_of_the_project(tmp_path / "project")), **elsewhere)
    summary = json.loads(run(scripts / "evenfed", "train", *CLINICS, "--json", **elsewhere).stdout)
    assert summary["test"]["mean"] > summary["baseline"]["mean"] > 50
    assert (tmp_path / "runs/clinics-1/report.html").exists()

    shutil.copytree(ROOT / "tests/runs/format1", tmp_path / "stored")
    (tmp_path / "rows.dta").write_bytes(b"<stata_dta>")
    for extra, commands in NEEDS.items():
        for command in commands:
            words = shlex.split(command.replace("TABLE", shlex.join(map(str, CLINICS))))
            refused = subprocess.run(
                [scripts / "evenfed", *words], capture_output=True, text=True, **elsewhere
            )
            assert refused.returncode == 2 and refused.stderr.count("\n") == 1, refused.stderr
            assert f"Install the extra [{extra}]" in refused.stderr
