"""Bad input ends with status 2 and one message, and leaves nothing behind."""

from pathlib import Path

import pytest

from tests.runs.helpers import CLINICS, ROLES, TRAIN, listing, refused

TEXT = CLINICS.read_text()
SPLIT = "\n".join(f"{line},{'train' if number else 'part'}" for number, line in enumerate(TEXT.splitlines()))
FILES = {
    "empty": ("", [], ["t.csv is empty"]),
    "header only": (TEXT.splitlines()[0], [], ["t.csv has no rows"]),
    "binary": ("\x01\x02\x03" * 100, [], ["t.csv is not text"]),
    "one class": (TEXT.replace(",yes\n", ",no\n"), [], ['"readmitted"', "only one class"]),
    "infinite": (TEXT.replace("24.4", "inf", 1), [], ['t.csv, line 2: "inf" in column "bmi"', "infinite"]),
    "too large": (TEXT.replace("24.4", "1e200", 1), ["--no-standardize"], ['"bmi"', "too large"]),
    "stray word": (TEXT.replace("24.4", "high", 1), [], ["line 2", '"high"', '--categorical "bmi"']),
    "long row": (TEXT.replace("24.0", "24,0", 1), [], ["line 3 has 10 cells"]),
    "split label": (SPLIT.replace("train", "holdout", 1), ["--split-column", "part"], ['line 2: "holdout"']),
    "no training rows": (SPLIT.replace("train", "test"), ["--split-column", "part"], ['no row as "train"']),
}


@pytest.mark.parametrize("out", [[], ["--out", "new/run"]])
@pytest.mark.parametrize("fault", FILES)
def test_a_bad_file_is_refused_by_its_cause(cli, fault, out):
    text, options, words = FILES[fault]
    Path("t.csv").write_text(text)
    refused(cli("train", "t.csv", *ROLES, *options, *out), *words)
    assert listing(".") == ["t.csv"]


def test_a_missing_file_is_named(cli):
    refused(cli("train", CLINICS.with_name("clinic.csv"), *ROLES), "does not exist", 'mean "clinics.csv"')
    refused(cli("train", "sinthetic"), 'mean "synthetic"')
    refused(cli("train", CLINICS), "--client", "--target", '"readmitted"')
    assert listing(".") == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--client clinik", 'Did you mean "clinic"'),
        ("--target readmited", 'Did you mean "readmitted"'),
        ("--drop wrad", 'Did you mean "ward"'),
        ("--target clinic", "both name"),
        ("--q -1", "--q must be at least 0"),
        ("--lr 0", "--lr must be above 0"),
        ("--lr nan", "--lr must be a finite number"),
        ("--rounds 1.5", "--rounds must be a whole number"),
        ("--batch-size 99999999999999999999", "--batch-size must be"),
        ("--clients-per-round -1", "--clients-per-round must be at least 0"),
        ("--split 50/20/20", "add up to 100"),
        ("--algorithm qfedav", 'Did you mean "qfedavg"'),
        ("--algorithm term --set a=1", 'no setting "a"'),
        ("--algorithm afl --clients-per-round 2", "needs every client"),
        ("--model linear", "is for regression"),
        ("--metric rmse", "is for regression"),
        ("--task regression", '"yes" in column "readmitted" is not a number'),
        ("--sheet 1", "is for xlsx"),
    ],
)
def test_a_bad_option_is_refused_by_its_name(cli, options, words):
    refused(cli(*TRAIN, *options.split()), words)
    assert listing(".") == []
