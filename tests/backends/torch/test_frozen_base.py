"""A pretrained base under adapters: what is stored, what is checked, and which mode it trains in."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import evenfed
from evenfed.backends.torch.state import ModuleState
from tests.backends.torch.cases import arrays, federation, mlp, seeded
from tests.runs.helpers import interrupted_after

DATA, X = federation(), arrays()[0]
QUICK = {"algorithm": "fedavg", "rounds": 2, "lr": 0.1}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8)).requires_grad_(False)
        self.adapter, self.dropout = nn.Linear(5, 8, bias=False), nn.Dropout(0.5)

    @classmethod
    def from_pretrained(cls, seed=0):
        return seeded(cls, seed).eval()

    def forward(self, x):
        return self.dropout(self.frozen(x) + self.adapter(x))


def adapted(seed=0):
    return nn.Sequential(Base.from_pretrained(seed), nn.Linear(8, 3))


def random_base():
    return nn.Sequential(Base(), nn.Linear(8, 3))


def test_a_run_holds_only_what_trains_and_needs_the_same_base(tmp_path):
    run = evenfed.train(DATA, model=adapted(), out=tmp_path, report=False, **QUICK)
    assert set(load_file(tmp_path / "model.safetensors")) == {"0.adapter.weight", "1.weight", "1.bias"}
    assert run.summary["format"] == 4
    np.testing.assert_array_equal(
        evenfed.load(tmp_path, model=adapted()).predict_proba(X), run.predict_proba(X)
    )
    other_statistics = adapted()
    other_statistics[0].frozen[1].running_mean[3] += 1e-3
    for module, name in ((adapted(1), "0.frozen.0.weight"), (other_statistics, "0.frozen.1.running_mean")):
        with pytest.raises(
            evenfed.InputError, match=f'frozen base is not the run\'s: it differs in "{name}"'
        ):
            evenfed.load(tmp_path, model=module)


def test_a_run_resumes_though_the_head_that_peft_sets_aside_is_drawn_anew(tmp_path):
    def train(folder, seed, base=0, **more):
        module = seeded(lambda: adapted(base))
        module[0].original_module = seeded(lambda: nn.Linear(8, 3), seed).requires_grad_(False)
        return evenfed.train(DATA, model=module, out=tmp_path / folder, report=False, **QUICK, **more)

    with pytest.raises(KeyboardInterrupt), interrupted_after(1):
        train("broken", 1)
    with pytest.raises(evenfed.InputError, match="cannot be resumed: --model"):
        train("broken", 1, base=1, resume=True)
    resumed = train("broken", 2, resume=True)
    np.testing.assert_array_equal(resumed.predict_proba(X), train("whole", 1).predict_proba(X))


def test_a_factory_draws_the_same_base_again(tmp_path):
    run = evenfed.train(DATA, model=random_base, seed=5, out=tmp_path, report=False, **QUICK)
    np.testing.assert_array_equal(
        evenfed.load(tmp_path, model=random_base).predict_proba(X), run.predict_proba(X)
    )


def test_a_pretrained_module_trains_with_dropout_unless_it_is_all_frozen():
    def modes(module):
        ModuleState(module, torch.device("cpu")).set_training(True)
        return module[0].dropout.training, module[0].frozen[1].training

    assert modes(adapted()) == (True, False)
    features_only = adapted()
    features_only[0].requires_grad_(False)
    assert modes(features_only) == (False, False)
    set_apart = adapted().train()
    set_apart[0].dropout.eval()
    assert modes(set_apart) == (False, False)


def _frozen_below(module):
    module[0].requires_grad_(False)
    return module


def _statistics_held(module):
    module[1].eval()
    return module


@pytest.mark.parametrize("options", [{"algorithm": "ditto"}, {"local_layers": "3"}], ids=str)
@pytest.mark.parametrize("prepared", [nn.Module.train, _frozen_below, _statistics_held])
def test_personal_models_load_alike_however_the_module_is_frozen_by_then(prepared, options, tmp_path):
    def build():
        return mlp(nn.BatchNorm1d(6), nn.Linear(6, 6), nn.BatchNorm1d(6))

    clients, options = arrays()[2], QUICK | options | {"out": tmp_path, "report": False}
    expected = evenfed.train(DATA, model=prepared(build()), **options).predict_proba(X, clients)
    for module in (build(), _frozen_below(build()), build().requires_grad_(False).eval()):
        np.testing.assert_array_equal(evenfed.load(tmp_path, module).predict_proba(X, clients), expected)


def test_a_run_that_does_not_name_what_moved_refuses_a_module_that_trains_too_little(tmp_path):
    run = evenfed.train(DATA, model=mlp(), **QUICK | {"algorithm": "ditto"})
    del run._stored.spec["moving"]
    run.save(tmp_path, report=False)
    with pytest.raises(evenfed.InputError, match="frozen in training, and no others"):
        evenfed.load(tmp_path, _frozen_below(mlp()))
