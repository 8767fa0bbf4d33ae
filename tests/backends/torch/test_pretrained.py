"""A Hugging Face model with LoRA adapters, built small from its configuration so that nothing is fetched."""

import numpy as np
import pytest
import torch

import evenfed

pytestmark = pytest.mark.long


def build(seed=0):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20_000, initializer_range=0.2, **sizes)
    base = transformers.BertForSequenceClassification(config).eval()  # as `from_pretrained` leaves it
    return peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS"))


def test_adapters_learn_and_only_they_are_stored(tmp_path):
    module, random = build(), np.random.default_rng(0)
    ids, y = random.integers(10, 20, (300, 6)), random.integers(2, size=300)
    ids[:, 1] = 5 + y
    encoding = pytest.importorskip("transformers").BatchEncoding
    X = encoding({"input_ids": ids.tolist(), "attention_mask": [[1] * 5 + [0]] * 300}, tensor_type="pt")
    data = evenfed.Federation.from_arrays(X, y, np.arange(300) % 3)
    run = evenfed.train(
        data, model=module, algorithm="fedavg", optimizer="adamw", lr=0.02, rounds=10, out=tmp_path
    )
    assert run.summary["test"]["worst"] > 90
    assert (tmp_path / "model.safetensors").stat().st_size < 20_000 * 32 * 4 / 50
    again = evenfed.load(tmp_path, model=build())
    merged = again.model.merge_and_unload()(**X).logits.softmax(dim=1).detach().numpy()
    assert again.predict_proba(X) == pytest.approx(merged, abs=1e-4)
    assert np.array_equal(again.predict_proba(X), run.predict_proba(X))
    with pytest.raises(evenfed.InputError, match="frozen base"):
        evenfed.load(tmp_path, model=build(seed=1))
    with pytest.raises(evenfed.InputError, match="tokenizer"):
        evenfed.train(evenfed.Federation.from_arrays(["a", "b"] * 5, [0, 1] * 5, [0] * 10), model=module)
