"""`python -m evenfed.deploy.child PROGRAM …` runs a program until its standard input closes.

That pipe closes however the parent ends, so even a killed parent leaves no process behind.
"""

import os
import signal
import sys
from importlib.metadata import distribution
from pathlib import Path
from threading import Thread
from time import sleep

_GRACE_SECONDS = 15


def _follow_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    _stop()


def _stop() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    sleep(_GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    Thread(target=_follow_parent, daemon=True).start()
    program = sys.argv.pop(1)
    if program == "rehearsal-site":
        from evenfed.deploy.rehearsal_site import play_site

        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        play_site(Path(sys.argv[1]))
        return
    if program == "flower-superlink":
        from evenfed.deploy.runtime import guard_superlink

        guard_superlink()
    distribution("flwr").entry_points[program].load()()  # one of Flower's own commands
    if program == "flower-supernode":
        _stop()  # it has given up on its server, but a thread of its own would keep it running


if __name__ == "__main__":
    main()
