"""The `plumbline` program: as a server of the run's own, and as a reader of Compose files."""

import json
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

import anyio

from .server import Address, ServerError

logger = logging.getLogger(__name__)

_LAST_LINES = 60
_LAST_BYTES = 16384
_START_SECONDS = 120
_STOP_SECONDS = 600


def _program(purpose: str) -> str:
    if found := shutil.which("plumbline"):
        return found
    raise ServerError(f"`plumbline` is not on the PATH; install it, {purpose}")


def _last_lines(output: bytes) -> str:
    return "\n".join(output.decode(errors="replace").splitlines()[-_LAST_LINES:])


async def resolve(
    address: Address, words: list[str], variables: Mapping[str, str], stdin: bytes
) -> Any:
    """The answer of `pool resolve`. The token and the variables are on no command line."""
    program = _program("since it reads Compose files and Dockerfiles")
    # The settings of the host are the server's business, and a client refuses them.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PLUMBLINE_")}
    environment |= variables
    environment |= {"PLUMBLINE_SERVER": address.url, "PLUMBLINE_TOKEN": address.token}
    if address.authority:
        environment["PLUMBLINE_SERVER_CA"] = address.authority
    command = [program, "--config", os.devnull, "pool", "resolve", *words]
    ended = await anyio.run_process(command, input=stdin, env=environment, check=False)
    if ended.returncode != 0:
        said = _last_lines(ended.stderr) or f"it ended with status {ended.returncode}"
        raise ServerError(f"plumbline cannot use {words[-1]}:\n{said}")
    return json.loads(ended.stdout)


class PrivateServer:
    """`plumbline serve --private`. It also ends when this process dies, which closes its input."""

    def __init__(self) -> None:
        program = _program("or set PLUMBLINE_SERVER and PLUMBLINE_TOKEN to use another host")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it
        self._process = subprocess.Popen(
            [program, "--json", "serve", "--private"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Ctrl-C must reach the evaluation only, which then ends the server in good order.
            start_new_session=True,
        )

    async def address(self) -> Address:
        """Waits until it listens."""
        assert self._process.stdout
        read, line = self._process.stdout.readline, b""
        with anyio.move_on_after(_START_SECONDS):
            line = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
        try:
            announced = json.loads(line)
            return Address(announced["url"], announced["token"], fate=self.fate)
        except (ValueError, KeyError):
            await self._wait(5)
            silent = f"it said nothing for {_START_SECONDS} s"
            raise ServerError(f"plumbline did not start: {self.fate() or silent}") from None

    def fate(self) -> str | None:
        """How it has ended, if it has."""
        status = self._process.poll()
        if status is None or self._log.closed:
            return None
        how = f"status {status}" if status >= 0 else f"signal {-status}"
        log = self._log.fileno()
        said = os.pread(log, _LAST_BYTES, max(0, os.fstat(log).st_size - _LAST_BYTES))
        return f"the private server ended with {how}\n{_last_lines(said)}".strip()

    async def stop(self) -> None:
        """Waits until it has destroyed its temporary pools, and has ended."""
        was_running = self._process.poll() is None
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        # A child that this process has forked may hold that pipe open.
        self._process.terminate()
        with anyio.CancelScope(shield=True):
            await self._wait(_STOP_SECONDS)
        if was_running and self._process.returncode != 0:
            problem = self.fate() or "the private server did not end, and was killed"
            self._process.kill()
            logger.warning("%s\n`inspect sandbox cleanup plumbline` removes what is left", problem)
        self._process.wait()
        self._process.stdout.close()
        self._log.close()

    async def _wait(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while self._process.poll() is None:  # noqa: ASYNC110 - it belongs to no event loop
                await anyio.sleep(0.02)
