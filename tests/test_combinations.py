"""Each mix of task, model, privacy, validation and back end trains or is refused, as the reference says."""

import re
import shutil
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.engine.loop import Engine
from evenfed.exchange.secure import Masked

PAGE = Path(__file__).parents[1] / "docs/reference/combinations.md"
TRAINING, HELD_OUT = ("a", "b", "c"), ("x", "y", "z")
ROWS = 100  # of each client
SCHEMA = """\
columns.age = { min = -2, max = 2 }
columns.ward.values = ["east", "west"]
columns.ill.values = ["no", "yes"]
columns.grade.values = ["high", "low", "middle"]
columns.cost = { min = 0, max = 200 }
columns.days = { min = 0, max = 1000 }
columns.visits = { min = 0, max = 100 }
"""
OUTCOMES = {
    "two classes": {"target": "ill"},
    "three classes": {"target": "grade"},
    "regression": {"target": "cost"},
    "survival": {"target": "days", "event": "died"},
    "count": {"target": "visits", "exposure": "years"},
}
GUESSES = {"two classes": 50, "three classes": 35, "regression": 25}  # where a private run gives none
# The keys of the rest are the page's words.
MODELS = {
    "a linear model": {},
    "trees": {"model": "trees", "set": {"trees": 4, "depth": 2, "bins": 16}},
    "--model auto": {"model": "auto"},
    "a network": {"model": "mlp", "hidden": 8, "lr": 0.1, "batch_size": 20},
}
SUMS = {"plain sums": {}, "--secure": {"secure": True}}
NOISE = {
    "no noise": {},
    "--epsilon for rows": {"epsilon": 100},
    "--epsilon for clients": {"epsilon": 100, "privacy_unit": "client"},
}
VALIDATIONS = {
    "one split": {},
    "--folds K": {"folds": 2},
    "--folds clients": {"folds": "clients"},
    "--holdout-clients": {"holdout_clients": HELD_OUT},
}
HERE, SITES, REHEARSAL = BACKENDS = "one process", "sites", "--backend flower"
# How a refusal names each choice.
NAMED = {
    "survival": "survival",
    "count": "count",
    "trees": "trees",
    "a network": "PyTorch",
    "--secure": "--secure",
    "--epsilon for rows": "--epsilon",
    "--epsilon for clients": "--epsilon|--privacy-unit client",
    "--folds K": "--folds",
    "--folds clients": "--folds",
    "--holdout-clients": "--holdout-clients",
    SITES: "Flower",
    REHEARSAL: "Flower",
}


class Cell(NamedTuple):
    task: str
    model: str
    sums: str
    noise: str
    validation: str
    backend: str

    def __str__(self):
        return "/".join(self).replace("--", "").replace(" ", "_")


