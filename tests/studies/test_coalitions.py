import threading
from dataclasses import replace
from os import getpid

import pytest

from evenfed.api.contribute import contribute_source
from evenfed.options import DataOptions
from evenfed.options.contribute import ContributeOptions
from evenfed.progress import Progress
from evenfed.registry import FAMILIES
from evenfed.studies import coalitions, parallel
from tests.contribution.cases import column, graded


class Heard(Progress):
    def __init__(self):
        self.stages, self.notes = [], []

    def begin(self, label, total=None):
        self.stages.append([label, total, 0])

    def advance(self, steps=1):
        self.stages[-1][2] += steps

    def note(self, text):
        self.notes.append(text)

    def took_turns(self):
        return any("take turns" in note for note in self.notes)


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool that is asked for, on a machine that claims 64 cores."""
    sizes, real = [], parallel.Parallel

    def pool(processes, **settings):
        sizes.append(processes)
        return real(processes, **settings)

    monkeypatch.setattr(parallel, "Parallel", pool)
    monkeypatch.setattr(parallel, "cpu_count", lambda: 64)
    return sizes


@pytest.fixture
def any_job_is_long(monkeypatch):
    for family in (FAMILIES["linear"], FAMILIES["network"]):
        monkeypatch.setattr(type(family), "local_steps", replace(family.local_steps, process_work=1))
    monkeypatch.setattr(coalitions, "_JOBS_FOR_A_PROCESS", 2)


def valued(clients, **options):
    """All that must not depend on the cores, and what the progress bar heard."""
    heard = Heard()
    found = contribute_source(graded(clients), DataOptions(), ContributeOptions(**options), None, heard)
    kept = {key: found.summary[key] for key in ("total", "rounds", "client_updates", "warnings")}
    return kept | {"bits": column(found).tobytes()}, heard


@pytest.mark.parametrize(
    ("clients", "options", "stage"),
    [
        (6, {"method": "exact"}, ["Training every coalition", 63, 63]),
        (
            5,
            {"method": "exact", "lr": 0.1, "rounds": 3, "batch_size": 7},
            ["Training every coalition", 31, 31],
        ),
        (40, {"method": "loo", "l2": 0.01}, ["Leaving each client out", 40, 40]),
    ],
)
def test_two_processes_give_the_bits_and_counts_of_one(pools, any_job_is_long, clients, options, stage):
    (one, first), (two, second) = (valued(clients, threads=cores, **options) for cores in (1, 2))
    assert pools == [1, 2]
    assert one == two
    assert stage in first.stages
    assert stage in second.stages


def test_a_warning_comes_back_from_another_process(pools, any_job_is_long, monkeypatch):
    options = {"method": "exact", "l2": 1e-4, "rounds": 14}
    found, _ = valued(6, threads=2, **options)
    assert pools == [2]
    assert found["warnings"] == ["Some coalitions ran out of rounds. Raise --rounds, or set a larger --l2."]
    monkeypatch.setattr(coalitions, "worthwhile_processes", lambda *job: 1)
    assert found == valued(6, **options)[0]


@pytest.mark.parametrize("clients", [4, 7])
def test_a_short_job_starts_no_process(pools, clients):
    valued(clients, method="exact")
    assert pools == []


def test_a_long_job_gets_several_processes_but_not_one_for_each_of_many_cores(pools, monkeypatch):
    def refuse(run, jobs, cores, *rest, size):
        raise InterruptedError(cores)

    def processes(clients):
        with pytest.raises(InterruptedError) as asked:
            valued(clients, method="exact", lr=0.1, rounds=1000)
        return asked.value.args[0]

    monkeypatch.setattr(coalitions, "spread", refuse)
    assert 2 <= processes(10) <= 4  # each takes about a quarter of a gigabyte
    assert processes(10) < processes(12) < 64


@pytest.mark.long
@pytest.mark.parametrize("kind", ["sendable", "holds a lock", "differs when built again"])
def test_a_users_network_gives_the_same_bits_whether_or_not_it_can_be_sent(pools, any_job_is_long, kind):
    torch = pytest.importorskip("torch")

    held, home = threading.Lock() if kind == "holds a lock" else None, getpid()

    def build():
        assert held is None or not held.locked()
        layers = torch.nn.Linear(6, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 3)
        layers[0].bias.data += kind == "differs when built again" and getpid() != home
        return torch.nn.Sequential(*layers)

    options = {"method": "exact", "model": build, "rounds": 2, "lr": 0.2, "batch_size": 30}
    (one, _), (two, heard) = (valued(5, threads=cores, **options) for cores in (1, 2))
    assert pools == ([1, 2] if kind == "sendable" else [1, 2, 1])
    assert heard.took_turns() == (kind != "sendable")
    assert one == two
