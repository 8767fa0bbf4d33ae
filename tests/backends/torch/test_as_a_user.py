"""Networks from data to predictions, through the Python functions and the command."""

import gc
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.utils.data import Dataset

import evenfed
from tests.backends.torch.cases import arrays, federation, flat, mlp, seeded
from tests.runs.helpers import CLINICS, ROLES, TRAIN, refused

FACTORY = """
from torch import nn

def build(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.Tanh(), nn.Linear(8, outputs))
"""
QUICK = {"algorithm": "fedavg", "rounds": 3, "lr": 0.1, "threads": 1}


def write_leaf(path, x, y, users=4):
    data = {f"u{user}": {"x": x[user::users], "y": y[user::users]} for user in range(users)}
    path.write_text(json.dumps({"users": list(data), "user_data": data}))
    return path


@pytest.mark.parametrize("algorithm", ["fedavg", "qfedavg", "afl", "fedprox", "ditto"])
def test_linear_models_give_the_compiled_back_ends_probabilities_on_full_batches(algorithm):
    data = evenfed.read(CLINICS, client="clinic", target="readmitted", drop="patient")
    options = {"algorithm": algorithm, "rounds": 30, "lr": 0.5, "batch_size": 0, "l2": 0.01, "threads": 1}
    ours, theirs = (evenfed.train(data, backend=backend, **options) for backend in ("torch", "compiled"))
    assert (ours.summary["backend"], theirs.summary["backend"]) == ("torch", "compiled")
    assert np.ptp(theirs.predict_proba(CLINICS)[:, 0]) > 0.5
    np.testing.assert_allclose(ours.predict_proba(CLINICS), theirs.predict_proba(CLINICS), atol=1e-4)
    terms = ([one["estimate"] for one in run.summary["coefficients"]["terms"]] for run in (ours, theirs))
    np.testing.assert_allclose(*terms, atol=1e-3)


@pytest.mark.parametrize(("model", "classes"), [("svm", 2), ("svm", 3), ("logistic", 3), ("linear", 0)])
def test_every_linear_model_has_the_same_losses_on_both_back_ends(model, classes):
    options = QUICK | {"model": model, "algorithm": "qfedavg", "rounds": 10, "batch_size": 0}
    runs = (
        evenfed.train(federation(classes=classes), backend=name, **options) for name in ("torch", "compiled")
    )
    np.testing.assert_allclose(*([one["loss"] for one in run.summary["clients"]] for run in runs), atol=1e-4)


@pytest.mark.parametrize("loss", [nn.L1Loss(), lambda outputs, targets: (outputs - targets).abs().mean()])
def test_a_given_loss_is_the_one_that_trains(loss):
    X, y, clients, split = arrays((40,), classes=0)
    module = seeded(lambda: nn.Linear(5, 1))
    data = evenfed.Federation.from_arrays(X, y, clients, split=split)
    result = evenfed.train(data, model=module, loss=loss, **QUICK | {"rounds": 1, "batch_size": 0}).model
    x, y = torch.tensor(X[split == "train"]), y[split == "train"]
    seen = (y - y.mean()) / y.std() if isinstance(loss, nn.L1Loss) else y
    signs = np.sign(module(x).detach().numpy()[:, 0] - seen)
    np.testing.assert_allclose(flat(result)[:5], flat(module)[:5] - 0.1 * signs @ x.numpy() / 40, atol=1e-6)


def test_a_factory_trains_from_the_command_and_is_needed_again_to_predict(cli, tmp_path):
    (tmp_path / "own_net.py").write_text(FACTORY)
    trained = cli(
        *TRAIN, "--model", "own_net:build", "--rounds", "8", "--no-report", "--json", "--out", "run"
    )
    assert json.loads(trained.out)["model"] == "module"
    refused(cli("predict", "run", CLINICS), "--model package.module:factory")
    lines = cli("predict", "run", CLINICS, "--model", "own_net:build").out.splitlines()[1:]
    expected = evenfed.load("run", model="own_net:build").predict_proba(CLINICS)
    np.testing.assert_allclose([list(map(float, line.split(",")[1:])) for line in lines], expected, atol=1e-5)


def test_the_cnn_learns_images_from_leaf_json_and_predicts_after_loading(tmp_path):
    random = np.random.default_rng(0)
    x, y = random.random((160, 8, 8)), random.integers(0, 2, 160)
    x[y == 1, 2], x[y == 0, :, 2] = 2, 2  # a bar across or down
    path = write_leaf(tmp_path / "bars.json", x.reshape(160, -1).tolist(), y.tolist())
    run = evenfed.train(
        path, model="cnn", hidden="4,8", out=tmp_path / "run", report=False, **QUICK | {"rounds": 10}
    )
    assert run.summary["test"]["mean"] > 95
    np.testing.assert_array_equal(evenfed.load(tmp_path / "run").predict_proba(path), run.predict_proba(path))


