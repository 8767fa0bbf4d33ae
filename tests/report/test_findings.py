import pytest

from evenfed.report.findings import Findings
from tests.report.summaries import run_summary


@pytest.mark.parametrize(("events", "is_rare"), [(40, True), (160, False)])
def test_a_sites_summary_takes_the_event_rate_over_all_sites_rows(events, is_rare):
    whole = run_summary([80, 80, 80, 80])
    whole |= {"evaluation": {"events": events}, "calibration": [{"rows": 200}, {"rows": 200}]}
    for summary in (whole, whole | {"site": "c0", "clients": whole["clients"][:1]}):
        found = Findings(summary)
        assert (found.event_rate, found.is_rare) == (events / 400, is_rare)
