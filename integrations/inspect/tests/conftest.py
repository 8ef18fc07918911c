"""A server of the tests' own, on loopback, with real guests. PLUMBLINE_BINARY names the program."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import pytest


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session")
def plumbline() -> Iterator[Callable[[str], Any]]:
    """Starts the server, and gives a way to run a command on its host and read the JSON."""
    kept = ("PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX", "PLUMBLINE_CACHE")
    settings = {k: v for k, v in os.environ.items() if k in kept or not k.startswith("PLUMBLINE_")}
    with (
        tempfile.TemporaryDirectory(prefix="inspect-") as folder,
        pytest.MonkeyPatch.context() as m,
    ):
        program = [os.environ["PLUMBLINE_BINARY"], "--state", "state", "--json"]

        def run(words: str) -> Any:
            command = program + words.split()
            return json.loads(subprocess.check_output(command, cwd=folder, env=settings))

        m.setenv("PLUMBLINE_TOKEN", run("token create tests --role operator")["token"])
        serve = [*program, "serve", "--listen", "127.0.0.1:0", "--max-pending-per-token", "4"]
        with subprocess.Popen(serve, cwd=folder, env=settings, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout is not None
                m.setenv("PLUMBLINE_SERVER", json.loads(server.stdout.readline())["url"])
                yield run
            finally:
                server.terminate()
                server.wait()
                # A failed test leaves no guest running.
                for pool in run("pool list"):
                    run(f"pool destroy {pool['pool']} --force --yes")