def test_the_lstm_learns_words_and_reads_new_text(tmp_path):
    texts = [f"{who} was {how}" for who in ("it", "the day", "that film") for how in ("good", "bad")] * 21
    path = write_leaf(tmp_path / "words.json", texts, [int("good" in text) for text in texts], users=3)
    options = QUICK | {"rounds": 12, "lr": 1.0}
    evenfed.train(path, hidden="4,8", **options).save(tmp_path / "run", report=False)
    assert evenfed.load(tmp_path / "run").predict(["this was good", "so bad"]).tolist() == [1, 0]


class Noisy(Dataset):
    """Rows that are made when they are asked for, with a random augmentation."""

    def __init__(self, x, y, noise):
        self.x, self.y, self.noise = torch.tensor(x), y, noise

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index] + self.noise * torch.randn(5), self.y[index]


def lazy(noise):
    X, y, clients, _ = arrays()
    return {client: Noisy(X[clients == client], y[clients == client], noise) for client in np.unique(clients)}


def test_lazy_data_sets_train_as_the_same_arrays_do():
    data = evenfed.Federation.from_arrays(*arrays()[:3])
    np.testing.assert_array_equal(
        *(flat(evenfed.train(one, model=mlp(), **QUICK).model) for one in (lazy(0), data))
    )


@pytest.mark.parametrize("make", [mlp, lambda: "mlp"])
def test_a_data_sets_random_augmentation_follows_the_seed_and_leaves_torchs_state_alone(make):
    def bits():
        before = torch.get_rng_state()
        run = evenfed.train(lazy(0.3), model=make(), **QUICK)
        assert torch.equal(torch.get_rng_state(), before)
        return flat(run.model)

    np.testing.assert_array_equal(seeded(bits, 1), seeded(bits, 2))


def test_a_shared_model_run_holds_no_model_for_clients_outside_the_round(tmp_path):
    def peak(clients):
        data, module = federation(sizes=(4,) * clients, held_out=1), seeded(wide)
        gc.collect()
        tracemalloc.start()
        try:
            run = evenfed.train(
                data, model=module, clients_per_round=2, eval_every=0, **QUICK | {"rounds": 30}
            )
            return tracemalloc.get_traced_memory()[1], run
        finally:
            tracemalloc.stop()

    def wide():
        return nn.Sequential(nn.Linear(5, 300), nn.ReLU(), nn.Linear(300, 300), nn.ReLU(), nn.Linear(300, 3))

    peak(2)  # imports
    (few, _), (many, run) = peak(4), peak(60)
    assert many - few < 3 * flat(run.model).nbytes
    run.save(tmp_path / "run", report=False)
    assert sum(map(np.size, load_file(tmp_path / "run" / "model.safetensors").values())) < 1.1 * len(
        flat(run.model)
    )


def test_without_torch_a_network_asks_for_the_extra_in_one_line(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from evenfed.cli import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", program, "train", str(CLINICS), *ROLES, "--model", "mlp", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        'Error: This model needs PyTorch. Install the extra [torch] with: pip install "torch>=2.4"'
    ]
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: nn.Linear(7, 3), ["(3, 5)", "(3, 7)"]),
        (lambda: nn.Conv2d(1, 2, 3), ["(3, 5)", "(2, 1, 3, 3)"]),
        (lambda: nn.Linear(5, 2), ["(3, 2)", "(3, 3)"]),
        (lambda: nn.Linear(5, 9), ["(3, 9)", "(3, 3)"]),
    ],
)
def test_a_module_that_does_not_fit_is_refused_before_round_1_with_both_shapes(make, shapes, tmp_path):
    with pytest.raises(evenfed.InputError, match="does not fit the data") as refusal:
        evenfed.train(federation(), model=seeded(make), out=tmp_path / "run")
    assert all(shape in str(refusal.value) for shape in shapes)
    assert not list(tmp_path.glob("run/*"))


def test_a_classifier_on_a_target_read_as_numbers_is_told_of_the_task():
    with pytest.raises(evenfed.InputError, match="--task classification"):
        evenfed.train(federation(classes=0), model=seeded(lambda: nn.Linear(5, 3)))


@pytest.mark.parametrize("device", ["cuda:63", "tpu"])
def test_a_device_that_is_not_there_is_named(cli, device):
    refused(cli(*TRAIN, "--model", "mlp", "--device", device), f'"{device}"')


def test_broken_leaf_json_names_the_file_and_the_user(cli, tmp_path):
    write_leaf(tmp_path / "broken.json", [[1, 2], [3, 4], [5, 6], [7, 8]], [0, 1, 0], users=2)
    refused(cli("train", "broken.json", "--model", "mlp"), "broken.json", '"u1"')


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "model", "commonest"), [("femnist", "cnn", 10), ("shakespeare", "lstm", 20)]
)
def test_networks_learn_real_data_clearly_above_the_most_frequent_class(shared, name, model, commonest):
    data = evenfed.read(shared / name) if name == "femnist" else evenfed.read(name, data_dir=shared)
    run = evenfed.train(data, model=model, algorithm="fedavg", rounds=10, clients_per_round=5, eval_every=0)
    assert run.summary["test"]["mean"] > commonest + 10
