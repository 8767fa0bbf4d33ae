"""The built-in networks. Each takes the layer widths that `--hidden` gives."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from evenfed.data.encoder import PADDING, Encoder
from evenfed.errors import InputError, unknown_model

NETWORKS = ("mlp", "cnn", "lstm")
MAX_PARAMETERS = 500_000_000
MAX_WIDTH = 65_536
_MOST_CHANNELS = 4  # how the last axis of an image is told from its width


def input_shape(encoder: Encoder) -> tuple[int, ...]:
    return (encoder.shape[0] + encoder.levels,) if encoder.levels else tuple(encoder.shape)


def default_widths(name: str, encoder: Encoder, frozen_vectors: bool) -> tuple[str, ...]:
    if name == "lstm":
        return ("16", "64") if encoder.tokens and not frozen_vectors else ("64",)
    return ("8", "16", "64") if name == "cnn" else ("64",)


def built_in(spec: Mapping[str, Any], encoder: Encoder) -> nn.Module:
    with torch.device("meta"):
        size = sum(tensor.numel() for tensor in _network(spec, encoder).parameters())
    if size > MAX_PARAMETERS:
        raise InputError(
            f"This {spec['name']} would have {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Pass smaller widths to --hidden."
        )
    return _network(spec, encoder)


def _network(spec: Mapping[str, Any], encoder: Encoder) -> nn.Module:
    name, hidden = str(spec.get("name")), [str(entry) for entry in spec.get("hidden", ())]
    shape, outputs = input_shape(encoder), encoder.task.outputs
    if name not in (known := (*encoder.task.losses, *NETWORKS)):
        raise unknown_model(name, known)
    if name == "lstm":
        return Lstm(encoder, int(spec.get("word_vectors", 0)), hidden)
    if name == "cnn":
        return Cnn(shape, widths(hidden), outputs)
    if name == "mlp":
        return mlp(math.prod(shape), widths(hidden), outputs)
    linear = nn.Linear(math.prod(shape), encoder.task.loss(name).width(outputs))
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


def widths(hidden: Sequence[str]) -> list[int]:
    """`--hidden` as numbers."""
    for entry in hidden:
        if not (entry.isdecimal() and len(entry) < 9 and 1 <= int(entry) <= MAX_WIDTH):
            raise InputError(
                f'--hidden takes widths from 1 to {MAX_WIDTH:,}, such as 64,32. "{entry}" is not one.'
            )
    return [int(entry) for entry in hidden]


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Dense layers with a ReLU between them."""
    layers: list[nn.Module] = []
    for narrow, wide in pairwise([inputs, *hidden]):
        layers += [nn.Linear(narrow, wide), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear([inputs, *hidden][-1], outputs))


class Cnn(nn.Module):
    """5 × 5 convolutions, each with 2 × 2 pooling, for all widths but the last, which is a dense layer's."""

    def __init__(self, shape: tuple[int, ...], hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        if len(hidden) < 2:
            raise InputError(
                "--hidden for cnn lists each convolution's channels and then the dense layer's width, "
                "such as 32,64,2048."
            )
        self.channels_last = len(shape) == 3 and shape[2] <= _MOST_CHANNELS < shape[0]
        self.image = _image_shape(shape, self.channels_last)
        channels, height, width = self.image
        layers: list[nn.Module] = []
        for wider in hidden[:-1]:
            # Pooling first gives the same values, and leaves the ReLU a quarter of the work.
            layers += [nn.Conv2d(channels, wider, 5, padding=2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
            channels, height, width = wider, -(-height // 2), -(-width // 2)
        self.convolutions = nn.Sequential(*layers)
        self.dense = mlp(channels * height * width, hidden[-1:], outputs)

    def forward(self, rows: Tensor) -> Tensor:
        images = rows.permute(0, 3, 1, 2) if self.channels_last else rows.reshape(-1, *self.image)
        return self.dense(self.convolutions(images).flatten(1))


def _image_shape(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    if len(shape) == 3:
        return (shape[2], *shape[:2]) if channels_last else shape
    if len(shape) == 2:
        return (1, *shape)
    side = math.isqrt(math.prod(shape))
    if len(shape) == 1 and side > 1 and side * side == shape[0]:
        return 1, side, side
    raise InputError(
        "cnn takes images of shape (H, W), (C, H, W), (H, W, C) or a flat square, "
        f"but a row has shape {shape}. Reshape the rows, or pass --model mlp."
    )


class Lstm(nn.Module):
    """Stacked LSTMs over tokens or steps of numbers; dense layers read the last step that is not padding."""

    def __init__(self, encoder: Encoder, frozen_width: int, hidden: Sequence[str]) -> None:
        """Widths: the embedding's, where one is learned; each LSTM's; then any such as `dense30`."""
        super().__init__()
        dense = widths([entry.removeprefix("dense") for entry in hidden if entry.startswith("dense")])
        recurrent = widths(hidden[: len(hidden) - len(dense)])
        learns_embedding = bool(encoder.tokens) and not frozen_width
        if len(recurrent) < 1 + learns_embedding:
            raise InputError(
                "--hidden for lstm lists the embedding's width and then each LSTM's, such as 8,256,256."
                if learns_embedding
                else "--hidden for lstm lists each LSTM's width here, such as 100,100."
            )
        if not (shape := input_shape(encoder)):
            raise InputError("lstm takes sequences, but each row is a single number. Pass --model mlp.")
        inputs, self.embedding = math.prod(shape[1:]), None
        if encoder.tokens:
            inputs, padding = frozen_width or recurrent.pop(0), PADDING if encoder.vocabulary else None
            self.embedding = nn.Embedding(encoder.tokens, inputs, padding).requires_grad_(learns_embedding)
        self.recurrent = nn.ModuleList(
            nn.LSTM(narrow, wide, batch_first=True) for narrow, wide in pairwise([inputs, *recurrent])
        )
        sizes = [recurrent[-1], *dense, encoder.task.outputs]
        self.dense = nn.Sequential(*(nn.Linear(*pair) for pair in pairwise(sizes)))

    def forward(self, rows: Tensor) -> Tensor:
        steps = rows.reshape(*rows.shape[:2], -1) if self.embedding is None else self.embedding(rows)
        for layer in self.recurrent:
            steps, _ = layer(steps)
        if self.embedding is None or self.embedding.padding_idx is None:
            return self.dense(steps[:, -1])
        present = rows != self.embedding.padding_idx
        last = (present * torch.arange(rows.shape[1], device=rows.device)).amax(dim=1)
        return self.dense(steps[torch.arange(len(rows), device=rows.device), last])
