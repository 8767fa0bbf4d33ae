"""The comparison's table as CSV, Markdown and LaTeX."""

import re

import polars as pl

from evenfed.metrics.fairness import KEYS
from evenfed.report.comparison.tables import BEST, KINDS, MARKED, NOISE, Standings, costs
from evenfed.report.words import Entry, capitalised, printable
from evenfed.spreadsheet import csv_text
from evenfed.summary import ComparisonSummary

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]"},  # after a row's end they would be read as a length
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "±": r"$\pm$",
    "*": "$*$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
}


def csv(summary: ComparisonSummary) -> str:
    """A line for each method, with every metric unrounded."""

    def line(method: Entry) -> dict[str, object]:
        cells = {key: method[key] for key in ("algorithm", "status", "personal")}
        for key in KEYS:
            cells[key] = (method["test"] or {}).get(key)
            cells[f"{key}_error"] = (method["test_error"] or {}).get(key)
        for key in MARKED:
            found = method["differences"].get(key, {})
            cells |= {f"{key}_{part}": found.get(part) for part in ("against", "finding")}
        keys = ("rounds", "client_updates", "seconds", "reason", "epsilon", "q")
        return cells | {key: method[key] for key in keys if key in method}

    return csv_text(pl.DataFrame(list(map(line, summary["methods"])), infer_schema_length=None))


def markdown(standings: Standings) -> str:
    """One table for both kinds, with its legend below."""
    headings = standings.table([]).headings
    blank = [""] * (len(headings) - 1)
    rows = [list(headings), [":--", *["--:"] * len(blank)]]
    for kind, methods in standings.kinds.items():
        rows.append([f"**{KINDS[kind]}**", *blank])
        rows += [[_markdown(cell.text).strip() for cell in row] for row in standings.table(methods).rows]
    rows += [[_markdown(one["algorithm"]), one["status"], *blank[1:]] for one in standings.unfinished]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = map(_markdown, [*standings.legend(), *standings.failures()])
    return "\n\n".join([_markdown(_caption(standings)), table, *notes]) + "\n"


def latex(standings: Standings) -> str:
    """A table that needs only the booktabs package. The best of each kind is bold."""
    headings = standings.table([]).headings
    span = len(headings)

    def formula(method: Entry, key: str) -> str:
        mean, error = (text.replace(",", "{,}") for text in standings.value(method, key))
        mark = standings.mark(method, key)
        text = (rf"\mathbf{{{mean}}}" if mark == BEST else mean) + rf" \pm {error}" * bool(error)
        sign = r"\sim" if mark == NOISE else mark
        return f"${text}$" + rf"\rlap{{$^{{{sign}}}$}}" * bool(mark)

    lines = [" & ".join(headings) + r" \\"]
    for kind, methods in standings.kinds.items():
        lines += [r"\midrule", rf"\multicolumn{{{span}}}{{l}}{{\emph{{{KINDS[kind]}}}}} \\"]
        for one in methods:
            cells = [*(formula(one, key) for key in MARKED), *(cell.text for cell in costs(one))]
            lines.append(" & ".join([_latex(one["algorithm"]), *cells]) + r" \\")
    lines += [r"\midrule"] * bool(standings.unfinished)
    for one in standings.unfinished:
        lines.append(rf"{_latex(one['algorithm'])} & \multicolumn{{{span - 1}}}{{l}}{{{one['status']}}} \\")
    caption = _latex(" ".join([_caption(standings), *standings.legend()]))
    opening = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering\small"]
    opening.append(rf"\caption{{{caption}}}")
    opening += [rf"\begin{{tabular}}{{l{'r' * (span - 1)}}}", r"\toprule"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]) + "\n"


def _caption(standings: Standings) -> str:
    return f"{capitalised(standings.scale.axis)} on the test rows of {standings.summary['data']['source']}."


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in printable(text))
