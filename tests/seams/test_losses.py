"""The built-in losses agree with their own derivatives, and the tuned kernels with the losses."""

import numpy as np
import pytest
from scipy.optimize import minimize

import evenfed
from evenfed.backends.compiled import workspace
from evenfed.tasks.classification import Classification
from evenfed.tasks.regression import Regression
from tests.runs.helpers import CLINICS

DRAW = np.random.default_rng(0)
LABELS, NUMBERS = DRAW.choice(3, 40, p=[0.6, 0.3, 0.1]), DRAW.normal(1, 2, 40)
CASES = {
    "logistic": (Classification((0, 1, 2)), LABELS),
    "svm": (Classification((0, 1, 2)), LABELS),
    "linear": (Regression(), NUMBERS),
}


@pytest.mark.parametrize("model", CASES)
def test_the_gradient_and_the_hessian_are_finite_differences(model):
    task, target = CASES[model]
    loss, outputs = task.loss(model), np.random.default_rng(1).normal(size=(40, task.outputs))
    for column, step in enumerate(1e-6 * np.eye(task.outputs)):
        above, below = (outputs + step, target), (outputs - step, target)
        first, second = (
            (loss.value(*above) - loss.value(*below)) / 2e-6,
            (loss.gradient(*above) - loss.gradient(*below)) / 2e-6,
        )
        np.testing.assert_allclose(loss.gradient(outputs, target)[:, column], first, atol=1e-6)
        np.testing.assert_allclose(loss.hessian(outputs, target)[:, column], second[:, column], atol=1e-6)


@pytest.mark.parametrize("model", ["logistic", "linear"])
def test_no_constant_beats_the_model_that_knows_nothing(model):
    task, target = CASES[model]

    def mean_loss(constant):
        return task.loss(model).value(np.tile(constant, (40, 1)), target).mean()

    best = minimize(mean_loss, np.zeros(task.outputs)).fun
    assert mean_loss(task.no_skill(target)) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("algorithm", ["ditto", "qfedavg", "propfair"])
@pytest.mark.parametrize("model", CASES)
def test_a_loss_as_it_is_written_trains_as_its_tuned_kernel_does(monkeypatch, model, algorithm):
    target = "age" if model == "linear" else "readmitted"
    options = {"client": "clinic", "target": target, "drop": "patient", "model": model, "rounds": 3}
    tuned = evenfed.train(CLINICS, algorithm=algorithm, **options)
    monkeypatch.delitem(workspace.KINDS, type(CASES[model][0].loss(model)))
    written = evenfed.train(CLINICS, algorithm=algorithm, **options)
    np.testing.assert_allclose(written.model["weight"], tuned.model["weight"], atol=1e-4)
    assert written.summary["test_loss"] == pytest.approx(tuned.summary["test_loss"], rel=1e-3)
