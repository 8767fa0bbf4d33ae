"""A dict of inputs, which reaches the module by keyword."""

from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import evenfed
from evenfed import Federation, InputError
from tests.backends.torch.cases import Reader, fedavg_step, flat, keywords, seeded
from tests.runs.helpers import interrupted_after

X, Y, CLIENTS, SPLIT = keywords()
STEP = {"algorithm": "fedavg", "rounds": 1, "lr": 0.5, "batch_size": 0, "threads": 1}


def tensors(rows=slice(None)):
    return {
        key: torch.tensor(one[rows]).float() if key == "age" else torch.tensor(one[rows])
        for key, one in X.items()
    }


def train(X=X, **options):
    data = X if isinstance(X, Federation) else Federation.from_arrays(X, Y, CLIENTS, split=SPLIT)
    return evenfed.train(data, **{"model": seeded(Reader)} | STEP | options)


def items(make):
    """A federation of data sets, whose items `make` builds from a row's inputs and target."""

    def of(part):
        owned = {name: np.flatnonzero((name == CLIENTS) & (part == SPLIT)) for name in set(CLIENTS)}
        return {name: [make(tensors(row), Y[row]) for row in rows] for name, rows in owned.items()}

    return Federation.from_datasets(of("train"), validation=of("validation"), test=of("test"))


@pytest.mark.parametrize(
    "given",
    [
        lambda: X,
        lambda: UserDict(tensors()),
        lambda: {key: one.tolist() for key, one in X.items()},
        lambda: X | {"input_ids": X["input_ids"].astype(np.uint8)},
        lambda: items(lambda x, y: (x, y)),
        lambda: items(lambda x, y: x | {"labels": torch.tensor(y)}),
    ],
    ids=["arrays", "a tokenizer's mapping", "lists", "narrow ids", "pairs", "dicts with labels"],
)
def test_a_round_on_a_dict_of_inputs_is_plain_pytorchs(given):
    module, own = seeded(Reader), [(name == CLIENTS) & (SPLIT == "train") for name in ("c000", "c001")]
    losses = [
        functional.cross_entropy(module(**tensors(rows))["logits"], torch.tensor(Y[rows])) for rows in own
    ]
    run = train(given())
    assert flat(run.model) == pytest.approx(fedavg_step(module, losses, (12, 7), 0.5), abs=1e-6)
    expected = run.model(**tensors())["logits"].softmax(dim=1).detach().numpy()
    assert run.predict_proba(given() if isinstance(given(), dict) else X) == pytest.approx(expected, abs=1e-6)


def test_a_stored_run_predicts_rows_of_another_length_and_ignores_other_keys(tmp_path):
    run = train(out=tmp_path, report=False)
    again = evenfed.load(tmp_path, model=Reader())
    padded = X | {key: np.pad(X[key], ((0, 0), (0, 3))) for key in ("input_ids", "attention_mask")}
    assert again.predict_proba(padded | {"text": ["a"]}) == pytest.approx(run.predict_proba(X), abs=1e-6)
    assert again.predict(items(lambda x, y: (x | {"more": 1}, y))).shape == Y.shape
    for rows, said in [
        ({"input_ids": X["input_ids"]}, 'has no "age" and "attention_mask"'),
        (X["input_ids"], "trained on a dict of"),
        (X | {"input_ids": padded["input_ids"]}, "does not fit the data"),
    ]:
        with pytest.raises(InputError, match=said):
            again.predict(rows)


def test_a_run_resumes_only_on_the_same_inputs(tmp_path):
    options = {"rounds": 3, "out": tmp_path, "resume": True, "report": False}
    with interrupted_after(2), pytest.raises(KeyboardInterrupt):
        train(**options)
    with pytest.raises(InputError, match="differs in its rows"):
        train(X | {"age": -X["age"]}, **options)
    assert np.array_equal(flat(train(**options).model), flat(train(rounds=3).model))


@pytest.mark.long
def test_sites_give_what_one_process_gives(tmp_path):
    pytest.importorskip("flwr")
    from tests.sites.fakes import rehearse

    options = {"algorithm": "qfedavg", "rounds": 2, "lr": 0.5, "batch_size": 0}
    run = rehearse(
        Federation.from_arrays(X, Y, CLIENTS, split=SPLIT), tmp_path, model=seeded(Reader), **options
    )
    assert run.predict_proba(X) == pytest.approx(train(**options).predict_proba(X), abs=1e-5)


@pytest.mark.parametrize(
    ("inputs", "options", "said"),
    [
        (X, {"model": "mlp"}, "Built-in models take no dict of inputs"),
        (X, {"model": None}, "Built-in models take no dict of inputs"),
        (X | {"mask": Y}, {}, r"unexpected keyword argument 'mask'.*module\(\*\*inputs\)"),
        (X | {"age": X["age"][1:]}, {}, r'X\["attention_mask"\] has 35 rows, but X\["age"\] has 34'),
        (X | {"input_ids": [[1]] * 34 + [[1, 2]]}, {}, r'X\["input_ids"\] .* Pad them'),
        (X | {"text": ["a"] * 35}, {}, r'X\["text"\] holds text'),
        (X | {"age": 3}, {}, "is a single value"),
        (X | {"age": np.full(35, np.inf)}, {}, r'X\["age"\]\[0\] is infinite'),
        ({0: Y}, {}, "has the key 0"),
        ({}, {}, "no inputs"),
    ],
)
def test_a_dict_that_cannot_be_used_is_refused(inputs, options, said):
    with pytest.raises(InputError, match=said):
        train(inputs, **options)


def test_items_must_have_the_same_inputs():
    with pytest.raises(InputError, match=r"is a: int64 \(2,\), but the first item is a: int64 \(1,\)"):
        Federation.from_datasets({"one": [({"a": [1]}, 0), ({"a": [1, 2]}, 1)]}).features.values[:]


class Pretrained(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.table, self.out = nn.Embedding(tokens, 4, padding_idx=0), nn.Linear(4, 2)

    def forward(self, input_ids):
        return self.out(self.table(input_ids).sum(dim=1))


class FromAHub(Pretrained):
    def get_input_embeddings(self):
        return self.table


def test_raw_text_is_refused_only_for_a_module_with_a_vocabulary_of_its_own():
    texts = Federation.from_arrays(["good day", "bad day"] * 10, [1, 0] * 10, ["a"] * 20)
    frozen = Pretrained(100)
    frozen.table.requires_grad_(False)
    for module in (FromAHub(100), frozen):
        with pytest.raises(InputError, match=r"vocabulary of its own, of 100 tokens.*tokenizer\(texts"):
            train(texts, model=module)
    for module in (seeded(lambda: Pretrained(100)), lambda tokens: FromAHub(tokens)):
        run = train(texts, model=module, rounds=30, optimizer="adamw", lr=0.02, eval_every=0)
        assert run.predict(["bad day", "good day"]).tolist() == [0, 1]
