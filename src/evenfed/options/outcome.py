"""Options for the column beside a target: its event, or its exposure."""

from dataclasses import dataclass

from evenfed.errors import InputError
from evenfed.options.fields import Options, flag, option

_TASKS = {"event": "survival", "exposure": "count"}


@dataclass(frozen=True, kw_only=True)
class OutcomeOptions(Options):
    """Each implies its task, which a subclass declares."""

    event: str | None = option(
        None, "For survival: the column that says whether a row's time ends in the event.", metavar="COLUMN"
    )
    exposure: str | None = option(
        None, "For a count: the column that it is in proportion to, such as person-years.", metavar="COLUMN"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.event and self.exposure:
            raise InputError("--event is for the task survival, and --exposure for count. Leave one out.")
        for name, task in _TASKS.items():
            if getattr(self, name) is None:
                continue
            if (given := vars(self)["task"]) not in (None, task):
                raise InputError(f"{flag(name)} is for --task {task}, and not {given}. Leave one out.")
            object.__setattr__(self, "task", task)
