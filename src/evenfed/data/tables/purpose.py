"""What a table is wanted for, as far as that bears on loading it."""

from collections.abc import Collection
from dataclasses import dataclass

from evenfed.data.schema import Schema
from evenfed.options.audit import AuditOptions
from evenfed.options.data import DataOptions, FileOptions
from evenfed.tasks.task import usual_task


@dataclass(frozen=True)
class Purpose:
    """Columns by the names that the user or a trained model has for them, which the table may lack."""

    expected: Collection[str] = ()
    numbers: Collection[str] = ()
    categories: Collection[str] = ()
    dropped: Collection[str] = ()
    missing: tuple[str, ...] = ()
    client: str | None = None
    split: str | None = None
    target: str | None = None
    predictions: Collection[str] = ()
    learns: bool = False  # from every column that is not dropped
    trained: Schema | None = None


def purpose_of(options: FileOptions, expected: Collection[str], trained: Schema | None = None) -> Purpose:
    """From the options of training or of an audit, or else from the model that is to predict."""
    if trained is not None:
        numbers, categories = trained.names("number", "exposure"), trained.names("category")
        client = next(iter(trained.names("client")), None)
        return Purpose(expected, numbers, categories, (), trained.missing, client, trained=trained)
    if not isinstance(options, DataOptions | AuditOptions):
        return Purpose(expected)
    of_numbers = options.task not in (None, usual_task(has_labels=True).name)
    targets, exposures = ([name] if name else [] for name in (options.target, options.exposure))
    if isinstance(options, AuditOptions):
        said = [options.prediction or "prediction", *filter(None, [options.against])]
        numbers = (*targets, *said, *exposures) * of_numbers
        return Purpose(expected, numbers, client=options.client, target=options.target, predictions=said)
    categories = (*options.categorical, *targets * bool(options.task and not of_numbers))
    roles = (
        (*options.drop, *filter(None, [options.id])),
        options.missing,
        options.client,
        options.split_column,
    )
    return Purpose(expected, (targets + exposures) * of_numbers, categories, *roles, learns=True)
