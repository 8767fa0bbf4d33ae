"""Reading `policy.toml`, and `evenfed deploy preview`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("flwr")

from evenfed.deploy.folders import SiteFolder, policy_of
from evenfed.sites.messages import read_message, read_sums
from evenfed.sites.policy import SETTINGS, Policy
from tests.sites.fakes import Hospitals, hospital_rows

SITE = Path("fed/sites/east")
POLICY = SITE / "policy.toml"


@pytest.fixture
def hospitals(cli, tmp_path):
    cli("deploy", "init", "fed", "--sites", "east")
    rows = [row | {"mrn": f"P{place}"} for place, row in enumerate(hospital_rows(("east",)))]
    return Hospitals(tmp_path, ("east",), rows)


def test_a_new_folder_spells_out_the_defaults_and_an_old_one_allows_figures_over_any_rows(hospitals):
    written = policy_of(SITE)
    assert (replace(written, lines={}), list(written.lines)) == (Policy(), list(SETTINGS))
    POLICY.write_bytes(b"\xef\xbb\xbf" + POLICY.read_bytes().replace(b"\n", b"\r\n"))
    assert policy_of(SITE) == written
    POLICY.unlink()
    assert policy_of(SITE) == Policy()
    (SITE / "site.json").write_text(json.dumps({"format": 1, "name": "east", "server": "127.0.0.1:8000"}))
    assert (SiteFolder(SITE).name, policy_of(SITE)) == ("east", Policy(min_rows=1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"# ours\nmin_rows = 9\nrequire_secur = true",
            'line 3: a policy has no setting "require_secur". Did you mean "require_secure"',
        ),
        (b"\n[policy]\nmin_rows = 9", 'line 2: a policy has no setting "policy"'),
        (b'\n\nrequire_secure = "true"', "line 3: require_secure must be true or false"),
        (b"min_rows = true", "line 1: min_rows must be a whole number"),
        (b"min_rows = 0", "line 1: min_rows must be a whole number"),
        (b'targets = "ill"', 'line 1: targets must be "all", or a list'),
        (b"columns = [1]", 'line 1: columns must be "all", or a list'),
        (b"min_rows = 9\nmin_rows = 1\n", "line 2"),
        ("\ntargets = [“ill”]".encode(), "line 2"),
        ("min_rows = 9".encode("utf-16"), "Save it again as UTF-8"),
        (b"", "has no settings"),
    ],
)
def test_a_faulty_policy_is_an_error_with_its_line(hospitals, cli, content, message):
    POLICY.write_bytes(content)
    for command in ("preview", "join"):
        refused = cli("deploy", command, SITE, "east.csv")
        assert (refused.status, message in refused.err, str(POLICY) in refused.err) == (2, True, True)


def test_a_policy_that_was_saved_under_another_name_is_not_passed_over(hospitals, cli):
    POLICY.rename(SITE / "Policy.toml.txt")
    assert "has Policy.toml.txt, but only policy.toml is read" in cli("deploy", "join", SITE, "east.csv").err


def test_a_site_whose_record_cannot_be_written_does_not_join(hospitals, cli):
    (SITE / "sent.jsonl").mkdir()
    refused = cli("deploy", "join", SITE, "east.csv")
    assert (refused.status, "sent.jsonl cannot be written" in refused.err) == (1, True)


def test_the_preview_shows_what_a_run_then_takes_and_writes_nothing(hospitals, cli):
    before = sorted(SITE.iterdir())
    leaves, stays = cli("deploy", "preview", SITE, "east.csv", "--target", "ill").out.split("would stay")
    assert sorted(SITE.iterdir()) == before
    hospitals.set_policy(POLICY.read_text())
    hospitals.train(federated := hospitals.connect(), algorithm="fedavg", rounds=1, lr=0.1)
    sums = read_sums(read_message(federated.replies[0][1]))
    assert f'"age": 42 cells, mean {sums.numbers.mean[0]:.6g}, standard deviation ' in leaves
    assert ", ".join(f'"{ward}" ({rows})' for ward, rows in sums.levels["ward"].items()) + "\n" in leaves
    assert "mrn" not in leaves
    assert '"mrn"' in stays
    assert ("rare" in leaves, 'of "ward", for having fewer than 5 rows' in stays) == (False, True)
    masked = cli("deploy", "preview", SITE, "east.csv", "--target", "ill", "--secure").out
    assert f"{np.floor(sums.numbers.mean[0]):.0f}." not in masked
    assert "takes the server's word" in masked
    assert 'Did you mean "trees"' in cli("deploy", "preview", SITE, "east.csv", "--model", "tree").err
    assert (
        'no column "agee" (--drop)'
        in cli("deploy", "preview", SITE, "east.csv", "--target", "ill", "--drop", "agee").out
    )
    assert "forbids boosted trees" in cli("deploy", "preview", SITE, "east.csv", "--model", "trees").err


def test_the_preview_shows_the_largest_whole_number_which_no_mask_hides(hospitals, cli):
    rows = {"x": [[row % 7, 4321] for row in range(60)], "y": [row % 2 for row in range(60)]}
    leaf = {"users": ["east"], "num_samples": [60], "user_data": {"east": rows}}
    Path("east.json").write_text(json.dumps(leaf))
    told = cli("deploy", "preview", SITE, "east.json", "--secure").out
    assert "the largest whole number in its training rows, 4,321" in told
