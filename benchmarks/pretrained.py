"""A pretrained text model with LoRA adapters: FedAvg against the same recipe on pooled rows.

The task is the topic of a quotation from Debian's `fortunes`, and clients differ in their mix of topics.
Both sides start from one module, and make the same number of passes over the same training rows, with the
same optimiser, step and batch size. The pooled side is a plain PyTorch loop. It needs transformers and peft.

python benchmarks/pretrained.py [--seeds N ...] [--passes N] [--device cuda]
"""

import argparse
import copy
import resource
import tempfile
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import evenfed

TOPICS = ("computers", "definitions", "men-women", "politics", "science", "songs-poems")
TOKENS, BATCH = 24, 16


def quotations(folder: Path) -> tuple[list[str], np.ndarray]:
    """Each text once, so that no test row is also a training row."""
    found = {
        " ".join(text.split()): label
        for label, topic in enumerate(TOPICS)
        for text in (folder / topic).read_text(errors="replace").split("\n%\n")
        if text.strip()
    }
    return list(found), np.array(list(found.values()))


def with_adapters(name: str, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    base = AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(TOPICS))
    return get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))


def pooled(module: Any, X: Any, y: np.ndarray, train: np.ndarray, test: np.ndarray, given: Any) -> np.ndarray:
    """The labels that it predicts for the test rows."""
    module, labels = copy.deepcopy(module).to(given.device).train(), torch.tensor(y, device=given.device)

    def logits(rows: torch.Tensor) -> torch.Tensor:
        return module(**{key: values[rows].to(given.device) for key, values in X.items()}).logits

    optimiser = torch.optim.AdamW(
        [one for one in module.parameters() if one.requires_grad], given.lr, weight_decay=0
    )
    for _ in range(given.passes):
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(BATCH):
            optimiser.zero_grad()
            functional.cross_entropy(logits(rows), labels[rows]).backward()
            optimiser.step()
    module.eval()
    with torch.no_grad():
        return torch.cat([logits(rows).argmax(dim=1) for rows in torch.tensor(test).split(64)]).cpu().numpy()


def measure(given: Any, seed: int) -> dict[str, float]:
    texts, y = quotations(given.fortunes)
    X = AutoTokenizer.from_pretrained(given.model)(
        texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    rows = np.random.default_rng(seed).permutation(len(y))[: given.train + given.test]
    X, y = {key: values[rows] for key, values in X.items()}, y[rows]
    train, test = np.split(np.arange(len(y)), [given.train])
    clients = evenfed.partition(y, given.clients, dirichlet=given.dirichlet, seed=seed)
    data = evenfed.Federation.from_arrays(X, y, clients, split=["train"] * len(train) + ["test"] * len(test))
    module = with_adapters(given.model, seed)
    recipe = {"optimizer": "adamw", "lr": given.lr, "batch_size": BATCH, "device": given.device}
    with tempfile.TemporaryDirectory() as folder:
        started = process_time()
        run = evenfed.train(
            data, model=module, algorithm="fedavg", rounds=given.passes, seed=seed, out=folder, **recipe
        )
        found = {"seconds": process_time() - started, "fedavg": run.summary["test"]["pooled"]}
        found["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        found["folder MB"] = sum(path.stat().st_size for path in Path(folder).rglob("*")) / 1e6
        some = {key: values[:32] for key, values in X.items()}
        again = evenfed.load(folder, model=with_adapters(given.model, seed + 1), device=given.device)
        assert np.allclose(again.predict_proba(some), run.predict_proba(some), atol=1e-5)
    started = process_time()
    right = pooled(module, X, y, train, test, given) == y[test]
    commonest = np.bincount(y[train]).argmax()
    return found | {
        "pooled": 100 * right.mean(),
        "pooled seconds": process_time() - started,
        "commonest topic": 100 * np.mean(y[test] == commonest),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--train", type=int, default=1200, help="rows")
    parser.add_argument("--test", type=int, default=2000, help="rows")
    parser.add_argument("--clients", type=int, default=5)
    parser.add_argument("--dirichlet", type=float, default=1.0)
    parser.add_argument("--passes", type=int, default=8, help="rounds, and epochs on pooled rows")
    parser.add_argument("--lr", type=float, default=4e-3)
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    for seed in given.seeds:
        print(f"seed {seed}:", ", ".join(f"{key} {value:.1f}" for key, value in measure(given, seed).items()))


if __name__ == "__main__":
    main()
