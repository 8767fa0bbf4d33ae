"""A run's model as an ONNX graph that takes raw columns."""

from importlib.util import find_spec

from evenfed.errors import InputError

if find_spec("onnx") is None:
    raise InputError('Exporting needs onnx. Install it with: pip install "evenfed[onnx]"')
