"""`--backend flower`, with real processes."""

import signal
from pathlib import Path

import numpy as np
import pytest

import evenfed
from tests.deploy.real import wait_for
from tests.sites.fakes import Hospitals

pytestmark = pytest.mark.long
HEART = {"client": "hospital", "target": "disease"}


def assert_rehearsal_agrees(data, rows, clients=None, **options):
    alone, rehearsed = evenfed.train(data, **options), evenfed.train(data, backend="flower", **options)
    gap = np.abs(rehearsed.predict_proba(rows, clients) - alone.predict_proba(rows, clients)).max()
    print(
        f"largest gap {gap:.1e}, {rehearsed.summary['rounds']} rounds, {rehearsed.summary['seconds']:.0f} s"
    )
    assert gap < 1e-4
    assert (rehearsed.summary["backend"], rehearsed.summary["faults"]) == ("flower", [])


@pytest.mark.parametrize("algorithm", ["qfedavg", "afl", "auto"])
def test_the_rehearsal_gives_the_probabilities_of_one_process(shared, algorithm):
    file, rounds = shared / "heart" / "heart.csv", None if algorithm == "auto" else 10
    assert_rehearsal_agrees(
        evenfed.read(file, **HEART), file, model="logistic", algorithm=algorithm, rounds=rounds
    )


def test_the_rehearsal_grows_the_trees_of_one_process(shared):
    file = shared / "heart" / "heart.csv"
    assert_rehearsal_agrees(evenfed.read(file, **HEART), file, model="trees")


def test_the_rehearsal_trains_a_batchnorm_network_of_the_users_own(shared):
    torch = pytest.importorskip("torch")

    def network(input_shape, outputs):  # local, so that no other process could import it
        layers = torch.nn.Linear(*input_shape, 8), torch.nn.BatchNorm1d(8), torch.nn.ReLU()
        return torch.nn.Sequential(*layers, torch.nn.Linear(8, outputs))

    file = shared / "heart" / "heart.csv"
    assert_rehearsal_agrees(
        evenfed.read(file, **HEART), file, model=network, algorithm="qfedavg", rounds=10, lr=0.05
    )


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_no_process_and_no_row_outlives_a_rehearsal(deployment, tmp_path, ending):
    Hospitals(tmp_path, ("east", "west"))
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ["all.csv", "--client", "site", "--target", "ill", "--backend", "flower", "--out", "run"]
    command = deployment.start("evenfed", "train", *arguments, TMPDIR=str(scratch))
    wait_for(lambda: Path(tmp_path, "run/checkpoint/state.safetensors").exists(), "a round")
    assert list(scratch.rglob("rows*"))
    command.process.send_signal(ending)
    if ending == signal.SIGINT:
        assert "--resume" in command.ends(130)
    else:
        wait_for(lambda: not deployment.survivors(), "children to follow their parent")
    assert deployment.survivors() == []
    assert not list(scratch.rglob("rows*"))


def test_a_rehearsal_carries_a_dict_of_inputs_with_a_loss_and_a_metric_of_ones_own():
    torch = pytest.importorskip("torch")

    class Two(torch.nn.Linear):
        def forward(self, left, right):
            return super().forward(left) + right.unsqueeze(1)

    left = np.random.default_rng(0).normal(size=(120, 3))
    X = {"left": left, "right": np.arange(120) % 3}
    data = evenfed.Federation.from_arrays(X, left[:, :2] > 0, np.arange(120) % 2)
    options = {"model": Two(3, 2), "loss": torch.nn.BCEWithLogitsLoss(), "algorithm": "qfedavg", "rounds": 3}
    options |= {"lr": 0.1, "metric": lambda outputs, y: -((outputs > 0) != y).sum(dim=1)}
    alone, rehearsed = evenfed.train(data, **options), evenfed.train(data, backend="flower", **options)
    assert rehearsed.predict(X) == pytest.approx(alone.predict(X), abs=1e-5)
    assert rehearsed.summary["test"] == pytest.approx(alone.summary["test"])
