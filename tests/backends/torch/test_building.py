import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

from evenfed.backends.torch import build_model, restore_model
from evenfed.backends.torch.glove import read_glove
from evenfed.data.encoder import Encoder
from evenfed.data.schema import Inputs, Schema
from evenfed.errors import InputError
from evenfed.options.train import LearningOptions
from evenfed.tasks.classification import Classification
from tests.backends.torch.cases import Counting, Tied, backend_for, federation, mlp, one_round, seeded

WORDS = ("<padding>", "<unknown>", "bad", "good", "rare")


def encoder_of(shape, classes=3, kind="array", vocabulary=()):
    task = Classification(tuple(range(classes)))
    return Encoder(Schema(kind), "shaped", True, shape, task, vocabulary=vocabulary, tokens=len(vocabulary))


def built(name, encoder, **options):
    return build_model(name, encoder, LearningOptions(**options))


def outputs(model, values, vector=None):
    inputs = Inputs(np.asarray(values), np.empty((len(values), 0), np.int32))
    return model.outputs(model.initial() if vector is None else vector, inputs)


@pytest.fixture
def glove(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("the 0 0 1\ngood 1 2 3\ngood . . 9 9 9\nbad -1 -2 0.5\n")
    return path


def test_hidden_reaches_the_papers_shapes(glove):
    assert built("cnn", encoder_of((784,), 62), hidden="32,64,2048").trainable == 6_603_710  # as in LEAF
    characters = encoder_of((80,), 80, "characters", tuple(map(str, range(80))))
    layers = 4 * 256 * (8 + 256 + 2) + 4 * 256 * (256 + 256 + 2)
    assert built("lstm", characters, hidden="8,256,256").trainable == 80 * 8 + layers + 257 * 80
    sentiment = built("lstm", encoder_of((25,), 2, "words", WORDS), hidden="100,100,dense30", glove=glove)
    assert sentiment.trainable == 400 * (3 + 100 + 2) + 400 * 202 + 101 * 30 + 31 * 2


def test_word_vectors_are_frozen_saved_and_not_needed_again(glove):
    encoder = encoder_of((3,), 2, "words", WORDS)
    model = built("lstm", encoder, glove=glove, seed=4)
    tensors = model.to_tensors(model.initial())
    assert tensors["embedding.weight"].tolist() == [[0, 0, 0], [0, 0, 0], [-1, -2, 0.5], [1, 2, 3], [0, 0, 0]]
    glove.unlink()
    again = restore_model(json.loads(json.dumps(model.spec)), encoder)
    rows = [[2, 3, 0], [3, 1, 4]]
    np.testing.assert_array_equal(outputs(again, rows, again.from_tensors(tensors)), outputs(model, rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the 1 2\ngood 1\n", 'line 2: "good" is not followed by 2 numbers'),
        ("the 1 2\nbad 1 x\n", "line 2"),
        ("the 1 2\nbad 1 nan\n", "line 2"),
        ("the 1 2\n", "none of the data's words"),
        (None, "cannot be read"),
    ],
)
def test_a_broken_glove_file_is_named(tmp_path, text, message):
    path = tmp_path / "glove.txt"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=f"glove.txt.*{message}"):
        read_glove(path, WORDS)


def test_the_lstm_reads_the_last_word_and_not_the_padding_after_it():
    model = built("lstm", encoder_of((4,), 2, "words", WORDS))
    padded, longer = outputs(model, [[2, 3, 0, 0], [2, 3, 4, 0]])
    np.testing.assert_allclose(padded, outputs(model, [[2, 3]])[0], atol=1e-6)
    assert np.abs(padded - longer).max() > 1e-4


