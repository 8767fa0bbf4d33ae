"""Real Flower processes on loopback, with a relay that breaks the connection of one site."""

import json
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np
import pytest

pytest.importorskip("flwr")

import evenfed
from evenfed.deploy.folders import ServerFolder
from evenfed.deploy.training import run_deployment
from evenfed.progress import Progress
from tests.deploy.real import allow_all_rows
from tests.deploy.relay import Relay
from tests.sites.fakes import Hospitals

pytestmark = pytest.mark.long
SITES = ("east", "north", "south")
OPTIONS = {"target": "ill", "algorithm": "qfedavg", "lr": 0.1, "eval_every": 0}
BREAKS = [
    ("pull-messages", "response"),  # the server takes the message to be delivered
    ("pull-object", "response"),
    ("pull-object", "garbled"),  # the node does not try again
    ("confirm-message-received", "response"),
    ("push-messages", "request"),
    ("push-messages", "response"),  # the server waits for the parts of a reply that the node has dropped
    ("push-messages", "garbled"),
    ("push-object", "request"),
    ("push-object", "response"),
]


@pytest.fixture
def relay(deployment, cli, tmp_path):
    """Three sites, of which "north" reaches the server through the relay."""
    evenfed.train(Hospitals(tmp_path, SITES).whole, client="site", rounds=1, **OPTIONS)  # compiles, once
    cli("deploy", "init", "fed", "--sites", ",".join(SITES), "--server", deployment.address)
    allow_all_rows(*SITES)
    with closing(Relay(ServerFolder(Path("fed")))) as made:
        settings = Path("fed/sites/north/site.json")
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"server": made.address}))
        deployment.deploy("server", "fed").says("Sites that may join")
        deployment.sites = {name: deployment.join(name) for name in SITES}
        yield made


class Script(Progress):
    """Does one thing after each round, and keeps the rounds' times."""

    def __init__(self, actions):
        self._actions, self._ends = iter(actions), []

    def advance(self, steps=1):
        self._ends.append(monotonic())
        next(self._actions, lambda: None)()

    @property
    def seconds(self):
        return np.diff(self._ends)


def test_a_broken_connection_costs_its_site_no_round(relay, deployment):
    script = Script(partial(relay.break_next, *point) for point in BREAKS)
    options = OPTIONS | {"rounds": len(BREAKS) + 2}
    run = run_deployment(Path("fed"), options, script)
    for point, seconds in zip([*BREAKS, ("no", "break")], script.seconds, strict=True):
        print(*point, f"{seconds:.0f} s")
    assert relay.broken == BREAKS
    assert run.summary["faults"] == []
    steady = evenfed.train("all.csv", client="site", **options)
    np.testing.assert_allclose(run.predict_proba("all.csv"), steady.predict_proba("all.csv"), atol=1e-4)
    assert deployment.sites["north"].output.count("Joined") == 1


def test_a_site_whose_supernode_gives_up_is_back_within_two_rounds(relay, deployment):
    script = Script([partial(relay.break_next, "pull-messages", "garbled")])
    run = run_deployment(Path("fed"), OPTIONS | {"rounds": 4}, script)
    print(run.summary["faults"], script.seconds.round())
    assert deployment.sites["north"].output.count("Joined") == 2
    missed = {(fault["client"], fault["round"]) for fault in run.summary["faults"]}
    assert missed <= {("north", 2), ("north", 3)}


def test_a_site_that_is_cut_off_in_the_midst_of_its_reply_holds_up_one_time_limit(relay):
    script = Script([partial(relay.break_next, "push-object", "request", for_good=True)])
    run = run_deployment(Path("fed"), OPTIONS | {"rounds": 3, "round_timeout": 30}, script)
    print(script.seconds.round())
    assert run.summary["faults"][0] == {"client": "north", "round": 2, "reason": "did not answer within 30 s"}
    assert {fault["client"] for fault in run.summary["faults"]} == {"north"}
