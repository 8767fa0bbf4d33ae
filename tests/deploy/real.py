"""A deployment on loopback, made of the commands that users run."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from evenfed.deploy.processes import QUIET_FLOWER, free_port

PATIENCE = 900  # seconds; a loaded machine takes minutes to start a dozen processes
MARK = "EVENFED_TEST_DEPLOYMENT"


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def allow_all_rows(*names):
    """So that sites hold nothing back, and the model is that of one process."""
    for name in names:
        Path(f"fed/sites/{name}/policy.toml").write_text("min_rows = 1")


class Command:
    """A program in the background, with its output in a file."""

    def __init__(self, folder, log, program, *arguments, **variables):
        self._log, scripts = folder / f"{log}.log", Path(sys.executable).parent
        variables |= {MARK: str(folder), "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
        with self._log.open("wb") as output:
            self.process = subprocess.Popen(
                [shutil.which(program, path=variables["PATH"]), *map(str, arguments)],
                cwd=folder,
                env=os.environ | QUIET_FLOWER | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._log.read_text()

    def says(self, text, times=1):
        wait_for(lambda: self.output.count(text) >= times or self.process.poll() is not None, text)
        assert self.output.count(text) >= times, self.output

    def ends(self, status):
        assert self.process.wait(PATIENCE) == status, self.output
        assert status == 0 or "Traceback" not in self.output
        return self.output


class Deployment:
    """Starts commands in one folder, and kills those that are left."""

    def __init__(self, folder):
        self.folder, self.address, self._commands = folder, f"127.0.0.1:{free_port()}", []

    def start(self, program, *arguments, **variables):
        self._commands.append(Command(self.folder, len(self._commands), program, *arguments, **variables))
        return self._commands[-1]

    def deploy(self, *arguments):
        return self.start("evenfed", "deploy", *arguments)

    def join(self, name):
        return self.deploy("join", f"fed/sites/{name}", f"{name}.csv")

    def survivors(self):
        """Processes that descend from these commands, where the system shows their environment."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            try:
                found += [int(path.parent.name)] * (f"{MARK}={self.folder}\0".encode() in path.read_bytes())
            except OSError:
                continue
        return found

    def close(self):
        for command in self._commands:
            command.process.kill()
            command.process.wait()
        wait_for(lambda: not self.survivors(), "children to follow their killed parents")
