"""Every example in the docs runs, every link leads somewhere, and the page of flags is current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands_page import PAGE, commands_page

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PLAIN_COMMAND = re.compile(r"evenfed( +([\w./,=-]+|'[^']*'))+")
# One process for a page, so that its Python blocks share their names.
RUNNER = """
import subprocess
for language, code in {!r}:
    if language == "sh":
        subprocess.run(["sh", "-ec", code], check=True)
    else:
        exec(compile(code, "example", "exec"), globals())
"""


def examples(page):
    return [(language, code) for skip, language, code in BLOCK.findall(page.read_text()) if not skip]


def name(page):
    return str(page.relative_to(ROOT))


def run_apart(words, folder):
    """In a new process, with the threads that a user's has."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "MPLBACKEND": "agg"}
    environment.pop("POLARS_MAX_THREADS", None)
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


# Each tutorial has a test of its own, in tests/tutorials.
WITH_EXAMPLES = [page for page in PAGES if examples(page) and page.parent.name != "tutorials"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_examples_run(page, tmp_path, cli, monkeypatch):
    """In this process, but for blocks that need a shell: starting Python would take most of the time."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        lines = code.replace("\\\n", "").splitlines()
        if language == "python":
            exec(compile(code, "example", "exec"), names)
        elif all(map(PLAIN_COMMAND.fullmatch, lines)):
            for line in lines:
                done = cli(*shlex.split(line)[1:])
                assert done.status == 0, done.err
        else:
            run_apart(["sh", "-ec", code], tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_examples_run_in_new_processes(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run_apart([sys.executable, "-c", RUNNER.format(examples(page))], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in ROOT.glob("docs/**/*.md") if f"({name(page)})" not in readme] == []


def test_the_readme_quotes_a_real_run(shared, cli):
    readme = (ROOT / "README.md").read_text()
    flags = re.search(r"^evenfed train wisdm.csv (.+)", readme, re.MULTILINE)[1].split()
    printed = " ".join(cli("train", shared / "wisdm/wisdm.csv", *flags).out.split())
    quoted = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1].splitlines()
    # Trees may round differently on another processor, and a test row is worth a tenth of a point.
    words, figures = re.compile(r"[a-z]+"), re.compile(r"mean client +([\d.]+)")
    for line in quoted:
        assert " ".join(words.findall(line)) in " ".join(words.findall(printed))
    assert float(figures.search(printed)[1]) == pytest.approx(float(figures.search(readme)[1]), abs=0.5)


def test_the_manual_stays_short():
    pages = list(ROOT.glob("docs/**/*.md"))
    assert len(pages) <= 34 and sum(len(page.read_text().split()) for page in pages) <= 30_000


def test_the_page_of_flags_is_current():
    assert PAGE.read_text() == commands_page(), "run `make docs`"
