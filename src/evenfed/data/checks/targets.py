"""Codes for a missing value, and wild cells, in the target."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfed.data.bounds import CODE, find_bounds, is_a_clients_scale
from evenfed.data.checks.cells import far_cells
from evenfed.data.federation import Federation
from evenfed.errors import counted, some_names
from evenfed.labels import as_text, folded

_SAMPLE = 50_000
_WHOLE = re.compile(r"-?[0-9]{1,15}")
_NO_ANSWER = re.compile(
    r"unk|unknown|missing|refused|declined|pending|tbd|n\.?[dk]\.?|n/[dk]|d/?k|don't know|no (data|answer)"
    r"|not (known|recorded|available|applicable|done|stated|assessed|reported)|[-–—.]+|#.*"
)
_ANSWERS = ({"0", "1"}, {"1", "2"}, {"-1", "1"}, {"no", "yes"}, {"n", "y"}, {"false", "true"})


def target_warnings(federation: Federation, training: NDArray[np.int64]) -> list[str]:
    """Such rows are kept: leaving out the targets that are hardest to predict would flatter any model."""
    target, is_table = federation._first_target, federation.schema.kind == "table"
    if target.ndim != 1 or federation.classes_stated or federation.schema.kind == "characters":
        return []
    subject = target_subject(federation.schema.names("target"))
    if federation.classes:
        names = [as_text(label) for label in federation.classes]
        strays = _stray_classes(list(map(folded, names)), np.bincount(target, minlength=len(names)))
        strays = [one for one in strays if names[one] not in ("2", "-1") or _is_a_third(federation, one)]
        codes, marked, fate = [names[index] for index in strays], np.isin(target, strays), "a class"
    else:
        numbers = _missing_codes(target[:: len(target) // _SAMPLE + 1])
        codes, marked, fate = [f"{code:.15g}" for code in numbers], np.isin(target, numbers), "a true value"
    warnings = []
    if codes:
        remedy = f"pass --missing={_quoted(','.join(codes))}" if is_table else "leave those rows out"
        warnings.append(
            f"{federation._place(int(marked.argmax()))}: {subject} has {some_names(codes)} in "
            f"{counted(marked.sum(), 'row')}, taken as {fate}. If that means missing, {remedy}."
        )
    if not federation.classes:
        rest = np.where(marked, np.nan, target)[:, None]
        bounds = find_bounds(rest, training)
        if not is_a_clients_scale(rest[training, 0], federation.owners[training], bounds[:, 0]):
            warnings += far_cells(rest, bounds, [subject], federation._place, "kept", federation.schema)
    return warnings


def target_subject(columns: Sequence[str]) -> str:
    """How a message names the target, given the table's target column if there is one."""
    return f'the target "{columns[0]}"' if columns else "the target"


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w.,/-]+", text) else f'"{text}"'


def _stray_classes(names: list[str], counts: np.ndarray) -> list[int]:
    """The classes that stand apart from a pair of answers or a run of numbers, or that say "unknown"."""
    if len(names) <= 2:
        return []
    share = dict(zip(names, counts / counts.sum(), strict=True))
    strays = {name for name in names if _NO_ANSWER.fullmatch(name)}
    numbers = sorted(int(name) for name in names if _WHOLE.fullmatch(name))
    plain = [number for number in numbers if not CODE.fullmatch(str(number))]
    if len(plain) >= 2:
        reach = max(2, np.diff(plain).max())
        strays |= {str(one) for one in numbers if not plain[0] - reach <= one <= plain[-1] + reach}
    if len(numbers) > 4 and numbers[0] < 0 <= numbers[1]:  # beside a count or a grade
        strays.add(str(numbers[0]))
    pair = max(_ANSWERS, key=lambda pair: sum(share[name] for name in pair) if pair <= share.keys() else 0)
    others = share.keys() - pair
    if pair <= share.keys() and len(others) <= 3 and sum(share[name] for name in others) < 0.5:
        # The other answers are another coding, of which the comparison of clients speaks.
        for name in others - {"no", "yes", "n", "y", "false", "true", "0", "1"}:
            if _WHOLE.fullmatch(name):
                follows = int(name) - 1 in numbers or (int(name) + 1 in numbers and int(name) < 0)
                usual = 0.15 if int(name) < 0 else 0.08 if follows else 1
            else:
                usual = 1 if "1" in pair else 0.1
            strays |= {name} if share[name] < usual else set()
    # The reader has named the classes of a row or two.
    least = min(3, counts.sum() / 100)
    return [index for index, name in enumerate(names) if name in strays and counts[index] >= least]


def _is_a_third(federation: Federation, code: int) -> bool:
    """Whether some client has two more classes beside this one. If not, 2 belongs to a coding of 1/2."""
    owners, count = federation.owners, len(federation.classes or ())
    rows = np.isin(owners, owners[federation.target == code])
    pairs = np.unique(owners[rows].astype(np.int64) * count + federation.target[rows])
    return bool(np.bincount(pairs // count).max() > 2)


def _missing_codes(sample: np.ndarray) -> list[float]:
    """Numbers that several rows share, outside the range of the rest: 999 just outside, others far."""
    values, counts = np.unique(sample, return_counts=True)
    is_answer = np.isin(values, (0, 1))
    if len(values) <= 5 and is_answer.sum() == 2 and counts[is_answer].sum() > 0.85 * len(sample):
        return values[~is_answer].tolist()  # a fraction among them made the target a number
    ends = {*range(len(values))[:3], *range(len(values))[-3:]}
    is_alone = len(values) > 1 and values[0] < 0 < values[1] and CODE.fullmatch(f"{values[0]:.15g}")
    shared = [end for end in sorted(ends) if (counts[end] >= 3 and values[end]) or (is_alone and not end)]
    codes = [end for end in shared if CODE.fullmatch(f"{values[end]:.15g}")]
    candidates = codes or [end for end in shared if end in (0, len(values) - 1)]
    rest = np.delete(values, candidates)
    if len(rest) < 10:
        return []
    reach = np.ptp(rest) * (0.25 if codes else 3)
    # A spike needs no gap: the last true values before it are rare.
    spike = 5 * np.delete(counts, candidates)[[0, 1, 2, -3, -2, -1]].max() if codes else np.inf
    lowest = 0 if codes and rest[0] >= 0 else rest[0] - reach
    far = (values < lowest) | (values > rest[-1] + reach)
    far |= (counts >= spike) & ((values < rest[0]) | (values > rest[-1]))
    return [float(values[end]) for end in candidates if far[end]]