def forbidden_pairs():
    lines = [line.replace("`", "") for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    (_, *columns), *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    known = {"other tasks and models", *OUTCOMES, *MODELS, *SUMS, *NOISE, *VALIDATIONS, *BACKENDS}
    pairs = []
    for names, *answers in rows:
        assert known >= {*names.split(", "), *columns} and {"yes", "no", ""} >= set(answers), names
        refused = [column for column, answer in zip(columns, answers, strict=True) if answer == "no"]
        assert names != "other tasks and models" or not refused
        pairs += product(names.split(", "), refused)
    return pairs


def covering(cells):
    """A few of the cells, in which any two choices meet that meet at all."""
    left, chosen = {pair for cell in cells for pair in combinations(cell, 2)}, []
    while left:
        chosen.append(max(cells, key=lambda cell: len(left.intersection(combinations(cell, 2)))))
        left -= set(combinations(chosen[-1], 2))
    return chosen


FORBIDDEN = forbidden_pairs()
CAUSES = {
    Cell(*cell): [pair for pair in FORBIDDEN if set(pair) <= set(cell)]
    for cell in product(OUTCOMES, MODELS, SUMS, NOISE, VALIDATIONS, BACKENDS)
}
WORKING = [cell for cell, causes in CAUSES.items() if not causes]
QUICK = covering(WORKING)


def patients(task, names):
    """Age and ward all but decide each outcome, alike at every site."""
    each = ROWS if len(names) <= len(TRAINING + HELD_OUT) else 10
    random, count = np.random.default_rng(0), each * len(names)
    age, is_east = random.uniform(-2, 2, count).round(2), random.random(count) < 0.5
    risk = age + is_east - 0.5 + random.normal(0, 0.1, count)
    years = random.uniform(1, 2, count).round(2)
    table = {
        "site": np.repeat(names, each),
        "age": age,
        "ward": np.where(is_east, "east", "west"),
        "ill": np.where(risk > 0, "yes", "no"),
        "grade": np.array(["low", "middle", "high"])[np.digitize(risk, [-0.7, 0.7])],
        "cost": (100 + 20 * risk).round(2),
        "days": (50 * np.exp(-risk)).round(2),
        "died": (random.random(count) < 0.8).astype(int),
        "visits": random.poisson(2 * years * np.exp(risk)),
        "years": years,
    }
    return pl.DataFrame(table).select("site", "age", "ward", *OUTCOMES[task].values())


def names_of(cell):
    if cell.noise == "--epsilon for clients" and cell.backend == HERE:  # whole clients are tested
        return tuple(f"phone {number}" for number in range(50))
    return TRAINING + HELD_OUT * (cell.validation == "--holdout-clients")


def linear_model(task):
    return "logistic" if "classes" in task else "linear"


def options_of(cell, folder):
    options = {"model": linear_model(cell.task), "rounds": 6, "threads": 1, "report": False}
    options |= OUTCOMES[cell.task] | MODELS[cell.model] | SUMS[cell.sums] | NOISE[cell.noise]
    if "epsilon" in options:
        unused = {one["target"] for one in OUTCOMES.values()} - {options["target"]}
        lines = [line for line in SCHEMA.splitlines() if re.split(r"[. ]", line)[1] not in unused]
        (folder / "schema.toml").write_text("\n".join(lines))
        options |= {"schema": folder / "schema.toml", "rounds": 20}
    return options | VALIDATIONS[cell.validation] | {"out": folder / "run"}


def train(cell, folder, monkeypatch, policy="min_rows = 1\ntrees_require_secure = false"):
    folder.mkdir()
    rows, options = patients(cell.task, names_of(cell)), options_of(cell, folder)
    if cell.backend == HERE:
        return evenfed.train(rows, client="site", **options)
    from tests.sites.fakes import Hospitals, deployed_here

    for module in ("grid", "quorum"):
        monkeypatch.setattr(f"evenfed.sites.{module}.sleep", lambda _: None)
    if cell.backend == REHEARSAL:
        monkeypatch.setattr("evenfed.deploy.rehearsal._deployed", deployed_here)
        return evenfed.train(rows, client="site", backend="flower", **options)
    hospitals = Hospitals(folder, names_of(cell), rows.to_dicts())
    hospitals.set_policy(policy)
    return hospitals.train(round_timeout=3600, **options)


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """Private runs draw no noise, so that they can be compared, and sample clients alike each time."""
    random = np.random.default_rng(0)
    monkeypatch.setattr("evenfed.privacy.noise._normal", np.zeros)
    monkeypatch.setattr("evenfed.privacy.noise._words", lambda count: random.integers(0, 2**64, count, "u8"))
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(Engine, "__init__", lambda *_: pytest.fail("Training has begun."))


@pytest.fixture(scope="module")
def plain_runs():
    """Summaries of one process without --secure, by cell."""
    return {}


@pytest.mark.parametrize(("task", "backend"), list(product(OUTCOMES, BACKENDS)))
def test_the_rest_is_refused_before_training_with_a_cause_and_a_remedy(
    task, backend, tmp_path, monkeypatch, untrained
):
    refused = [cell for cell, causes in CAUSES.items() if causes and {task, backend} <= set(cell)]
    assert refused
    for cell in refused:
        with pytest.raises(evenfed.InputError) as caught:
            train(cell, tmp_path / "cell", monkeypatch)
        said = str(caught.value)
        assert any(all(re.search(NAMED[one], said) for one in pair) for pair in CAUSES[cell]), (cell, said)
        assert re.fullmatch(r".+\. (Leave|Use|Train) .+\.", said), (cell, said)
        assert not list(tmp_path.glob("cell/run/*")), cell
        shutil.rmtree(tmp_path / "cell")


@pytest.mark.parametrize("model", ["trees", "--model auto"])
def test_sites_with_the_default_policy_refuse_trees_without_secure(model, tmp_path, monkeypatch, untrained):
    cell = Cell("two classes", model, "plain sums", "no noise", "one split", SITES)
    with pytest.raises(evenfed.InputError, match=r"forbids boosted trees .*: pass --secure, or leave out"):
        train(cell, tmp_path / "cell", monkeypatch, policy="min_rows = 5")


def test_an_uncovered_task_is_named_before_a_schema_is_asked_for(tmp_path):
    rows = patients("survival", TRAINING)
    with pytest.raises(evenfed.InputError, match="does not cover the task survival"):
        evenfed.train(evenfed.read(rows, client="site", **OUTCOMES["survival"]), epsilon=1)
    from tests.sites.fakes import Hospitals

    with pytest.raises(evenfed.InputError, match="does not cover the task survival"):
        Hospitals(tmp_path, TRAINING, rows.to_dicts()).train(epsilon=1, **OUTCOMES["survival"])


def train_structured(**options):
    loss = pytest.importorskip("torch").nn.BCEWithLogitsLoss()
    X = np.random.default_rng(0).normal(size=(120, 2))
    rows = evenfed.Federation.from_arrays(X, X > 0, np.repeat(TRAINING + HELD_OUT, 20))
    return evenfed.train(rows, loss=loss, rounds=4, lr=0.5, threads=1, **options).summary


@pytest.mark.parametrize(
    "options",
    [
        {"model": "auto", "folds": "clients"},
        {"model": "mlp", "hidden": 8, "secure": True, "folds": 2, "holdout_clients": HELD_OUT},
    ],
    ids=["linear", "network"],
)
def test_a_structured_target_is_validated_too(options):
    summary = train_structured(**options)
    assert summary["folds"] == options["folds"] and len(figures(summary)) == 1 + ("secure" in options)
    assert all(loss < 0.8 * guess for loss, guess in figures(summary))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (MODELS["trees"], r"trees needs one label or number in each row\. Use --model linear"),
        (NOISE["--epsilon for rows"], r"does not cover the task structured\. Train without it"),
        (NOISE["--epsilon for clients"], r"does not cover the task structured\. Train without it"),
    ],
)
def test_a_structured_target_is_refused_by_trees_and_under_epsilon(options, message, untrained):
    with pytest.raises(evenfed.InputError, match=message):
        train_structured(**options)


