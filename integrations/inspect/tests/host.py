"""A server of the tests' own, on loopback. PLUMBLINE_BINARY names the program."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

KEPT = ("PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX", "PLUMBLINE_CACHE")


class Host:
    def __init__(self, folder: str, backend: str) -> None:
        self.folder, self.backend, self.url = folder, backend, "http://127.0.0.1:0"
        self.program = [os.environ["PLUMBLINE_BINARY"], "--state", "state", "--json"]
        self.settings = {
            k: v for k, v in os.environ.items() if k in KEPT or not k.startswith("PLUMBLINE_")
        }

    def run(self, words: str) -> Any:
        """Runs a command on the server's host, and reads its JSON."""
        command = self.program + words.split()
        return json.loads(subprocess.check_output(command, cwd=self.folder, env=self.settings))

    def start(self) -> None:
        """A server that is started again has the same address."""
        serve = [*self.program, "--backend", self.backend, "serve", "--max-pending-per-token", "4"]
        serve += ["--listen", self.url.removeprefix("http://"), "--shutdown-seconds", "1"]
        self.server = subprocess.Popen(
            serve, cwd=self.folder, env=self.settings, stdout=subprocess.PIPE
        )
        self.url = json.loads(self.server.stdout.readline())["url"]

    def stop(self) -> None:
        self.server.terminate()
        self.server.communicate()


@contextmanager
def serving(backend: str) -> Iterator[Host]:
    """Starts a server, and points the provider at it."""
    with (
        tempfile.TemporaryDirectory(prefix="inspect-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        host = Host(folder, backend)
        patch.setenv("PLUMBLINE_TOKEN", host.run("token create tests --role operator")["token"])
        host.start()
        try:
            patch.setenv("PLUMBLINE_SERVER", host.url)
            yield host
        finally:
            host.stop()
            # A failed test leaves no guest running.
            for pool in host.run("pool list"):
                host.run(f"pool destroy {pool['pool']} --force --yes")
