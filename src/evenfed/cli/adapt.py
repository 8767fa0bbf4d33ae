"""The command `adapt`."""


def adapt() -> None:
    """Give a client that joins later its personal model, and show whether that helps."""
