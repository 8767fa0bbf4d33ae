"""The options of a run on sites, and what the sites are told of them."""

from dataclasses import dataclass, replace

from evenfed.data.parts import read_shares
from evenfed.data.public.encoding import refuse_uncovered_task
from evenfed.errors import InputError
from evenfed.options import DataOptions, OutputOptions, TrainOptions
from evenfed.options.deploy import SITE_MATTERS, RoundOptions
from evenfed.options.fields import flag
from evenfed.packing import digest
from evenfed.pipeline.resampling import check_validation
from evenfed.privacy.guarantee import guarantee_of
from evenfed.runs.job import describe_job
from evenfed.sites.messages import LEARNING, OWN_MODULE, Job
from evenfed.training.fit import check_method

BACKEND = "flower"


@dataclass(frozen=True)
class Order:
    """All options of a run on real sites, checked as far as they can be without the sites."""

    reading: DataOptions
    options: TrainOptions
    rounds: RoundOptions
    output: OutputOptions

    def __post_init__(self) -> None:
        check_method(self.options)
        check_validation(self.reading, self.options)
        if self.options.epsilon is not None:
            refuse_uncovered_task(self.reading.task)
            guarantee_of(replace(self.options, backend=BACKEND))
        read_shares(self.reading.split)
        for name in (name for name in self.reading.given() | self.options.given() if name in SITE_MATTERS):
            raise InputError(f"{flag(name)} is about one site's file. Give it to evenfed deploy join there.")
        if not self.rounds.sites:
            raise InputError("Name the sites of the run with --sites.")


def job_for(reading: DataOptions, options: TrainOptions, need_validation: bool) -> Job:
    """What sites need of the options. How a file was saved, and the machine, are each site's own matter."""
    model = None if options.model == "auto" and options.algorithm != "auto" else options.model
    return Job(
        {name: value for name, value in reading.given().items() if name not in SITE_MATTERS},
        {name: getattr(options, name) for name in LEARNING} | {"metric": options.metric_name},
        model if isinstance(model, str | None) else OWN_MODULE,
        need_validation,
        digest(describe_job(options, {})["options"]),
        options.secure,
        folds=options.folds,
    )
