"""Modules that came with a vocabulary of their own."""

from torch import nn

from evenfed.data.encoder import Encoder
from evenfed.data.keywords import TOKENISE
from evenfed.errors import InputError


def refuse_other_vocabulary(module: nn.Module, encoder: Encoder) -> None:
    """Our token numbers would pick the vectors of other words. A table of our size was made for them."""
    tables = [layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
    if not (encoder.vocabulary and tables) or any(one.num_embeddings == encoder.tokens for one in tables):
        return
    words = max(tables, key=lambda table: table.num_embeddings)
    is_loaded = any(hasattr(layer, "get_input_embeddings") for layer in module.modules())
    if is_loaded or not words.weight.requires_grad:
        raise InputError(
            f"X is raw text, but the module has a vocabulary of its own, of {words.num_embeddings:,} tokens. "
            f"Tokenise with the model's tokenizer: Federation.from_arrays({TOKENISE}, y, clients)."
        )