def test_the_cnn_sees_the_same_image_in_every_layout():
    images = np.random.default_rng(0).normal(size=(2, 3, 9, 9)).astype(np.float32)

    def seen(rows):
        return outputs(built("cnn", encoder_of(rows.shape[1:])), rows)

    np.testing.assert_allclose(seen(images.transpose(0, 2, 3, 1).copy()), seen(images), atol=1e-5)
    for grey in (images[:, 0], images[:, 0].reshape(2, 81), images[:, 0, :, :, None]):
        np.testing.assert_allclose(seen(grey.copy()), seen(images[:, :1].copy()), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("cnn", {}, r"a row has shape \(5,\)"),
        ("cnn", {"hidden": "8"}, "such as 32,64,2048"),
        ("mlp", {"hidden": "8,wide"}, '"wide" is not one'),
        ("mlp", {"hidden": "0"}, '"0" is not one'),
        ("mlp", {"hidden": "60000,60000"}, "limit is 500,000,000"),
        ("lstm", {"hidden": "dense8"}, "each LSTM's width"),
        ("logistic", {"hidden": "8"}, "does not apply"),
        ("mlp", {"glove": "x.txt"}, "needs --model lstm"),
        ("mpl", {}, 'Did you mean "mlp"'),
        ("mlp", {"device": "cuda:99"}, '"cuda:99" is not there'),
        ("mlp", {"device": "tpu"}, 'cannot be "tpu"'),
        ("mlp", {"loss": nn.CrossEntropyLoss}, "loss= takes a function"),
        ("mlp", {"loss": nn.CrossEntropyLoss(reduction="sum")}, "must be a mean"),
        ("no_such_package:build", {}, "cannot be imported"),
        ("json:lodas", {}, 'Did you mean "loads"'),
        ("json:loads", {}, "failed to make a module"),
        ("os:getcwd", {}, "not str"),
        (nn.ReLU(), {}, "no parameter to train"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(model, options, message):
    with pytest.raises(InputError, match=message):
        built(model, encoder_of((5,)), **options)


def test_a_factory_in_the_current_folder_gets_what_it_names_and_follows_the_seed(tmp_path, monkeypatch):
    (tmp_path / "own_nets.py").write_text(
        "from torch import nn\n"
        "def sized(outputs, input_shape): return nn.Linear(input_shape[0], outputs)\n"
        "def fixed(): return nn.Linear(5, 3, bias=False)\n"
    )
    monkeypatch.chdir(tmp_path)
    path, encoder = list(sys.path), encoder_of((5,))
    first, same, other = (built("own_nets:sized", encoder, seed=seed).initial() for seed in (1, 1, 2))
    assert (len(first), built("own_nets.py:fixed", encoder).size, sys.path) == (18, 15, path)
    assert (first == same).all()
    assert (first != other).all()
    del sys.modules["own_nets"]


@pytest.mark.parametrize("spec", [{"name": "module", "factory": "planted:run"}, {"name": "planted:run"}])
def test_restoring_never_imports_what_a_folder_names(spec, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"Pass it again|There is no model"):
        restore_model(spec, encoder_of((5,)))
    assert not (tmp_path / "imported").exists()


def awkward(seed):
    def make():
        base = seeded(lambda: nn.Linear(5, 5)).requires_grad_(False)
        module = nn.Sequential(base, nn.BatchNorm1d(5), Counting(seed), Tied())
        module.register_buffer("mask", torch.tensor([0, -torch.inf]))
        module.register_buffer("unsaved", torch.rand(2), persistent=False)
        return module

    return seeded(make, seed)


def test_tensors_hold_all_but_the_frozen_base_so_that_a_fresh_module_predicts_the_same():
    backend = backend_for(awkward(7))
    model, reports = backend.model, one_round(backend, batch_size=4)
    vector = np.concatenate([model.initial()[: model.trainable] - reports.updates[0], reports.statistics[0]])
    tensors = model.to_tensors(vector)
    assert model.size - model.trainable == 10
    assert set(tensors) == {*awkward(7).state_dict(), "unsaved"} - {"0.weight", "0.bias", "3.two.weight"}
    assert (tensors["2.seen"].dtype, tensors["2.seen"].tolist()) == (np.int32, [[7], [7]])
    assert tensors["1.num_batches_tracked"].shape == ()

    again = restore_model(model.spec, backend.data.encoder, awkward(8))
    loaded = again.from_tensors(tensors)
    np.testing.assert_array_equal(
        *(m.outputs(v, backend.data.inputs) for m, v in [(again, loaded), (model, vector)])
    )
    assert again.export(loaded)[2].seen.tolist() == [[7], [7]]


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (mlp(outputs=4), r'"2.weight" has shape \(3, 6\) in the saved model, but \(4, 6\)'),
        (mlp(nn.PReLU()), 'saved model has no "1.weight"'),
        (mlp()[:1], 'module has no "2.weight"'),
    ],
)
def test_another_module_than_the_saved_one_is_refused(module, message):
    saved = built(mlp(), encoder_of((5,)))
    with pytest.raises(InputError, match=message):
        restore_model(saved.spec, encoder_of((5,)), module).from_tensors(saved.to_tensors(saved.initial()))


class Answering(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.inner, self.wrap = mlp(), wrap

    def forward(self, x):
        return self.wrap(self.inner(x))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: mlp().double(),
        lambda: torch.jit.script(mlp()),
        lambda: Answering(lambda scores: (scores, None)),
        lambda: Answering(lambda scores: {"loss": None, "logits": scores}),
        lambda: Answering(lambda scores: scores[:, :, None, None]),
        lambda: mlp().eval(),
    ],
    ids=["float64", "scripted", "tuple", "mapping", "spare axes", "in eval mode"],
)
def test_other_forms_of_a_module_train_alike(make):
    expected = one_round(backend_for(mlp()), batch_size=4).updates
    np.testing.assert_allclose(one_round(backend_for(make()), batch_size=4).updates, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.LazyLinear(6), nn.LazyBatchNorm1d(), nn.LazyLinear(3)),
        lambda: nn.utils.weight_norm(nn.Linear(5, 3)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 3)),
        lambda: mlp().bfloat16(),
        lambda: mlp(nn.BatchNorm1d(6, track_running_stats=False)),
    ],
    ids=["lazy", "weight norm", "spectral norm", "bfloat16", "no running statistics"],
)
def test_unusual_layers_learn_and_export(make):
    backend = backend_for(seeded(make))
    model, before = backend.model, one_round(backend, epochs=5, batch_size=11)
    vector = model.initial()
    vector[: model.trainable] -= before.updates[0]
    assert one_round(backend, model=vector).losses[0] < before.losses[0]
    assert model.to_tensors(vector).keys() == model.export(vector).state_dict().keys()


def test_whole_numbers_reach_a_module_in_a_type_that_it_takes():
    counts = np.arange(10, dtype=np.uint8).reshape(2, 5)
    expected = mlp()(torch.tensor(counts).float()).detach()
    np.testing.assert_allclose(outputs(built(mlp(), encoder_of((5,))), counts), expected, atol=1e-6)
    bag = seeded(lambda: nn.EmbeddingBag(10, 3))
    expected = bag(torch.tensor(counts).long()).detach()
    np.testing.assert_allclose(outputs(built(bag, encoder_of((5,))), counts), expected, atol=1e-6)


def test_a_module_may_have_outputs_for_labels_that_have_no_rows():
    data = federation()
    gapped = type(data)(**{**vars(data), "learning_task": Classification((0, 1, 4))})
    backend, module = backend_for(mlp(outputs=5), gapped), mlp(outputs=5)
    expected = module(torch.tensor(backend.data.inputs.values))[:, [0, 1, 4]].detach()
    np.testing.assert_allclose(outputs(backend.model, backend.data.inputs.values), expected, atol=1e-6)
