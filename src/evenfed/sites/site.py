"""A site's end: its own rows behind an ordinary back end. Whatever leaves a site is returned by `reply`."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.backends.out_of_fold import MissingFoldError, OutOfFold
from evenfed.data.encoder import Encoder
from evenfed.data.prepared import Prepared
from evenfed.errors import InputError
from evenfed.exchange.aggregator import Encoding
from evenfed.exchange.backend import Backend
from evenfed.exchange.checks import Refusal
from evenfed.exchange.keeping import Keep
from evenfed.exchange.secure import Members
from evenfed.families.family import Plan
from evenfed.files import write_whole
from evenfed.options.train import TrainOptions
from evenfed.packing import pack
from evenfed.privacy.backend import private_rows
from evenfed.privacy.guarantee import Guarantee
from evenfed.privacy.release import Release
from evenfed.registry import FAMILIES
from evenfed.sites import approvals
from evenfed.sites.description import OwnRows, Read, own_rows
from evenfed.sites.gate import Gate, RefusedError
from evenfed.sites.ledger import Ledger, note_opened
from evenfed.sites.messages import (
    LEARNING,
    OWN_MODULE,
    Addend,
    AddUp,
    Agreement,
    Answers,
    Ask,
    Columns,
    Consent,
    Deliver,
    Describe,
    Hello,
    Job,
    Open,
    base_of,
    read_message,
)
from evenfed.sites.policy import ALL, Policy
from evenfed.sites.public_rows import agreed_rows, public_columns, public_rows
from evenfed.sites.record import Contents, record
from evenfed.sites.run_key import Identity, RunKey, forget_key
from evenfed.sites.store import KeptOutputs, Store, forget_rows
from evenfed.version import __version__

_LONGEST_RUN_NAME = 64


@dataclass(eq=False)
class Site:
    """Answers the server's calls."""

    name: str
    folder: Path
    read: Read
    deliver: Callable[[Deliver, LocalBackend, KeptOutputs], None]  # writes its run folder
    say: Callable[[str], None]  # to whoever runs the site
    own: dict[str, Any]  # its own `LearningOptions`: model, loss, device and so on
    policy: Callable[[], Policy | None]
    identity: Identity
    _open: tuple[tuple[Agreement, Gate], Backend] | None = None
    _announced: str = ""

    def reply(self, payload: bytes) -> bytes:
        """The reply to any call, or a `TrainingError` if it cannot be recorded.

        An error's text may quote a cell, so it is shown here and not sent. A call may come twice, or to a
        new process, and must then get a safe answer.
        """
        run = None
        try:
            call = _read_call(payload)
            run = str(call.run)[:_LONGEST_RUN_NAME] if hasattr(call, "run") else None
            with np.errstate(all="ignore"):
                reply, contents = self._serve(call, sha256(payload).hexdigest())
            sent = pack(reply)
        except Exception as error:  # the user's module can raise anything
            self.say(f"Error: {error}" if isinstance(error, InputError) else f"Error: {error!r}")
            unknown = f"failed with {type(error).__name__}, and its own terminal says why"
            sent = pack(Refusal(error.reason if isinstance(error, RefusedError) else unknown))
            contents = Contents("refusal")
        record(self.folder, run, contents, sent)
        return sent

    def _serve(self, call: Any, digest: str) -> tuple[Any, Contents]:
        if isinstance(call, Hello):
            return self.name, Contents("name")
        try:
            gate = Gate(self.policy(), self.folder)
        except InputError as error:
            raise RefusedError("cannot read its policy, and its own terminal says why", str(error)) from error
        key = RunKey(self.folder, self.name, call.run, self.identity)
        match call:
            case Describe(job=Job(guarantee=None)):
                return self._describe(call, gate, key)
            case Describe():
                return self._consent_to_releases(call, gate, key)
            case Ask(agreement=Agreement(job=Job(guarantee=Guarantee()))):
                return self._release(call, gate, key, digest)
            case AddUp():
                rows = self._rows(call.job, gate)
                (masker,) = key.maskers([call.members], digest)
                words, bounds = rows.addend(call)
                return Addend(masker.mask(words), bounds), Contents("column sums", rows.measured, True)
            case Ask():
                return self._answer(call, gate, key, digest)
            case Open():
                seeds = key.open(call.seeds)
                note_opened(self.folder)
                return seeds, Contents("seeds of masks")
        self._finish(call, gate, digest)
        return True, Contents("receipt")

    def _finish(self, call: Deliver, gate: Gate, digest: str) -> None:
        """Only once, though the call be repeated: its personal model is gone by then."""
        store, delivered = Store(self.folder, call.agreement), self.folder / ".delivered"
        kept = KeptOutputs(self.folder, call.run)
        if not (delivered.exists() and delivered.read_text() == digest):
            backend = self._backend(call.agreement, gate)
            backend.personal = store.personal()
            self.deliver(call, backend, kept)
            write_whole(delivered, digest)
        self._close()
        store.clear_personal()
        forget_rows(self.folder)
        kept.clear()
        forget_key(self.folder)
        Ledger(self.folder, call.agreement.job, call.agreement.account).close()
        approvals.spend(self.folder, call.agreement.job)

    def _describe(self, call: Describe, gate: Gate, key: RunKey) -> tuple[Any, Contents]:
        self._close()
        rows = self._rows(call.job, gate, call.wanted or ())
        if call.wanted is None and gate.policy.columns != ALL:  # the run may need one that it forbids
            return Columns(rows.columns()), Contents("column names")
        forget_rows(self.folder)
        warnings = rows.warnings()
        self._announce(call, len(rows.parts), [*warnings, *rows.withheld()])
        description = rows.description(call, len(warnings), key.offer() if call.job.secure else None)
        kind = "names and row counts" if call.job.secure else "names, row counts and column sums"
        return description, Contents(kind, rows.measured)

    def _consent_to_releases(self, call: Describe, gate: Gate, key: RunKey) -> tuple[Consent, Contents]:
        self._close()
        self._consent(call.job, gate)
        Ledger(self.folder, call.job, call.account).admit(gate)
        forget_rows(self.folder)
        self._announce(call, len(public_rows(self.read, call.job, gate).target), [])
        consent = Consent(gate.policy.share_scores, key.offer() if call.job.secure else None)
        return consent, Contents("consent")

    def _announce(self, call: Describe, rows: int, warnings: list[str]) -> None:
        """Once for each start of a run, on the site's own terminal."""
        if self._announced != call.run:
            self._announced = call.run
            self.say(f"Run {call.run} begins with this site's {rows:,} rows: {approvals.described(call.job)}")
            for warning in warnings:
                self.say(f"Warning: {warning}")

    def _release(self, call: Ask, gate: Gate, key: RunKey, digest: str) -> tuple[Answers, Contents]:
        backend = self._backend(call.agreement, gate)
        requests, encodings = self._orders(call, backend, gate, key, digest)
        ledger, replies = Ledger(self.folder, call.agreement.job, call.agreement.account), []
        for request, how, (_, members) in zip(requests, encodings, call.orders, strict=True):
            sharers = tuple(sorted(members.keys)) if isinstance(members, Members) else ()
            among = how.hidden_among if gate.shares_noise(self.identity.are_checked) else 1
            noisy = ledger.release(request, backend, gate, among, sharers)
            replies.append(request.encode(noisy, backend, how))
        rows = len(backend.data.index(requests[0].part))
        return Answers(replies, ()), Contents(Release.sends, rows, call.is_masked)

    def _orders(
        self, call: Ask, backend: Any, gate: Gate, key: RunKey, digest: str
    ) -> tuple[list[Any], list[Encoding]]:
        """The requests as they may be answered, and how to encode each reply."""
        if not all(request.suits(backend) for request, _ in call.orders):
            raise RefusedError("has a model of another size than the server's")
        job, sums = call.agreement.job, [one for _, one in call.orders if isinstance(one, Members)]
        requests = [gate.request(one, backend, job, isinstance(how, Members)) for one, how in call.orders]
        maskers = iter(key.maskers(sums, digest) if sums else ())
        return requests, [next(maskers) if isinstance(how, Members) else how for _, how in call.orders]

    def _answer(self, call: Ask, gate: Gate, key: RunKey, digest: str) -> tuple[Answers, Contents]:
        backend, store = self._backend(call.agreement, gate), Store(self.folder, call.agreement)
        kept = KeptOutputs(self.folder, call.run)
        if call.agreement.out_of_fold:
            backend = _out_of_fold(backend, kept, call.agreement)
        requests, encodings = self._orders(call, backend, gate, key, digest)
        rounds = [request.personal_round for request in requests if request.personal_round is not None]
        if not call.agreement.out_of_fold:
            backend.personal = store.personal(*[round_ for round_ in rounds if round_ >= 0][:1])
        replies, warnings = backend.answer(requests), backend.data.warnings
        for request, reply in zip(requests, replies, strict=True):
            if isinstance(request, Keep):
                kept.keep(request.number, reply)
        if backend.personal and rounds:
            store.keep_personal(backend.personal, rounds[0])
        if (is_withheld := gate.replies(replies)) and backend.task.has_events:
            cited = gate.policy.cite("min_rows")
            warnings += (f'"{self.name}" has too few test rows with an event to give its C-index ({cited}).',)
        elif is_withheld:
            warnings += (
                f'"{self.name}" has too few test rows of a class to give figures by class, such as its AUC '
                f"({gate.policy.cite('min_rows')}). Pooled figures by class leave it out, all but the AUC.",
            )
        encoded = [
            one.encode(reply, backend, how)
            for one, reply, how in zip(requests, replies, encodings, strict=True)
        ]
        kind = ", ".join(dict.fromkeys(request.sends for request in requests))
        rows = min(filter(None, (request.rows_behind(backend.roster) for request in requests)), default=0)
        return Answers(encoded, warnings), Contents(kind, rows, call.is_masked)

    def _rows(self, job: Job, gate: Gate, wanted: tuple[str, ...] = ()) -> OwnRows:
        if job.guarantee is not None:
            raise RefusedError("was asked for its column sums in a run with --epsilon")
        self._consent(job, gate, wanted)
        return own_rows(self.read, job, gate)

    def _consent(self, job: Job, gate: Gate, wanted: tuple[str, ...] = ()) -> None:
        if job.version != __version__:
            raise RefusedError(f"runs evenfed {__version__}, and the server runs {job.version}")
        own = self.own.get("model")
        if job.brings_code and job.model != (own if isinstance(own, str | None) else OWN_MODULE):
            raise RefusedError(
                f"has not agreed to run the model {job.model}: it must join with --model {job.model}"
            )
        gate.admit(job, wanted if job.guarantee is None else public_columns(job))

    def _backend(self, agreement: Agreement, gate: Gate) -> Any:
        job = agreement.job
        self._consent(job, gate)
        if self._open is None or self._open[0] != (agreement, gate):
            self._close()
            store, terms = Store(self.folder, agreement), (gate.policy.columns, gate.policy.min_rows)
            if (rows := store.rows(terms)) is None:
                is_plain = job.guarantee is None
                rows = self._arrange(agreement, gate) if is_plain else agreed_rows(self.read, agreement, gate)
                store.keep_rows(rows, terms)
            if not job.brings_code and not agreement.model.isalpha():
                raise RefusedError(f"knows no built-in model {agreement.model}")
            model = self.own["model"] if job.brings_code else agreement.model
            plan = Plan(model, FAMILIES[agreement.family], rows.encoder.form)
            learning = {name: job.learning[name] for name in LEARNING}
            options = TrainOptions(**learning | self.own)
            opened = plan.open(rows, options) if job.guarantee is None else private_rows(plan, rows, options)
            if base_of(opened.model) != agreement.base:
                raise RefusedError("has a module whose frozen weights are not the server's")
            self._open = (agreement, gate), opened
        return self._open[1]

    def _arrange(self, agreement: Agreement, gate: Gate) -> Prepared:
        encoder = Encoder.from_json(agreement.encoder)
        return self._rows(agreement.job, gate, encoder.schema.features).encoded(encoder, self.say)

    def _close(self) -> None:
        if self._open is not None:
            self._open[1].close()
        self._open = None


def _out_of_fold(tested: LocalBackend, kept: KeptOutputs, agreement: Agreement) -> OutOfFold:
    try:
        return OutOfFold(tested, kept.folds(), agreement.unseen)
    except MissingFoldError:
        raise RefusedError("missed a fold, so it could not be scored") from None


def _read_call(payload: bytes) -> Any:
    try:
        call = read_message(payload)
    except ValueError:
        call = None
    if not isinstance(call, Hello | Describe | AddUp | Ask | Open | Deliver):
        raise RefusedError(f"runs evenfed {__version__}, which cannot read the server's message")
    return call
