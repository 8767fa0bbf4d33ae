import numpy as np
import pytest

from evenfed.contribution.ledger import shares
from evenfed.report.contribution.verdict import verdict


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
