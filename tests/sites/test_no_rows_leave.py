"""Every message of whole runs, searched for rows."""

import pytest

from evenfed import InputError
from evenfed.options.deploy import SiteOptions
from tests.sites.fakes import Hospitals, hospital_rows
from tests.sites.searching import assert_no_rows


@pytest.fixture
def rows():
    """Rows with a patient's name, and some that are alone at their site in their ward."""
    made = [row | {"patient": f"Patient-{place:04}"} for place, row in enumerate(hospital_rows())]
    for place in range(10, 18):
        made[place]["ward"] = f"ward {place}"
    return made


@pytest.mark.parametrize(
    "options", [{"rounds": 3}, {"algorithm": "ditto", "rounds": 2, "metric": "auc"}], ids=str
)
def test_no_message_holds_a_row(tmp_path, rows, options):
    hospitals = Hospitals(tmp_path, rows=rows)
    federated = hospitals.connect()
    encoder = hospitals.train(federated, **options)._stored.encoder
    calls, replies = ([payload for _, payload in sent] for sent in (federated.calls, federated.replies))
    found = assert_no_rows(calls, replies, rows, encoder)
    text = " ".join(part for part in found if isinstance(part, str))
    assert "Patient-" not in text
    assert "ward 1" in text  # the names of categories do leave


def test_replies_do_not_grow_with_the_rows(tmp_path):
    sizes = []
    for count in (100, 1000):
        (tmp_path / str(count)).mkdir()
        hospitals = Hospitals(tmp_path / str(count), ("a", "b"), list(hospital_rows(("a", "b"), count)))
        federated = hospitals.connect()
        hospitals.train(federated, algorithm="qfedavg", rounds=2)
        sizes.append(sum(len(payload) for _, payload in federated.replies))
    assert sizes[1] < 1.01 * sizes[0]


def test_errors_and_warnings_that_quote_cells_stay_at_the_site(hospitals):
    east, west = hospitals.of("east"), hospitals.of("west")
    hospitals.write("east", [east[0] | {"ward": east[1]["ward"].upper() + "."}, *east[1:]])
    hospitals.write("west", [west[0] | {"age": "Mr Smith"}, *west[1:]])
    federated = hospitals.connect()
    with pytest.raises(InputError):
        hospitals.train(federated)
    sent, said = b"".join(payload for _, payload in federated.replies), " ".join(hospitals.said)
    for secret in ("Mr Smith", "was read as", str(hospitals.folder)):
        assert secret in said
        assert secret.encode() not in sent


def test_a_column_of_patients_with_several_visits_leaves_only_if_the_site_agrees(tmp_path):
    rows = [row | {"patient": f"P{place // 3}"} for place, row in enumerate(hospital_rows(("a", "b")))]
    hospitals, options = (
        Hospitals(tmp_path, ("a", "b"), rows),
        {"algorithm": "fedavg", "rounds": 1, "lr": 0.1},
    )
    federated = hospitals.connect()
    with pytest.raises(InputError, match='"a" will not send the 24 values of column "patient"'):
        hospitals.train(federated, **options)
    assert not any(b'"p1' in payload.lower() for _, payload in federated.replies)
    hospitals.own = dict.fromkeys("ab", SiteOptions(share_names="Patient"))
    assert any("p1" in levels for levels in hospitals.train(**options)._stored.encoder.categories)
