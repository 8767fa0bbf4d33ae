"""`evenfed.export`."""


def export() -> None:
    """Write a run's model as an ONNX file that takes raw columns."""
