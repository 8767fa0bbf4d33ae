"""Modules and rows that cannot be trained are refused with the cause."""

import numpy as np
import pytest
import torch
from torch import nn

import evenfed
from evenfed import Federation, InputError
from tests.backends.torch.cases import Wrapped, arrays, federation, mlp

STEP = {"algorithm": "fedavg", "rounds": 1, "lr": 0.1}


def holding(tensor):
    module = mlp()
    register = module.register_parameter if isinstance(tensor, nn.Parameter) else module.register_buffer
    register("extra", tensor)
    return module


def slope(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module.first(x).square().sum(), x, create_graph=True)[0][:, :3]


class Pair(nn.Linear):
    def forward(self, x, mask):
        return super().forward(x * mask)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: holding(nn.Parameter(torch.ones(2, dtype=torch.cfloat))), '"extra" is complex'),
        (lambda: holding(torch.eye(2).to_sparse()), '"extra" is sparse'),
        (lambda: mlp().to("meta"), '"0.weight" is on the meta device'),
        (lambda: Wrapped(slope), r"fails under torch.no_grad\(\)"),
        (lambda: Pair(5, 3), "pass X as a dict"),
        (lambda: nn.Linear(5, 9), "pass --task regression or --task count if"),
    ],
)
def test_a_module_past_a_limit_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        evenfed.train(federation(), model=make(), **STEP)


def test_missing_inputs_are_named_unless_the_module_fills_them():
    X, y, clients, split = arrays((12, 9, 14))
    X[::2, 1] = np.nan
    data = Federation.from_arrays(X, y, clients, split=split)
    with pytest.raises(InputError, match="X has NaN"):
        evenfed.train(data, model=mlp(), **STEP)
    filling = Wrapped(lambda module, x: module.last(module.first(x.nan_to_num()).relu()))
    filled = Federation.from_arrays(np.nan_to_num(X), y, clients, split=split)
    own, given = evenfed.train(data, model=filling, **STEP), evenfed.train(filled, model=mlp(), **STEP)
    assert own.predict_proba(X) == pytest.approx(given.predict_proba(np.nan_to_num(X)), abs=1e-5)
