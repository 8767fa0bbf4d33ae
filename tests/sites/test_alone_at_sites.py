"""A site's score alone is what it gets in one process, beside other clients."""

import pytest

from tests.search.test_alone import OURS, alone, ask, federation
from tests.sites.fakes import rehearse


@pytest.mark.parametrize("classes", [0, 2])
def test_sites_in_another_unit_move_no_score(classes, tmp_path):
    wanted = ask(federation("removed", classes, 2))
    run = rehearse(federation("rescaled", classes, 2), tmp_path, model="trees", set={"trees": 3})
    assert alone(run.summary) == pytest.approx([wanted[name] for name in OURS], rel=1e-3)
