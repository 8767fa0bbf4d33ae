"""An ONNX graph, built a node at a time."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from evenfed.version import __version__

ML = "ai.onnx.ml"
# Old ones, so that older runtimes load the file. Only text needs the later one, for its patterns.
_OPSET, _TEXT_OPSET, _ML_OPSET = 15, 20, 1
_ROWS = "rows"


class Graph:
    """A value is its name. Any other operand becomes a constant."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._names = (name for number in count() if (name := f"_{number}") not in reserved)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int], about: str) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _element(dtype), [_ROWS, *shape], about))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _element(dtype), [_ROWS, *shape]))

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, kind, *operands, **attributes)[0]

    def several(self, outputs: int, kind: str, *operands: Any, **attributes: Any) -> list[str]:
        """A node with several outputs."""
        names = [next(self._names) for _ in range(outputs)]
        self._nodes.append(helper.make_node(kind, list(map(self._value, operands)), names, **attributes))
        return names

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_element(dtype))

    def beside(self, blocks: Sequence[str]) -> str:
        """Blocks of columns as one."""
        return self.op("Concat", *blocks, axis=1)

    def model(self, about: str, metadata: Mapping[str, str]) -> ModelProto:
        has_text = any(node.op_type == "RegexFullMatch" for node in self._nodes)
        opsets = [helper.make_opsetid("", _TEXT_OPSET if has_text else _OPSET)]
        opsets += [helper.make_opsetid(ML, _ML_OPSET)] * any(node.domain == ML for node in self._nodes)
        model = helper.make_model(
            helper.make_graph(self._nodes, "evenfed", self._inputs, self._outputs, self._constants, about),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="evenfed",
            producer_version=__version__,
            doc_string=about,
        )
        helper.set_model_props(model, dict(metadata))
        return model

    def _value(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), next(self._names)))
        return self._constants[-1].name


def _element(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
