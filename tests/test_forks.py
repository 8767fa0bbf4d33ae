"""A forked pool works or refuses at once. Each case has a new process, since this one has used Polars."""

import multiprocessing
import subprocess
import sys

import pytest

from tests.runs.helpers import CLINICS

pytestmark = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork"
)

START = f"""
import multiprocessing
import numpy as np
import evenfed

def attempt(code):
    try:
        return eval(code)
    except evenfed.InputError as error:
        return str(error)

def forked(code):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(attempt, [code]).get(100)

def read():
    return evenfed.read(PATH, client="clinic", target="readmitted", drop="patient")

PATH, QUICK = {str(CLINICS)!r}, dict(algorithm="fedavg", rounds=3)
"""


def check(script, folder):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_forked_worker_trains_as_its_parent_does_and_refuses_only_what_would_hang(tmp_path):
    script = """
import polars, sys
assert forked("len(read().clients)") == 12 or sys.platform != "linux"
data = read()
run = evenfed.train(data, threads=2, **QUICK)
assert forked("evenfed.train(data, threads=2, **QUICK).summary['test']") == run.summary["test"]
reading = "read()", "run.predict(PATH)", "run.predict({'age': [1]})"
for code in (*reading, "run.save('a')", "evenfed.train(data, out='b')"):
    assert 'get_context("spawn")' in forked(code), code
assert forked("list(run.predict(data))") == list(run.predict(data))
X = np.random.default_rng(0).normal(size=(200, 2))
at_a_site = evenfed.train(evenfed.Federation.from_arrays(X, X[:, 0] > 0, np.arange(200) % 2), **QUICK)
at_a_site.summary["site"] = "1"
assert forked("list(at_a_site.predict(X))") == list(at_a_site.predict(X))
"""
    check(script, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_forked_worker_trains_a_network_after_its_parent_has(tmp_path):
    pytest.importorskip("torch")
    script = """
import torch
torch.set_num_threads(2)
X = np.random.default_rng(0).normal(size=(3000, 300))
data = evenfed.Federation.from_arrays(X, X[:, 0] > 0, np.arange(3000) % 3)
code = "evenfed.train(data, model='mlp', hidden=[600], lr=0.1, threads=2, **QUICK).summary['test']['mean']"
torch.ones(2000, 2000).exp().sum()
assert abs(attempt(code) - forked(code)) < 1
"""
    check(script, tmp_path)
