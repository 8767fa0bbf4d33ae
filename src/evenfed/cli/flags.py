"""Flags made from the declared options."""

from collections.abc import Callable, Container
from dataclasses import Field
from functools import wraps
from inspect import Parameter, get_annotations, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from evenfed.cli.help import HEADINGS, HelpAll
from evenfed.cli.screen import say
from evenfed.options.fields import Options, fields_of, flag, kind_of
from evenfed.options.outcome import OutcomeOptions

Data = Annotated[
    str | None,
    typer.Argument(
        metavar="[DATA]",
        show_default=False,
        help="A table (CSV, Parquet, xlsx, SPSS, Stata, SAS), a folder of one for each client, LEAF JSON, "
        "or a built-in set; by default Synthetic.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary alone, as JSON.")]

_METAVARS = {int: "N", float: "X", Path: "PATH"}


def with_flags(
    *groups: type[Options], without: Container[str] = (), common: str = ""
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each field of the groups. It gets those that were given as `**options`.

    With `common` flags, --help explains only those, and --help-all the rest.
    """
    every = fields_of(*groups).values()
    declared = [entry for entry in every if not (entry.metadata["python_only"] or entry.name in without)]
    outcome = fields_of(OutcomeOptions)
    # Their place as fields of a base class would be before --client and --target.
    declared.sort(key=lambda entry: entry.name in outcome)
    headings = {
        name: HEADINGS.get(home.__name__)
        for group in groups
        for home in group.__mro__
        for name in get_annotations(home)
    }

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**values: Any) -> None:
            values.pop("help_all", None)
            unset = {entry.name for entry in declared if values[entry.name] in (None, [])}
            for entry in declared:
                if kind_of(entry) is tuple and entry.name not in unset:  # repeated, or separated by commas
                    values[entry.name] = ",".join(values[entry.name])
            try:
                command(**{name: value for name, value in values.items() if name not in unset})
            except KeyboardInterrupt as interrupt:
                say(f"Interrupted. {interrupt}".strip())
                raise typer.Exit(130) from None

        own = [
            entry for entry in signature(command).parameters.values() if entry.kind != Parameter.VAR_KEYWORD
        ]
        parameters = [*own, *(_parameter(entry, headings[entry.name]) for entry in declared)]
        if common:
            parameters.append(
                Parameter("help_all", Parameter.KEYWORD_ONLY, default=False, annotation=HelpAll)
            )
        run.common = tuple(common.split())  # type: ignore[attr-defined]
        run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {entry.name: entry.annotation for entry in parameters}
        return run

    return decorate


def _parameter(declared: Field[Any], heading: str | None) -> Parameter:
    """Values stay text here: the options convert and check them, with the same messages as in Python."""
    kind, name, about = kind_of(declared), flag(declared.name), declared.metadata
    text = about["help"]
    if about["choices"]:
        text = f"One of {', '.join(about['choices'])}. {text}"
    if declared.default not in (None, ()) and kind is not bool:
        text += f" Default: {declared.default}."
    shown: dict[str, Any] = {"help": text, "show_default": False, "rich_help_panel": heading}
    if kind is bool:
        both = f"{name}/{flag('no_' + declared.name)}"
        option = typer.Option(name if declared.default is False else both, **shown)
        annotation: Any = bool | None
    else:
        metavar = about["metavar"] or _METAVARS.get(kind, "NAME")
        option = typer.Option(name, metavar=metavar, **shown)
        annotation = list[str] | None if kind in (dict, tuple) else str | None
    return Parameter(
        declared.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[annotation, option]
    )
