"""The results for people: in the terminal, on a page, as pictures and as a table of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from rich.console import Console

from evenfed.errors import counted
from evenfed.metrics.fairness import KEYS
from evenfed.report.page import fill
from evenfed.report.terminal import print_heading, print_section, print_sentences, print_table
from evenfed.spreadsheet import csv_text
from evenfed.studies.paper.experiments import EXPERIMENTS
from evenfed.studies.paper.results import SetResults
from evenfed.studies.paper.tables import Section

PICTURE = "{}-{}.png"  # of a data set and an experiment
PICTURED = ("histograms", "efficiency", "sweep")
_READING = (
    "Figures are test accuracy in percent, or its variance over clients in %². After ± is the standard "
    'deviation over seeds. The paper\'s "average" is our "all rows".',
    "The paper's figures are second-hand: they were not checked against its own text. The methods follow the "
    "authors' public code.",
)


def sections(results: SetResults) -> dict[str, Section]:
    """What each of the set's experiments shows, by its title."""
    return {
        f"{title}: {results.setup.source}": section(results, methods(results.recipe))
        for title, section, methods in (EXPERIMENTS[name] for name in results.setup.experiments)
    }


def cautions(results: SetResults) -> list[str]:
    """Where these runs fall short of the paper's experiment."""
    sentences = []
    if not results.is_whole:
        sentences.append("This is not the paper's data, so these figures are not the paper's result.")
    if results.departures:
        lead = "Changed" if results.is_comparable else "These are not the paper's settings"
        sentences.append(f"{lead}: {'; '.join(results.departures.values())}.")
    for method, outcomes in results.outcomes.items():
        if failed := sum(bool(outcome.failure) for outcome in outcomes):
            sentences.append(
                f"{method.algorithm} ({method.label}) diverged in {failed} of "
                f"{counted(len(outcomes), 'seed')}. Its figures leave those out."
            )
    return sentences


def about(results: SetResults) -> list[str]:
    """How the set was trained on."""
    recipe = results.recipe
    runs = counted(recipe.seeds, "seed") if recipe.is_random else "one run, as nothing is random"
    clients = f"{recipe.per_round} clients" if recipe.per_round else "every client"
    rounds = counted(recipe.rounds, "round")
    return [f"The {recipe.model} model, {rounds} of {clients}, {runs}.", *recipe.notes]


def print_set(console: Console, results: SetResults) -> None:
    print_section(console, f"== {results.setup.source} ==", [*cautions(results), *about(results)])
    for title, section in sections(results).items():
        print_heading(console, title)
        print_table(console, section.table)
        print_sentences(console, section.findings)


def print_ending(console: Console, summary: Mapping[str, Any]) -> None:
    print_section(console, "Skipped", _skipped(summary))
    print_section(console, "How to read this", _READING)


def page(finished: Sequence[SetResults], summary: Mapping[str, Any]) -> str:
    sets = [
        {
            "source": results.setup.source,
            "cautions": cautions(results),
            "about": about(results),
            "sections": sections(results),
        }
        for results in finished
    ]
    return fill("reproduce.html", sets=sets, reading=_READING, skipped=_skipped(summary), summary=summary)


def pictures(results: SetResults) -> dict[str, bytes]:
    """A PNG for each experiment that has charts. A picture travels alone, so it carries the set's label."""
    from evenfed.report.figure import figure

    has_other_settings = results.is_whole and not results.is_comparable
    label = results.setup.source + ", not at the paper's settings" * has_other_settings
    files = {}
    for name, section in zip(results.setup.experiments, sections(results).values(), strict=True):
        if name in PICTURED:
            drawing = figure(*(replace(chart, title=f"{label}\n{chart.title}") for chart in section.charts))
            if caption := section.charts[0].caption:
                drawing.supxlabel(caption, fontsize="small", x=0.01, horizontalalignment="left")
            files[PICTURE.format(results.recipe.name, name)] = drawing.png(dpi=150)
    return files


def runs_table(summary: Mapping[str, Any]) -> str:
    """The text of results.csv: a line for each run."""
    rows = [
        {
            "data": entry["source"],
            "comparable": entry["comparable"],
            **{key: method[key] for key in ("algorithm", "q", "weighting")},
            "rounds": entry["rounds"],
            "seed": run["seed"],
            **{key: run["test"].get(key) for key in KEYS},
            "failure": run["failure"],
        }
        for entry in summary["sets"]
        for method in entry["methods"]
        for run in method["runs"]
    ]
    return csv_text(pl.DataFrame(rows, infer_schema_length=None))


def _skipped(summary: Mapping[str, Any]) -> list[str]:
    return [f"{entry['name']}: {entry['reason']}" for entry in summary["skipped"]]
