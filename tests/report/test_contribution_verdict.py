import numpy as np
import pytest

import evenfed
from evenfed.contribution.ledger import shares
from evenfed.report.contribution.verdict import verdict
from tests.contribution.cases import column, federation, rows
from tests.runs.helpers import CLINICS


def first_point(values):
    unscored = dict.fromkeys(("low", "high", "payout", "alone", "score", "gain"))
    clients = [
        {"client": f"c{place}", "contribution": value, "share": share, **unscored}
        | {"finding": "adds" if value > 0 else "harms"}
        for place, (value, share) in enumerate(zip(values, shares(np.array(values)), strict=True))
    ]
    summary = {"method": "loo", "metric": "accuracy", "valued_by": "loss", "budget": None}
    return verdict(summary | {"beats_untrained": True, "joining": unscored, "clients": clients})[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2.0, 2.0, 1.0], '"c0" and "c1" add the most, with a share of 40.0% each.'),
        ([1.4] + [1.0] * 999, '"c0" adds the most, with a share of 0.14%.'),
        ([2.0] + [1.0] * 4998 + [-1.0], '"c0" adds the most, with a share of 0.040%.'),
    ],
)
def test_small_shares_do_not_tie_by_rounding(values, expected):
    assert first_point(values) == expected


def test_like_clients_that_fall_below_zero_by_luck_are_not_said_to_harm():
    found = evenfed.contribute(federation({f"c{seed}": rows(seed) for seed in range(10)}), method="loo")
    assert found.summary["beats_untrained"]
    assert set(column(found, "finding")[column(found) < -1e-4]) == {"unclear"}
    assert any(point.endswith("it does not show harm.") for point in found.summary["verdict"])


@pytest.mark.parametrize("method", ["loo", "shapley"])
def test_where_the_shares_may_be_noise_nobody_is_found_to_add_or_harm(method):
    draw = np.random.default_rng(0)
    data = evenfed.Federation.from_arrays(
        draw.normal(size=(600, 5)), draw.integers(2, size=600), np.arange(600) % 6
    )
    found = evenfed.contribute(data, method=method)
    assert found.summary["beats_untrained"] is False and column(found).min() < -1e-4
    assert not {"adds", "harms"} & set(column(found, "finding"))
    assert "the model:" not in " ".join(found.summary["verdict"])


def test_the_verdict_names_the_train_command_that_gives_its_scores():
    data = evenfed.read(CLINICS, client="clinic", target="readmitted", drop="patient")
    found, run = evenfed.contribute(data, method="loo"), evenfed.train(data, model="logistic")
    assert "evenfed train --model logistic gives it" in found.summary["verdict"][-1]
    assert column(found, "alone").tolist() == [one["alone"] for one in run.summary["clients"]]
    assert run.summary["verdict"][-1].startswith("Training alone would")
    assert (
        evenfed.train(data).summary["verdict"][-1].startswith("Training alone, with a linear model or trees,")
    )
