"""A family that the package has never heard of: boosted stumps, whose vector grows. All of it is here."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.engine.fitted import Fitted
from evenfed.engine.learner import Learner
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.model import Model
from evenfed.exchange.request import CohortRequest, Summed
from evenfed.families.family import Family
from evenfed.packing import message, pack
from evenfed.registry import FAMILIES
from tests.runs.helpers import bits, interrupted_after

CUTS = np.linspace(-1.5, 1.5, 13)


class Stumps(Model):
    """Each stump is a column, a cut, and the outputs below and above the cut."""

    def __init__(self, encoder):
        self.spec = {"name": "stumps", "family": "stumps"}
        self.columns, self.width = encoder.shape[0], encoder.task.outputs

    def accepts(self, vector):
        return len(vector) % (2 + 2 * self.width) == 0

    def initial(self):
        return np.empty(0)

    def to_tensors(self, vector):
        return {"stumps": vector.reshape(-1, 2 + 2 * self.width)}

    def from_tensors(self, tensors):
        return tensors["stumps"].ravel()

    def outputs(self, vector, inputs, personal=None, owners=None):
        total = np.zeros((len(inputs.values), self.width))
        for column, cut, *leaves in self.to_tensors(vector)["stumps"]:
            total += np.reshape(leaves, (2, -1))[(inputs.values[:, int(column)] > cut).astype(int)]
        return total.astype(np.float32)


@message
@dataclass
class LeafSums:
    clients: Indexes
    sums: Vector  # (gradient or Hessian, column, cut, side, output)


@message
@dataclass
class SumLeaves(CohortRequest):
    model: Vector
    clients: Indexes

    reply = LeafSums

    def parts(self, setup):
        return {"sums": Summed((2, setup.model.columns, len(CUTS), 2, setup.model.width))}

    def answer(self, backend):
        rows = backend.data.index("train")
        asked = np.repeat(np.isin(backend.roster.everyone, self.clients), backend.roster.rows("train"))
        outputs = backend.part_outputs(self.model, "train", None)[asked].astype(np.float64)
        target, above = (
            backend.data.target[rows[asked]],
            backend.data.inputs.values[rows[asked], :, None] > CUTS,
        )
        derivatives = [backend.loss.gradient(outputs, target), backend.loss.hessian(outputs, target)]
        return LeafSums(self.clients, np.einsum("dro,srck->dckso", derivatives, [~above, above]))


class Boosting(Learner):
    saved = ("model", "done", "round")

    def __init__(self, engine, rounds):
        self.model, self.round, self.done = engine.initial(), 0, False
        self.clients, self.rounds = engine.roster.everyone, rounds

    def requests(self):
        return [SumLeaves(self.model, self.clients)]

    def receive(self, replies, log):
        gradient, hessian = replies[0].sums
        gains = (gradient**2 / (hessian + 1)).sum(axis=(2, 3))
        column, cut = np.unravel_index(gains.argmax(), gains.shape)
        leaves = -0.5 * gradient[column, cut] / (hessian[column, cut] + 1)
        self.model = np.concatenate([self.model, [column, CUTS[cut]], leaves.ravel()])
        self.round += 1
        self.done = self.round == self.rounds


class StumpFamily(Family):
    name, backend, models = "stumps", "numpy", ("stumps",)

    def build(self, model, encoder, options):
        return Stumps(encoder)

    def restore(self, spec, encoder, module, device):
        return Stumps(encoder)

    def auto(self, engine, options):
        engine.run([learner := Boosting(engine, options.rounds or 20)])
        return Fitted(learner.model)


@pytest.fixture(autouse=True)
def table(cli, monkeypatch):
    """The target is high for middling x, which no line can tell."""
    monkeypatch.setitem(FAMILIES, "stumps", StumpFamily())
    draw = np.random.default_rng(0)
    x, z = draw.normal(size=(2, 1000))
    table = pl.DataFrame({"site": draw.choice(list("abc"), 1000), "x": x, "z": z})
    table = table.with_columns(
        ill=np.where(abs(x) < 0.75, "yes", "no"), dose=np.where(abs(x) < 0.75, 9.5, 2.5)
    )
    table.write_csv("rows.csv")
    return table


ROLES = {"client": "site", "target": "ill", "drop": "dose"}


def test_it_learns_what_a_line_cannot_for_both_tasks(table):
    stumps, line = (evenfed.train("rows.csv", model=model, **ROLES) for model in ("stumps", "logistic"))
    assert stumps.summary["test"]["pooled"] > 95 > 70 > line.summary["test"]["pooled"]
    assert stumps.model["stumps"].shape == (20, 6)
    doses = evenfed.train("rows.csv", model="stumps", client="site", target="dose", drop="ill")
    assert np.median(abs(doses.predict("rows.csv") - table["dose"].to_numpy())) < 0.3


def test_the_commands_train_save_load_and_report_it(cli, table):
    flags = ["--client", "site", "--target", "ill", "--drop", "dose", "--model", "stumps", "--no-report"]
    assert cli("train", "rows.csv", *flags, "--out", "run").status == 0
    loaded = evenfed.load("run")
    assert (loaded.summary["model"], loaded.summary["backend"]) == ("stumps", "numpy")
    trained = evenfed.train("rows.csv", model="stumps", **ROLES)
    assert np.array_equal(loaded.predict_proba("rows.csv"), trained.predict_proba("rows.csv"))
    assert (
        pl.read_csv(cli("predict", "run", "rows.csv").out.encode())["prediction"] == table["ill"]
    ).mean() > 0.95
    assert cli("report", "run").status == 0
    assert "stumps" in Path("run/report.html").read_text(encoding="utf-8")


def test_it_resumes_to_the_same_bits():
    evenfed.train("rows.csv", model="stumps", out="whole", **ROLES)
    for stop in (8, None):
        with interrupted_after(stop) as done, suppress(KeyboardInterrupt):
            evenfed.train("rows.csv", model="stumps", out="broken", resume=True, **ROLES)
    assert len(done) == 20 - 8 + 1
    assert bits("broken") == bits("whole")


def test_sites_grow_the_same_stumps(tmp_path):
    from tests.sites.fakes import rehearse

    data = evenfed.read("rows.csv", **ROLES)
    at_sites, here = rehearse(data, tmp_path / "sites", model="stumps"), evenfed.train(data, model="stumps")
    np.testing.assert_allclose(at_sites.model["stumps"], here.model["stumps"], atol=1e-6)


def test_a_new_process_reads_the_requests_of_a_family_that_is_only_named():
    script = (
        "import sys; from evenfed.registry import FAMILIES; from evenfed.sites.messages import read_message;"
        f"FAMILIES['stumps'] = '{__name__}:StumpFamily'; print(read_message(sys.stdin.buffer.read()).clients)"
    )
    payload, root = pack(SumLeaves(np.empty(0), np.array([3]))), Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], input=payload, cwd=root).strip() == b"[3]"


@pytest.mark.parametrize(("function", "options"), [("train", {"algorithm": "fedavg"}), ("contribute", {})])
def test_what_needs_local_steps_says_so(function, options):
    with pytest.raises(evenfed.InputError, match="--model stumps takes no local steps"):
        getattr(evenfed, function)("rows.csv", model="stumps", **ROLES, **options)


def test_a_version_without_the_family_says_so(monkeypatch):
    evenfed.train("rows.csv", model="stumps", out="run", rounds=1, **ROLES)
    monkeypatch.delitem(FAMILIES, "stumps")
    with pytest.raises(evenfed.InputError, match=r'family "stumps".*Upgrade'):
        evenfed.load("run")
