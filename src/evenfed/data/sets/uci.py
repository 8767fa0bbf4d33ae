"""Two tables from the UCI Machine Learning Repository, both CC BY 4.0.

Heart Disease is by Janosi, Steinbrunn, Pfisterer and Detrano. Adult is by Becker and Kohavi.
"""

from pathlib import Path

import polars as pl

ROWS = {"heart": 920, "adult": 48_842}
_HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal disease"
_ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)
_ADULT_NUMBERS = ("age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week")


def heart(folder: Path, files: dict[str, str]) -> pl.DataFrame:
    """The rows of each hospital's file, with any degree of disease as "yes"."""
    frames = []
    for hospital, file in files.items():
        cells = _cells(folder / file, _HEART)
        frame = cells.cast(pl.Float64, strict=False)
        if not frame.null_count().equals(cells.null_count()) or frame["disease"].has_nulls():
            raise ValueError(f"{file} has a cell that is not a number")
        frames.append(frame.select(pl.lit(hospital).alias("hospital"), pl.all()))
    disease = pl.when(pl.col("disease") > 0).then(pl.lit("yes")).otherwise(pl.lit("no"))
    return pl.concat(frames).with_columns(disease=disease)


def adult(folder: Path) -> pl.DataFrame:
    """The eight category columns, with the publisher's split, and holders of a doctorate as one client."""
    files = {"train": "adult.data", "test": "adult.test"}
    frame = pl.concat(_cells(folder / files[part], _ADULT).with_columns(split=pl.lit(part)) for part in files)
    frame = frame.drop(_ADULT_NUMBERS).with_columns(
        income=pl.col("income").str.strip_suffix("."),
        degree=pl.when(pl.col("education") == "Doctorate").then("education").otherwise(pl.lit("other")),
    )
    if set(frame["income"].unique()) != {"<=50K", ">50K"}:
        raise ValueError("the incomes are not <=50K and >50K")
    return frame


def _cells(path: Path, header: str) -> pl.DataFrame:
    """A file without a header as text, with null for "?". A line that starts with "|" is a comment."""
    names = header.split()
    lines = pl.DataFrame({"text": path.read_text(encoding="utf-8-sig").splitlines()}, {"text": pl.String})
    lines = lines.with_row_index("line", 1).filter(pl.col("text").str.contains(r"^\s*[^|\s]"))
    if lines.is_empty():
        raise ValueError(f"{path.name} is empty")
    cells = pl.col("text").str.split(",")
    ragged = lines.filter(cells.list.len() != len(names))
    if len(ragged):
        raise ValueError(f"line {ragged['line'][0]} of {path.name} does not have {len(names)} cells")
    return lines.select(
        cells.list.get(at).str.strip_chars().replace("?", None).alias(name) for at, name in enumerate(names)
    )