def assert_honours_every_choice(cell, summary):
    options, linear = NOISE[cell.noise] | VALIDATIONS[cell.validation], linear_model(cell.task)
    models = {"a linear model": [linear], "trees": ["trees"], "a network": ["mlp"]}
    assert summary["model"] in models.get(
        cell.model, [linear, *["trees", "blend"] * ("epsilon" not in options)]
    )
    assert summary["data"]["task"] == ("classification" if "classes" in cell.task else cell.task)
    assert (summary["backend"] == "flower") == (cell.backend != HERE)
    assert summary["folds"] == options.get("folds")
    if "folds" in options:
        assert [one["test"] for one in summary["clients"]] == [ROWS] * len(TRAINING)
    unseen = summary["unseen"]["clients"] if summary["unseen"] else []
    assert tuple(one["client"] for one in unseen) == options.get("holdout_clients", ())
    privacy = summary["privacy"] and (summary["privacy"]["epsilon"], summary["privacy"]["unit"])
    assert privacy == ((100, options.get("privacy_unit", "row")) if "epsilon" in options else None)
    assert not summary["stopped"] and not summary["faults"]


def figures(summary):
    """The mean score and that of guessing, of the clients that trained and of any held out."""
    parts = filter(None, (summary, summary["unseen"]))
    return [(part["test"]["mean"], part["no_skill"] and part["no_skill"]["mean"]) for part in parts]


def assert_predicts(cell, folder):
    rows = patients(cell.task, TRAINING)
    predicted, target = evenfed.load(folder).predict(rows), rows[OUTCOMES[cell.task]["target"]].to_numpy()
    if "classes" in cell.task:
        assert np.mean(predicted == target) > 0.6
    else:
        assert np.corrcoef(predicted, -np.log(target) if cell.task == "survival" else target)[0, 1] > 0.6


@pytest.mark.parametrize(
    "cell", [pytest.param(cell, marks=[] if cell in QUICK else pytest.mark.long) for cell in WORKING], ids=str
)
def test_a_combination_learns_what_one_plain_process_does(cell, tmp_path, monkeypatch, plain_runs):
    if cell.model == "a network":
        pytest.importorskip("torch")
    masked, lift = [], Masked.lift
    monkeypatch.setattr(Masked, "lift", lambda self, terms: masked.extend(terms) or lift(self, terms))
    summary = train(cell, tmp_path / "cell", monkeypatch).summary
    assert bool(masked) == (cell.sums == "--secure")
    assert_honours_every_choice(cell, summary)
    for folder in (tmp_path / "cell/run", *[tmp_path / "cell/a/runs/run"] * (cell.backend == SITES)):
        assert_predicts(cell, folder)
    for score, guess in figures(summary):
        guess = guess or GUESSES[cell.task]
        assert score < 0.9 * guess if cell.task in ("regression", "count") else score > guess + 15
    # Under --epsilon, secure sums share the noise, and steps are sized by it.
    plain = cell._replace(sums="plain sums" if cell.noise == "no noise" else cell.sums, backend=HERE)
    if plain not in plain_runs:
        plain_runs[plain] = (
            summary if plain == cell else train(plain, tmp_path / "plain", monkeypatch).summary
        )
    assert np.array(figures(summary), float) == pytest.approx(
        np.array(figures(plain_runs[plain]), float), rel=1e-3, nan_ok=True
    )
