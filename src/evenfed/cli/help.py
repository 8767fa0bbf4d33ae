"""A command's help, in sections. Typer's own need Rich, which would double the time that help takes."""

from textwrap import wrap
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

# The heading of each group of options, in the order shown. A command's own options come first.
HEADINGS = {
    "DataOptions": "Data",
    "OutcomeOptions": "Data",
    "TrainOptions": "Method",
    "LearningOptions": "Training",
    "EvaluationOptions": "Evaluation",
    "ValidationOptions": "Evaluation",
    "PrivacyOptions": "Privacy",
    "FolderOptions": "Output",
    "OutputOptions": "Output",
    "FileOptions": "File format",
}
HELP_ALL = "--help-all"
_NAMES_COLUMN = 15


def _show_all(context: typer.Context, asked: bool) -> None:
    if asked:
        context.meta[HELP_ALL] = True
        print(context.get_help())
        raise typer.Exit


HelpAll = Annotated[
    bool, typer.Option(HELP_ALL, help="Explain every option.", callback=_show_all, is_eager=True)
]
Sections = dict[str, list[tuple[str, str]]]


class Command(TyperCommand):
    def sections(self, context: Any) -> Sections:
        """Each heading's arguments or flags, with their help."""
        found: Sections = {name: [] for name in ("Arguments", "Options", *HEADINGS.values())}
        for parameter in self.get_params(context):
            if parameter.param_type_name == "argument":  # some versions of Click drop an argument's help
                declared = self.callback.__annotations__[str(parameter.name)].__metadata__[0]
                found["Arguments"] += [] if declared.hidden else [(declared.metavar, declared.help)]
            elif record := parameter.get_help_record(context):
                found[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
        return {heading: records for heading, records in found.items() if records}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections, common = self.sections(ctx), getattr(self.callback, "common", ())
        if common and HELP_ALL not in ctx.meta:
            _write_briefly(formatter, sections, common)
        else:
            _write(formatter, sections)


def _write(formatter: Any, sections: Sections) -> None:
    for heading, records in sections.items():
        with formatter.section(heading):
            formatter.write_dl(records, col_max=22)


def _write_briefly(formatter: Any, sections: Sections, common: tuple[str, ...]) -> None:
    """Explain the arguments and the common flags, and only name the others."""
    arguments = sections.pop("Arguments", [])
    records = {record[0].split()[0]: record for some in sections.values() for record in some}
    _write(formatter, {"Most used": [*arguments, *(records[name] for name in common)]})
    with formatter.section(f"More options, which {HELP_ALL} explains"):
        for heading, some in sections.items():
            names = (shown.split()[0] for shown, _ in some)
            rest = " ".join(name for name in names if name not in (*common, "--help", HELP_ALL))
            label = f"  {'General' if heading == 'Options' else heading}"
            lines = wrap(rest, formatter.width - _NAMES_COLUMN, break_on_hyphens=False)
            for number, line in enumerate(lines):
                formatter.write(f"{'' if number else label:{_NAMES_COLUMN}}{line}\n")
