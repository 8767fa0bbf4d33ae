"""The package as users get it: built, installed elsewhere, and light to start."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
    assert refused.stderr == 'Error: Exporting needs onnx. Install it with: pip install "evenfed[onnx]"\n'


def test_a_wheel_trains_from_a_folder_that_cannot_hold_the_cache(tmp_path):
    project, installed = copy_of_the_project(tmp_path / "project"), tmp_path / "installed"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", project)
    shutil.unpack_archive(next(project.glob("dist/*.whl")), installed, "zip")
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


@pytest.mark.long
def test_a_git_url_installs_into_a_fresh_environment_without_the_extras(tmp_path):
    project, scripts = copy_of_the_project(tmp_path / "project"), tmp_path / "environment/bin"
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "All"],
    ):
        run("git", *words, cwd=project)
    run(sys.executable, "-m", "venv", scripts.parent)
    run(scripts / "pip", "install", f"git+{project.as_uri()}")
    assert "--max-drop" in run(scripts / "evenfed", "train", "--help").stdout
    summary = json.loads(run(scripts / "evenfed", "train", "--json", cwd=tmp_path).stdout)
    assert summary["test"]["variance"] < summary["baseline"]["variance"]
    for words, extra in (
        (["train", *CLINICS, "--model", "mlp"], "torch"),
        (["train", *CLINICS, "--backend", "flower"], "flower"),
        (["export", next(tmp_path.glob("runs/*")), "--out", "model.onnx"], "onnx"),
    ):
        refused = subprocess.run([scripts / "evenfed", *words], capture_output=True, text=True, cwd=tmp_path)
        assert (
            refused.returncode == 2 and f"[{extra}]" in refused.stderr and "Traceback" not in refused.stderr
        )
