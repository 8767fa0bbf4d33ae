"""FedAvg's rounds a second with a module of one's own, as a ratio to a plain PyTorch loop in the same run.

The plain loop copies the state, runs SGD over a DataLoader and averages. evenfed does more in a round, since
it also measures clients' losses before they train. Its time has everything but reading the data in it:
encoding, examining the module, and the final scores.

python benchmarks/network_speed.py [mlp dropout cnn lstm] [--threads N] [--repeats N] [--device cuda]
"""

import argparse
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import evenfed
from evenfed.data.prepare import prepare

LR, BATCH, PER_ROUND = 0.03, 10, 10


class Cnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.one, self.two = nn.Conv2d(1, 8, 5, padding=2), nn.Conv2d(8, 16, 5, padding=2)
        self.dense = nn.Sequential(nn.Linear(16 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, classes))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.max_pool2d(self.one(x.view(-1, 1, 28, 28)).relu(), 2)
        x = torch.max_pool2d(self.two(x).relu(), 2)
        return self.dense(x.view(len(x), -1))


class Lstm(nn.Module):
    def __init__(self, tokens: int, classes: int) -> None:
        super().__init__()
        self.embedding, self.recurrent = nn.Embedding(tokens, 8), nn.LSTM(8, 64, 2, batch_first=True)
        self.dense = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.recurrent(self.embedding(x))[0][:, -1])


@dataclass
class Workload:
    data: evenfed.Federation
    module: nn.Module
    clients: list[TensorDataset]
    rounds: int


def workload(name: str, folder: Path) -> Workload:
    source = {"cnn": folder / "femnist", "lstm": "shakespeare"}.get(name, "synthetic")
    data = evenfed.read(source, split="80/10/10", **({"data_dir": folder} if name == "lstm" else {}))
    if name == "lstm":  # the four speakers who say least, to keep a round short
        data = data.subset(np.array(data.clients)[np.argsort(np.bincount(data.owners))[:4]])
    rows = prepare(data, 0, form="raw")
    x, y = torch.tensor(rows.inputs.values), torch.tensor(rows.target).long()
    x, classes = x.long() if name == "lstm" else x.float(), len(rows.encoder.task.classes)
    clients = [TensorDataset(x[first:stop], y[first:stop]) for first, stop in rows.spans("train")]
    torch.manual_seed(0)
    if name == "cnn":
        return Workload(data, Cnn(classes), clients, 10)
    if name == "lstm":
        return Workload(data, Lstm(rows.encoder.tokens, classes), clients, 2)
    middle = [nn.ReLU(), nn.Dropout(0.1)] if name == "dropout" else [nn.ReLU()]
    return Workload(data, nn.Sequential(nn.Linear(60, 64), *middle, nn.Linear(64, 10)), clients, 100)


def plain_loop(work: Workload, device: str) -> None:
    """FedAvg as one would first write it. Clients are drawn by size, as evenfed draws them."""
    random, sizes = np.random.default_rng(0), np.array([len(client) for client in work.clients])
    shared, local = deepcopy(work.module).to(device), deepcopy(work.module).to(device)
    for _ in range(work.rounds):
        states = []
        for client in random.choice(
            len(sizes), min(PER_ROUND, len(sizes)), replace=False, p=sizes / sizes.sum()
        ):
            local.load_state_dict(shared.state_dict())
            optimiser = torch.optim.SGD(local.parameters(), lr=LR)
            for x, y in DataLoader(work.clients[client], BATCH, shuffle=True):
                optimiser.zero_grad()
                nn.functional.cross_entropy(local(x.to(device)), y.to(device)).backward()
                optimiser.step()
            states.append(deepcopy(local.state_dict()))
        shared.load_state_dict({key: torch.stack([one[key] for one in states]).mean(0) for key in states[0]})
    shared.cpu()  # waits for the device


def ours(work: Workload, device: str) -> None:
    local = {"lr": LR, "batch_size": BATCH, "clients_per_round": PER_ROUND, "eval_every": 0}
    evenfed.train(
        work.data, model=work.module, algorithm="fedavg", rounds=work.rounds, device=device, **local
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mlp", "dropout", "cnn", "lstm"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    clock = process_time if (arguments.threads, arguments.device) == (1, "cpu") else perf_counter  # steadier
    for run in (plain_loop, ours):  # imports
        run(Workload(**vars(workload("mlp", arguments.data_dir)) | {"rounds": 1}), arguments.device)
    print(f"Rounds a second on {arguments.threads} thread(s)\n{'':8}{'plain':>9}{'evenfed':>9}{'ratio':>7}")
    for name in arguments.names:
        work, seconds = workload(name, arguments.data_dir), []
        for run in (plain_loop, ours) * arguments.repeats:
            started = clock()
            run(work, arguments.device)
            seconds.append(clock() - started)
        plain, evenfeds = work.rounds / np.median(seconds[::2]), work.rounds / np.median(seconds[1::2])
        ratio = np.median(np.divide(seconds[::2], seconds[1::2]))  # by pairs, so that a drift in pace cancels
        print(f"{name:8}{plain:9.3g}{evenfeds:9.3g}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
