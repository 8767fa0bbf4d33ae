"""A command's help, in sections. Typer's own need Rich, which would double the time that help takes."""

from typing import Any

from typer.core import TyperCommand

# The heading of each group of options, in the order shown. A command's own options come first.
HEADINGS = {
    "DataOptions": "Data",
    "OutcomeOptions": "Data",
    "TrainOptions": "Method",
    "LearningOptions": "Model and training",
    "ValidationOptions": "Validation",
    "PrivacyOptions": "Differential privacy",
    "FolderOptions": "Output",
    "OutputOptions": "Output",
    "FileOptions": "How the file is written, where that cannot be told",
}


class Command(TyperCommand):
    def sections(self, context: Any) -> dict[str, list[tuple[str, str]]]:
        """Each heading's arguments or flags, with their help."""
        found: dict[str, list[tuple[str, str]]] = {
            name: [] for name in ("Arguments", "Options", *HEADINGS.values())
        }
        for parameter in self.get_params(context):
            if parameter.param_type_name == "argument":  # some versions of Click drop an argument's help
                declared = self.callback.__annotations__[str(parameter.name)].__metadata__[0]
                found["Arguments"] += [] if declared.hidden else [(declared.metavar, declared.help)]
            elif record := parameter.get_help_record(context):
                found[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
        return {heading: records for heading, records in found.items() if records}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, records in self.sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=22)
