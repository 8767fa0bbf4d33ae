"""Log relative hazards and expected counts from an exported file."""

import pytest

import evenfed
from tests.exporting.runtime import assert_exports
from tests.tasks.cases import COUNTS, GIVEN, TIMES, patients


@pytest.mark.parametrize("model", ["linear", "trees"])
@pytest.mark.parametrize("roles", [TIMES, COUNTS], ids=["survival", "count"])
def test_the_file_predicts_as_the_run_does(roles, model, tmp_path):
    table = patients(400)
    run = evenfed.train(table, **roles | GIVEN, model=model)
    for client in (None, "a"):
        assert_exports(run, tmp_path, table, client)
