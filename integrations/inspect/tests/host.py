"""A server of the tests' own, on loopback. PLUMBLINE_BINARY names the program."""

import json
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from images import busybox_image

KEPT = ("PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX", "PLUMBLINE_CACHE")


class Host:
    def __init__(self, folder: str, backend: str) -> None:
        self.folder, self.backend, self.url = folder, backend, "http://127.0.0.1:0"
        self.state = f"{folder}/state"
        self.program = [os.environ["PLUMBLINE_BINARY"], "--state", self.state, "--json"]
        self.settings = {
            k: v for k, v in os.environ.items() if k in KEPT or not k.startswith("PLUMBLINE_")
        }
        self._has_debian = False

    def run(self, words: str) -> Any:
        """Runs a command on the server's host, and reads its JSON."""
        command = self.program + words.split()
        return json.loads(subprocess.check_output(command, cwd=self.folder, env=self.settings))

    def add_debian(self) -> None:
        """Under the name of the image that Inspect takes if a task names none."""
        if not self._has_debian:
            self.run(f"image add python:3.12-bookworm {os.environ['PLUMBLINE_DEBIAN']}")
            self._has_debian = True

    def is_empty(self) -> bool:
        return self.run("pool list") == [] and self.run("list") == []

    def clear(self) -> None:
        for pool in self.run("pool list"):
            self.run(f"pool destroy {pool['pool']} --force --yes")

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
def prepared(backend: str) -> Iterator[Host]:
    """A state folder with the image `app`. A failed test leaves no guest running in it."""
    with tempfile.TemporaryDirectory(prefix="inspect-") as folder:
        host = Host(folder, backend)
        Path(folder, "app.tar").write_bytes(busybox_image())
        host.run("image add app app.tar")
        try:
            yield host
        finally:
            host.clear()


@contextmanager
def provider_settings(**variables: str) -> Iterator[None]:
    """Gives the provider the program, and these variables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(os.environ["PLUMBLINE_BINARY"]).parent), prepend=os.pathsep)
        patch.delenv("PLUMBLINE_SERVER", raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@contextmanager
def serving(host: Host) -> Iterator[Host]:
    """Starts a server, and points the provider at it."""
    name = f"tests-{secrets.token_hex(4)}"
    token = host.run(f"token create {name} --role operator")["token"]
    host.start()
    try:
        with provider_settings(PLUMBLINE_SERVER=host.url, PLUMBLINE_TOKEN=token):
            yield host
    finally:
        host.stop()
        host.clear()
