"""A site's `policy.toml`: what it allows. Whatever cannot be read is an error, and never a looser policy."""

import json
import math
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from evenfed.errors import InputError, choose_from
from evenfed.files import read_toml
from evenfed.labels import folded
from evenfed.options.privacy import DELTA, MOST_DELTA, MOST_EPSILON

FILE = "policy.toml"
ALL = "all"
TEMPLATE = """\
# What this site allows. It is read again for every message, so a change holds at once.
# To see what would leave your file: evenfed deploy preview THIS_FOLDER YOUR_FILE

# What a run may predict: "all" the columns allowed below, or a list such as ["died", "readmitted"].
targets = "all"

# The columns that a run may use: "all", or a list. The rest are left out, and their names stay here.
columns = "all"

# The fewest rows behind any figure that leaves. Rarer categories and values are left out.
min_rows = 5

# Refuse runs without --secure, so that the server never sees this site's own gradients or updates.
require_secure = false

# Refuse boosted trees without --secure. Their unmasked histograms can give single rows away.
trees_require_secure = true

# Refuse each run until a person here has approved it, with evenfed deploy approve.
require_approval = false

# Let the other sites see this site's scores under its name.
share_scores = false

# With a number, such as 3: serve only runs with --epsilon, and let all of them together spend this much.
max_epsilon = inf

# The delta at which that spending is counted.
delta = 1e-5

# With --secure, add only a share of the noise. This site's guarantee then rests on the server and the others.
share_noise = true
"""
_SHOWN = 100
_EXPECTED = {
    bool: "true or false, without quotes",
    int: "a whole number from 1",
    float: "a number above 0, without quotes",
    str: f'"{ALL}", or a list of column names such as ["age", "sex"]',
}


@dataclass(frozen=True)
class Policy:
    """The defaults are those of `TEMPLATE`."""

    targets: tuple[str, ...] | str = ALL
    columns: tuple[str, ...] | str = ALL
    min_rows: int = 5
    require_secure: bool = False
    trees_require_secure: bool = True
    require_approval: bool = False
    share_scores: bool = False
    max_epsilon: float = math.inf
    delta: float = DELTA
    share_noise: bool = True
    lines: dict[str, int] = field(default_factory=dict)  # of the keys that its file has

    @property
    def target_key(self) -> str:
        """The setting that limits targets: without a list of their own, they are among the columns."""
        return "columns" if self.targets == ALL else "targets"

    def allows(self, key: str, column: str) -> bool:
        """Whether `targets` or `columns` has this one."""
        allowed = getattr(self, key)
        return allowed == ALL or folded(column) in map(folded, allowed)

    def setting(self, key: str) -> str:
        value = getattr(self, key)
        return (
            f"{key} = {f'{value:g}' if isinstance(value, float) else json.dumps(value, ensure_ascii=False)}"
        )

    def cite(self, key: str) -> str:
        """The line that says so, for a message to either side."""
        place, setting = f"line {self.lines[key]}" if key in self.lines else "by default", self.setting(key)
        return f"{FILE}, {place}: {setting[:_SHOWN]}{'…' * (len(setting) > _SHOWN)}"


SETTINGS = {one.name: type(one.default) for one in fields(Policy) if one.name != "lines"}


def read_policy(path: Path) -> Policy:
    text, given = read_toml(path, "policy")
    if not given:  # as a failed save or copy leaves it
        raise InputError(f"{path} has no settings. Write at least one, such as min_rows = 5.")
    lines = {key: _line_of(key, text) for key in given}
    for key, value in given.items():
        place = f"{path}, line {lines[key]}"
        if key not in SETTINGS:
            raise InputError(f'{place}: a policy has no setting "{key}".{choose_from(key, SETTINGS)}')
        if value == [ALL] or not _is_sound(value, SETTINGS[key]):
            raise InputError(f"{place}: {key} must be {_EXPECTED[SETTINGS[key]]}.")
        if key == "delta" and not 1e-100 < value < MOST_DELTA:
            raise InputError(f"{place}: delta must be well below 1 over the number of rows, such as 1e-5.")
    values: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
    return Policy(**values, lines=lines)


def _is_sound(value: Any, kind: type) -> bool:
    if kind is str:
        return value == ALL or (isinstance(value, list) and all(isinstance(name, str) for name in value))
    if kind is float:
        return type(value) in (int, float) and (0 < value <= MOST_EPSILON or value == math.inf)
    return type(value) is kind and (kind is bool or value in range(1, 2**63))


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"""^[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", text, re.MULTILINE)
    return text.count("\n", 0, found.start() if found else 0) + 1
