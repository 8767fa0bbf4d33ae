"""The end of a run: each site gets the model, and what it may see of the summary."""

import json
from functools import partial
from typing import Any

from evenfed.deploy.site_summary import summary_for
from evenfed.errors import some_names
from evenfed.exchange import Vector
from evenfed.exchange.checks import MALFORMED, Refusal
from evenfed.progress import Progress
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.messages import Deliver
from evenfed.sites.quorum import Faults, Replies
from evenfed.summary import RunSummary


def deliver(
    backend: FlowerBackend,
    open_sites: list[str],
    name: str,
    report: bool,
    progress: Progress,
    summary: RunSummary,
    history: list[dict[str, Any]],
    model: Vector,
) -> list[str]:
    def screen(replies: Replies) -> Faults:
        failed = {site: reply for site, reply in replies.items() if reply is not True}
        return {site: one.reason if isinstance(one, Refusal) else MALFORMED for site, one in failed.items()}

    progress.begin("Sending the model to the sites")
    call = partial(Deliver, backend.sites.run, backend.agreement, name, model, history=history, report=report)
    calls = {site: call(json.dumps(summary_for(summary, site, open_sites))) for site in backend.sites.names}
    _, faults = backend.sites.ask_once(calls, screen)
    return [
        f"{some_names([site])} {why} at the end, so it may lack its own run folder."
        for site, why in faults.items()
    ]
