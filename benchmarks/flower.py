"""The four heart hospitals as real sites on loopback: a round against Flower's own FedAvg, and all of auto.

python benchmarks/flower.py [rounds] [auto] [--rounds N] [--data-dir DIR]
"""

import argparse
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any

import numpy as np
import polars as pl
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvg
from measure import header, row

import evenfed
from evenfed.data.prepare import prepare
from evenfed.deploy import keys
from evenfed.deploy.app_folder import GROUPS, write_app
from evenfed.deploy.folders import Address, ServerFolder
from evenfed.deploy.processes import Child, free_port
from evenfed.deploy.runtime import Control
from evenfed.deploy.server import await_superlink, open_link, start_superlink
from evenfed.deploy.setup import write_deployment
from evenfed.deploy.training import Order, train_on_sites
from evenfed.options import sort_keywords
from evenfed.progress import Progress

# The lightest client that Flower's FedAvg could have: NumPy alone, on rows that are already encoded.
FEDAVG_APP = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

server_app = ServerApp()
client_app = ClientApp()


@client_app.train()
def train(message, context):
    rows = np.load(context.node_config["folder"] + "/rows.npz")
    x, y = rows["x"], rows["y"]
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    for start in range(0, len(y), 10):
        batch, labels = x[start : start + 10], y[start : start + 10]
        weights = weights - 0.1 * batch.T @ (1 / (1 + np.exp(-batch @ weights)) - labels) / len(labels)
    content = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)
"""


class Laps(Progress, list):
    """The time at which each round ended."""

    def advance(self, steps: int = 1) -> None:
        self.extend([perf_counter()] * steps)

    def mean(self) -> float:
        """Of all rounds but the first, which also loads the app."""
        return float(np.mean(np.diff(self)))


class Hospitals:
    def __init__(self, folder: Path, heart: Path) -> None:
        data = evenfed.read(heart, client="hospital", target="disease")
        evenfed.train(data)  # so that no site compiles the kernels
        self.folder, self.names, self.server = folder, data.clients, ServerFolder(folder)
        write_deployment(folder, self.names, Address("127.0.0.1", free_port()), own_keys=False)
        table, rows = pl.read_csv(heart, infer_schema=False), prepare(data, 0)
        self.inputs = rows.inputs.values.shape[1]
        for name, span in zip(self.names, rows.spans("train"), strict=True):
            site, own = folder / "sites" / name, slice(*span)
            table.filter(hospital=name).drop("hospital").write_csv(site / "rows.csv")
            np.savez(site / "rows.npz", x=rows.inputs.values[own], y=rows.target[own])

    @contextmanager
    def connected(self, plain: bool) -> Iterator[None]:
        """A server, and for each site Flower's own SuperNode or else `evenfed deploy join`."""
        with ExitStack() as stack:
            superlink = start_superlink(self.server)
            stack.callback(superlink.stop)
            control = stack.enter_context(closing(Control(self.server)))
            await_superlink(superlink, control)
            control.register(
                {path.stem: keys.read_public_key(path) for path in self.server.site_keys.iterdir()}
            )
            for site in (self.folder / "sites").iterdir():
                if plain:
                    stack.callback(self._supernode(site).stop)
                else:
                    command = [sys.executable, "-m", "evenfed", "deploy", "join", site, site / "rows.csv"]
                    stack.callback(subprocess.Popen(command, stderr=subprocess.DEVNULL).terminate)
            for _ in range(2):  # twice, as a site that joins first signs in and out again
                sleep(2)
                while control.online() != set(self.names):
                    sleep(0.5)
            yield

    def _supernode(self, site: Path) -> Child:
        arguments = ["--superlink", self.server.address, "--root-certificates", site / "ca.crt"]
        arguments += [
            "--auth-supernode-private-key",
            site / "site.key",
            "--host",
            "127.0.0.1",
            "--port",
            free_port(),
        ]
        arguments += ["--node-config", f"name='{site.name}' folder='{site}' data='{site / 'rows.csv'}'"]
        return Child("flower-supernode", arguments, site, "supernode.log")

    def fedavg(self, rounds: int) -> float:
        laps, theirs = Laps(), ServerFolder(self.folder)
        theirs.app = self.folder / "fedavg"
        write_app(theirs.app, ())
        (theirs.app / "federation.py").write_text(FEDAVG_APP)
        with closing(Control(theirs)) as control, control.start_run() as grid:
            strategy, start = FedAvg(fraction_evaluate=0.0), ArrayRecord([np.zeros(self.inputs)])
            result = strategy.start(
                grid, start, rounds, evaluate_fn=lambda round_, _: laps.advance(min(round_, 1))
            )
        assert len(result.train_metrics_clientapp) == rounds
        return laps.mean()

    def train(self, **options: Any) -> tuple[float, int]:
        """The mean time of a round of training, and the count of all exchanges."""
        options |= {"target": "disease", "sites": self.names, "out": self.folder / "run", "overwrite": True}
        with open_link(self.server) as link:
            run = train_on_sites(
                link, Order(*sort_keywords(options, *GROUPS)), "heart", progress=(laps := Laps())
            )
        assert not run.summary["faults"], run.summary["faults"]
        return laps.mean(), link.rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rounds", "auto"])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # Flower's commands
    named = {"algorithm": "qfedavg", "rounds": given.rounds, "lr": 0.1, "eval_every": 0}
    with TemporaryDirectory() as scratch:
        hospitals, times = Hospitals(Path(scratch), given.data_dir / "heart" / "heart.csv"), {}
        if "rounds" in given.parts:
            with hospitals.connected(plain=True):
                times["Flower's `FedAvg`", "`flower-supernode`"] = theirs = hospitals.fedavg(given.rounds)
                times["`qfedavg`", "`flower-supernode`"] = hospitals.train(**named)[0]
        with hospitals.connected(plain=False):
            if "rounds" in given.parts:
                times["`qfedavg`", "`evenfed deploy join`"] = hospitals.train(**named)[0]
                header("server", "sites", "seconds a round", "ratio")
                for names, seconds in times.items():
                    row(*names, f"{seconds:.1f}", f"{seconds / theirs:.2f}")
            for secure in (False, True) if "auto" in given.parts else ():
                started = perf_counter()
                messages, seconds = hospitals.train(secure=secure)[1], perf_counter() - started
                print(f"auto{' --secure' * secure}: {messages} exchanges in {seconds:.0f} s")


if __name__ == "__main__":
    main()
