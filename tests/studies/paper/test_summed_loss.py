import numpy as np
import pytest

import evenfed
from evenfed.rules.qfedavg import QFedAvg, QFedSGD
from evenfed.studies.paper.summed_loss import SummedLoss


def authors_model(clients, q, lr, batch, rounds):
    """Their update on the summed hinge, without the penalty. A `batch` of None is all of a client's rows."""
    w = np.zeros(2)
    for _ in range(rounds):
        deltas, bounds = [], []
        for x, y, count in clients:
            local = w.copy()
            for _ in range(count // (batch or count)):
                local += lr * (batch or count) * y * x * (y * x @ local < 1)
            loss, slope = count * max(1 - y * x @ w, 0) + 1e-10, (w - local) / lr
            deltas.append(loss**q * slope)
            bounds.append(q * loss ** (q - 1) * slope @ slope + loss**q / lr)
        w -= np.sum(deltas, axis=0) / sum(bounds)
    return w


@pytest.mark.parametrize(("rule", "batch"), [(QFedAvg(q=2), 4), (QFedSGD(q=2), None)])
def test_a_mean_loss_gives_the_authors_update_for_the_summed_hinge(rule, batch):
    # A client's rows are all alike, so their order cannot matter. The 1 in each is for the intercept.
    clients = [(np.array([2.0, 1]), 1, 8), (np.array([-0.5, 1]), -1, 20)]
    counts = np.array([count for _, _, count in clients])
    X, y = (np.repeat(column, counts + 1, axis=0) for column in ([[2.0], [-0.5]], [1, -1]))
    split = [part for count in counts for part in ["train"] * count + ["test"]]
    data = evenfed.Federation.from_arrays(X, y, y * -1, split=split)
    settings = {"model": "svm", "weighting": "uniform", "standardize": False, "batch_size": 4, "rounds": 3}
    run = evenfed.train(data, algorithm=SummedLoss(rule, counts, 4), lr=0.01 * 4, **settings)
    ours = np.concatenate([np.ravel(run.model[name]) for name in ("weight", "bias")])
    assert ours == pytest.approx(authors_model(clients, 2, 0.01, batch, 3), rel=1e-4)
