"""One machine of a leased range as a sandbox, and the pool's life around a run."""

import errno
import logging
import os
import posixpath
import shlex
import time
from contextlib import aclosing
from typing import Any, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from .config import TEMPORARY, PlumblineConfig
from .server import Lease, Ran, Server, ServerError

logger = logging.getLogger(__name__)

_TIMED_OUT = 124
_NOT_RUNNABLE = 126
# A file is read and written by a program of its user's, so that the guest checks the permissions.
_READ = 'exec cat -- "$1"'
_WRITE = 'mkdir -p -- "${1%/*}/" && exec cat > "$1"'
_FILE_SECONDS = 600
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR)


@sandboxenv(name="plumbline")
class PlumblineSandbox(SandboxEnvironment):
    """A machine, for as long as its range's lease lasts."""

    def __init__(self, server: Server, lease: Lease, instance: str, user: str | None) -> None:
        super().__init__()
        self._server, self._lease, self._instance, self._user = server, lease, instance, user
        self._home: str | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        return ["sandbox.sdl.yaml"]

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return False

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> PlumblineConfig:
        return PlumblineConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        wanted = PlumblineConfig.of(config)
        async with aclosing(Server()) as server:
            await server.call("PUT", f"/pools/{wanted.pool_name()}", wanted.pool_request())

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        wanted, server, lease = PlumblineConfig.of(config), Server(), None
        try:
            lease = await server.lease(wanted.pool_name(), wanted.lease_seconds)
            status = await server.call("GET", f"{lease.path}/status")
            names = sorted(instance["name"] for instance in status["instances"])
            first = wanted.default or ("default" if "default" in names or not names else names[0])
            if first not in names:
                raise ValueError(f"the scenario has no machine `{first}`; it has {names}")
        except BaseException:
            await _give_back(server, lease)
            raise
        return {
            name: cls(server, lease, name, wanted.user if name == first else None)
            for name in dict.fromkeys([first, *names])
        }

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        machine = next(iter(environments.values())).as_type(PlumblineSandbox)
        await _give_back(machine._server, machine._lease)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        wanted = PlumblineConfig.of(config)
        if wanted.pool is None and cleanup:
            await cls.cli_cleanup(wanted.pool_name())
        elif wanted.pool is None:
            logger.warning("`inspect sandbox cleanup plumbline %s` cleans up", wanted.pool_name())

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with aclosing(Server()) as server:
            for name in [pool["pool"] for pool in await server.call("GET", "/pools")]:
                if name == id or (id is None and name.startswith(TEMPORARY)):
                    await server.delete(f"/pools/{name}?force=true")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        folder = None if cwd is None else await self._absolute(cwd)
        request = {"argv": cmd, "cwd": folder, "env": env or {}}
        limits = SandboxEnvironmentLimits
        ran = await self._run(request, user, input or b"", timeout, limits.MAX_EXEC_OUTPUT_SIZE)
        stdout, stderr = _text(ran.stdout), _text(ran.stderr)
        if ran.status is None:
            raise OutputLimitExceededError(limits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        # These are the agent's own words for a program that it could not start.
        if ran.status == _NOT_RUNNABLE and stderr == f"{cmd[0]}: Permission denied (os error 13)\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(ran.status == 0, ran.status, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._on_file(_WRITE, file, user, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        contents = await self._on_file(_READ, file, user, b"")
        return contents.decode() if text else bytes(contents)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["plumbline", "--server", self._server.url, "exec", self._lease.range]
        words += [self._instance, "--lease", self._lease.id]
        words += ["--user", user or self._user or "root", "--", "sh", "-i"]
        return SandboxConnection(type="plumbline", command=shlex.join(words))

    async def _absolute(self, path: str) -> str:
        """A relative path starts at the default user's home, whoever uses it."""
        if posixpath.isabs(path):
            return path
        if self._home is None:
            self._home = (await self.exec(["/bin/sh", "-c", "pwd"])).stdout.removesuffix("\n")
        return posixpath.join(self._home, path)

    async def _on_file(
        self, script: str, file: str, user: str | None, stdin: str | bytes
    ) -> bytearray:
        request = {"argv": ["/bin/sh", "-c", script, "sh", await self._absolute(file)], "cwd": "/"}
        limits = SandboxEnvironmentLimits
        ran = await self._run(request, user, stdin, _FILE_SECONDS, limits.MAX_READ_FILE_SIZE)
        if ran.status is None:
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None)
        if ran.status == 0:
            return ran.stdout
        complaint = _text(ran.stderr).strip()
        for number in _FILE_ERRORS:
            if complaint.endswith(os.strerror(number)):
                raise OSError(number, os.strerror(number), file)
        raise OSError(f"{file}: {complaint}")

    async def _run(
        self,
        request: dict[str, Any],
        user: str | None,
        stdin: str | bytes,
        timeout: int | None,
        limit: int,
    ) -> Ran:
        request = request | {"user": user or self._user, "timeout_seconds": timeout or None}
        machine = f"{self._lease.path}/instances/{self._instance}"
        started = time.monotonic()
        try:
            data = stdin.encode() if isinstance(stdin, str) else stdin
            ran = await self._server.exec(machine, request, data, limit)
        except ServerError as error:
            if "there is no user" in str(error):
                raise SandboxUserUnsupportedError(str(error)) from error
            if "there is no folder" in str(error):
                return Ran(stderr=bytearray(f"{error}\n".encode()), status=1)
            raise SandboxUnavailableError(str(error)) from error
        # A program may exit with that status by itself, but then it has not used up its time.
        if timeout and ran.status == _TIMED_OUT and time.monotonic() - started >= timeout:
            output = _text(ran.stdout + ran.stderr)
            raise SandboxTimeoutError(f"ended after {timeout} s", output, reason="command")
        return ran


def _text(output: bytearray) -> str:
    return output.decode(errors="replace")


async def _give_back(server: Server, lease: Lease | None) -> None:
    """It goes on through a cancellation. If it fails, the range comes back when the lease ends."""
    with anyio.move_on_after(60, shield=True):
        async with aclosing(server):
            if lease is not None:
                await server.delete(lease.path)
