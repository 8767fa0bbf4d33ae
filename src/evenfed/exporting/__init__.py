"""A run's model as an ONNX graph that takes raw columns."""

from importlib.util import find_spec

from evenfed.errors import missing_extra

if find_spec("onnx") is None:
    raise missing_extra("Exporting needs onnx", "onnx")
