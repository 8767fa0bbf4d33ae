"""A site's end: its own rows behind an ordinary back end. Whatever leaves a site is returned by `reply`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.checks.cells import cell_warnings
from evenfed.data.checks.repeats import repeat_warnings
from evenfed.data.checks.targets import target_warnings
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.data.prepare import arrange
from evenfed.data.prepared import Prepared
from evenfed.data.split import assign_parts, has_validation_share
from evenfed.data.sums import measure, training_rows
from evenfed.errors import InputError
from evenfed.exchange.checks import Refusal
from evenfed.families.family import Plan
from evenfed.options.train import LearningOptions
from evenfed.packing import pack
from evenfed.registry import FAMILIES
from evenfed.sites.messages import (
    OWN_MODULE,
    Agreement,
    Answers,
    Ask,
    Deliver,
    Describe,
    Description,
    Hello,
    Job,
    read_message,
)
from evenfed.sites.store import Store, forget_rows
from evenfed.version import __version__


class RefusedError(InputError):
    """A failure with a `reason` that the server may hear. The message itself stays at the site."""

    def __init__(self, reason: str, message: str = "") -> None:
        super().__init__(message or f"This site {reason}.")
        self.reason = reason


@dataclass(eq=False)
class Site:
    """Answers the server's calls."""

    name: str
    folder: Path
    read: Callable[[dict[str, Any]], Federation]  # its rows, given keywords of `DataOptions`
    deliver: Callable[[Deliver, LocalBackend], None]  # writes its run folder
    say: Callable[[str], None]  # to whoever runs the site
    own: dict[str, Any]  # its own `LearningOptions`: model, loss, device and so on
    _open: tuple[Agreement, LocalBackend] | None = None

    def reply(self, payload: bytes) -> bytes:
        """The reply to any call. An error's text may quote a cell, so it is shown here and not sent."""
        try:
            with np.errstate(all="ignore"):
                return pack(self._serve(payload))
        except Exception as error:  # the user's module can raise anything
            self.say(f"Error: {error}" if isinstance(error, InputError) else f"Error: {error!r}")
            unknown = f"failed with {type(error).__name__}, and its own terminal says why"
            return pack(Refusal(error.reason if isinstance(error, RefusedError) else unknown))

    def _serve(self, payload: bytes) -> Any:
        try:
            call = read_message(payload)
        except ValueError:
            reason = f"runs evenfed {__version__}, which cannot read the server's message"
            raise RefusedError(reason) from None
        match call:
            case Describe():
                return self._describe(call)
            case Ask():
                return self._answer(call)
            case Deliver():
                backend, store = self._backend(call.agreement), Store(self.folder, call.agreement)
                backend.personal = store.personal()
                self.deliver(call, backend)
                store.clear()
                self._close()
                return True
        assert isinstance(call, Hello)
        return self.name

    def _describe(self, call: Describe) -> Description:
        self._close()
        federation, parts = self._split(call.job)
        forget_rows(self.folder)
        of_target = target_warnings(federation, training_rows(federation, parts))
        warnings = [*of_target, *repeat_warnings(federation, parts), *federation.warnings]
        if call.bounds is None:
            self.say(f"A run begins with this site's {len(parts):,} rows.")
            for warning in warnings:
                self.say(f"Warning: {warning}")
        counts = np.array([np.count_nonzero(parts == part) for part in (TRAIN, VALIDATION, TEST)], np.int64)
        sums = measure(federation, parts, values=not call.job.brings_code, others=call.bounds)
        return Description(counts, np.frombuffer(pack(sums), np.uint8), len(warnings))

    def _answer(self, call: Ask) -> Answers:
        backend, store = self._backend(call.agreement), Store(self.folder, call.agreement)
        requests = [request for request, _ in call.orders]
        if not all(request.suits(backend) for request in requests):
            raise RefusedError("has a model of another size than the server's")
        rounds = [request.personal_round for request in requests if request.personal_round is not None]
        backend.personal = store.personal(*[round_ for round_ in rounds if round_ >= 0][:1])
        replies = backend.answer(call.orders)
        if backend.personal and rounds:
            store.keep_personal(backend.personal, rounds[0])
        return Answers(replies, backend.data.warnings)

    def _split(self, job: Job) -> tuple[Federation, np.ndarray]:
        self._consent(job)
        federation = self.read(job.reading)
        carve = job.needs_validation and not has_validation_share(federation)
        return federation, assign_parts(federation, job.learning["seed"], need_validation=carve)

    def _consent(self, job: Job) -> None:
        if job.version != __version__:
            raise RefusedError(f"runs evenfed {__version__}, and the server runs {job.version}")
        own = self.own.get("model")
        if job.brings_code and job.model != (own if isinstance(own, str | None) else OWN_MODULE):
            raise RefusedError(
                f"has not agreed to run the model {job.model}: it must join with --model {job.model}"
            )

    def _backend(self, agreement: Agreement) -> LocalBackend:
        if self._open is None or self._open[0] != agreement:
            self._close()
            job = agreement.job
            self._consent(job)
            store = Store(self.folder, agreement)
            if (rows := store.rows()) is None:
                rows = self._arrange(agreement)
                store.keep_rows(rows)
            if not job.brings_code and not agreement.model.isalpha():
                raise RefusedError(f"knows no built-in model {agreement.model}")
            model = self.own["model"] if job.brings_code else agreement.model
            plan = Plan(model, FAMILIES[agreement.family], rows.encoder.form)
            self._open = agreement, plan.open(rows, LearningOptions(**job.learning | self.own))
        return self._open[1]

    def _arrange(self, agreement: Agreement) -> Prepared:
        federation, parts = self._split(agreement.job)
        encoder = Encoder.from_json(agreement.encoder)
        warnings = cell_warnings(federation, training_rows(federation, parts), encoder)
        for warning in warnings:
            self.say(f"Warning: {warning}")
        remark = f'"{self.name}" has cells far from all others. Its own terminal says how they were read.'
        remarks = (remark,) if warnings else ()
        return arrange(replace(federation, warnings=remarks), parts, encoder)

    def _close(self) -> None:
        if self._open is not None:
            self._open[1].close()
        self._open = None
