"""A site whose data differs in form is named at the server before training, from sums."""

import numpy as np
import pytest

import evenfed
from evenfed.data.prepare import prepare
from evenfed.progress import Progress
from evenfed.sites.messages import Ask, read_message
from tests.sites.fakes import Hospitals, hospital_rows

QUICK = {"algorithm": "fedavg", "rounds": 1, "lr": 0.1}


class Listener(Progress):
    """Keeps the warnings that come before any request for training."""

    def __init__(self, federated):
        self.federated, self.early = federated, []

    def warn(self, text):
        if not any(isinstance(read_message(call), Ask) for _, call in self.federated.calls):
            self.early.append(text)


def coded_rows():
    rows = list(hospital_rows())
    return [row | {"ill": int(row["ill"] == "yes"), "smokes": place % 2} for place, row in enumerate(rows)]


@pytest.mark.parametrize("odd", ["east", "south"])
@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("pulse", lambda cell: f"{float(cell) * 2.2:.2f}"),
        ("smokes", ("no", "yes").__getitem__),
        ("smokes", (1, 2).__getitem__),
        ("ill", ("no", "yes").__getitem__),
    ],
    ids=["unit", "words", "codes", "target"],
)
def test_the_odd_site_is_named_before_training_as_in_one_process(tmp_path, odd, column, change):
    rows = [row | {column: change(row[column])} if row["site"] == odd else row for row in coded_rows()]
    hospitals = Hospitals(tmp_path, rows=rows)
    heard = Listener(hospitals.connect())
    run = hospitals.train(heard.federated, heard, **QUICK)
    (said,) = heard.early
    assert said.startswith(f'At "{odd}"')
    assert f'"{column}"' in said
    assert said in run.summary["warnings"]
    assert said in prepare(evenfed.read(hospitals.whole, client="site", target="ill"), 0).warnings


def test_a_site_that_will_not_send_patients_ids_says_to_group_by_them(tmp_path):
    rows = [row | {"patient_id": f"P{place // 2}"} for place, row in enumerate(coded_rows())]
    hospitals = Hospitals(tmp_path, rows=rows)
    with pytest.raises((evenfed.InputError, evenfed.TrainingError), match='pass --group "patient_id" or'):
        hospitals.train(**QUICK)
    assert hospitals.train(group="patient_id", **QUICK).summary["warnings"] == []


def test_sites_that_agree_get_no_warning(tmp_path):
    assert Hospitals(tmp_path, rows=coded_rows()).train(**QUICK).summary["warnings"] == []


@pytest.mark.parametrize("kept", [70, 12], ids=["a site that can tell", "one that needs the others' bounds"])
def test_a_wild_cell_is_left_out_of_the_sums_and_quoted_only_at_its_site(tmp_path, kept):
    rows = [row | {"part": "test" if place % 4 == 3 else "train"} for place, row in enumerate(coded_rows())]
    rows = [rows[0] | {"pulse": "12345678901"}, *rows[1:kept], *rows[70:]]
    hospitals = Hospitals(tmp_path, rows=rows)
    federated = hospitals.connect()
    run = hospitals.train(federated, split_column="part", **QUICK)
    pulses = [float(row["pulse"]) for row in rows[1:] if row["part"] == "train"]
    encoder = run._stored.encoder
    assert (encoder.mean[2], 1 / encoder.gain[2]) == pytest.approx((np.mean(pulses), np.std(pulses)))
    assert any('line 2: 12345678901 in column "pulse"' in text for text in hospitals.said)
    assert any('"east" has cells far from all others' in text for text in run.summary["warnings"])
    assert not any(b"12345678901" in payload for _, payload in federated.replies)


def test_bounds_follow_a_column_whatever_its_place_at_a_site(hospitals):
    east, west = hospitals.of("east"), hospitals.of("west")
    hospitals.write("east", [row | {"age": ""} for row in east])
    wild = [row | {"pulse": "1e12"} if place in (0, 1) else row for place, row in enumerate(west)]
    hospitals.write("west", [dict(reversed(row.items())) for row in wild])
    encoder = hospitals.train(**QUICK)._stored.encoder
    means = dict(zip(encoder.schema.names("number"), encoder.mean, strict=True))
    assert means == pytest.approx({"age": 66, "dose": 5, "pulse": 70}, abs=2)
    (said,) = {text for text in hospitals.said if "far from" in text}
    assert 'line 2: 1000000000000 in column "pulse"' in said
