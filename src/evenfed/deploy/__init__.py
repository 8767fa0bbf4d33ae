"""A federation of real sites on Flower's deployment runtime: its folders, its processes and its runs."""

import sys

from evenfed.errors import InputError, missing_extra

FLOWER = "1.42"  # `runtime` uses parts of Flower that change between its minor versions


def require_flower() -> None:
    """Refuse to go on without the platform and the version of Flower that deployments are built for."""
    from importlib.metadata import PackageNotFoundError, version  # too slow for the command's start

    if sys.platform == "win32":
        raise InputError(
            "Real sites and rehearsals need Linux or macOS: on Windows, evenfed cannot protect their keys "
            "or stop their processes. Install WSL, and run evenfed there."
        )
    try:
        found = version("flwr")
    except PackageNotFoundError:
        raise missing_extra("Real sites need Flower", "flower") from None
    if not found.startswith(f"{FLOWER}."):
        raise missing_extra(f"Real sites need Flower {FLOWER}, not {found}", "flower")
