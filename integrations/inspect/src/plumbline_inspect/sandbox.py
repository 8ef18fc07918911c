"""One machine of a leased range as a sandbox."""

import errno
import logging
import os
import posixpath
import shlex
import time
from contextlib import aclosing
from typing import Any, Literal, overload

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

from . import pool
from .config import PlumblineConfig
from .hold import Hold
from .server import Ran, Server, ServerError

logger = logging.getLogger(__name__)

_TIMED_OUT = 124
_NOT_RUNNABLE = 126
# A file is read and written by a program of its user's, so that the guest checks the permissions.
_READ = 'exec cat -- "$1"'
_WRITE = 'mkdir -p -- "${1%/*}/" && exec cat > "$1"'
_FILE_SECONDS = 600
_PROBE_BYTES = 4096
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR)


@sandboxenv(name="plumbline")
class PlumblineSandbox(SandboxEnvironment):
    """A machine, for as long as its range's lease lasts."""

    def __init__(self, hold: Hold, instance: str, user: str | None) -> None:
        super().__init__()
        self._hold, self._instance, self._user = hold, instance, user
        self._folder: str | None = None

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
        async with aclosing(Server()) as server:
            await pool.prepare(server, PlumblineConfig.of(config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        wanted, server = PlumblineConfig.of(config), Server()
        try:
            lease = await server.lease(wanted.pool_name(), wanted.lease_seconds)
        except BaseException:
            await server.aclose()
            raise
        hold = Hold(server, lease, wanted.lease_seconds)
        try:
            status = await server.call("GET", f"{lease.path}/status")
            names = sorted(instance["name"] for instance in status["instances"])
            first = wanted.default_among(names)
            # A lease observes nothing, and a machine that is dead already is no act of the model's.
            for name in names:
                await hold.exec(name, {"argv": ["true"], "cwd": "/"}, b"", _PROBE_BYTES)
        except BaseException:
            await hold.give_back()
            raise
        return {
            name: cls(hold, name, wanted.user if name == first else None)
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
        hold = next(iter(environments.values())).as_type(PlumblineSandbox)._hold
        if interrupted:
            await hold.give_back()
        else:
            await hold.finish()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        wanted = PlumblineConfig.of(config)
        name = wanted.pool_name()
        pool.leave(name)
        Hold.abandon_all(name)
        if wanted.pool is None and cleanup:
            async with aclosing(Server()) as server:
                await server.delete(f"/pools/{name}?force=true")
        elif wanted.pool is None:
            logger.warning("`inspect sandbox cleanup plumbline %s` cleans up", name)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with aclosing(Server()) as server:
            await pool.clean_up(server, id)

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
        limits = SandboxEnvironmentLimits

        async def run_in(folder: str | None) -> Ran:
            request = {"argv": cmd, "cwd": folder, "env": env or {}}
            limit = limits.MAX_EXEC_OUTPUT_SIZE
            return await self._run(request, user, input or b"", timeout, limit)

        if cwd is not None:
            ran = await run_in(await self._absolute(cwd))
        elif user in (None, self._user):
            ran = await run_in(None)
        else:
            # As in Docker, every user starts in one folder, unless it is closed to them.
            ran = await run_in(await self._working_folder())
            if _was_denied(ran, cmd) or ran.lacks_folder:
                ran = await run_in(None)
        stdout, stderr = _text(ran.stdout), _text(ran.stderr)
        if ran.status is None:
            raise OutputLimitExceededError(limits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        if _was_denied(ran, cmd):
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
        lease, user = self._hold.lease, user or self._user
        words = ["plumbline", "--server", self._hold.server.url, "exec", lease.range]
        words += [self._instance, "--lease", lease.id]
        if user:
            words += ["--user", user]
        words += ["--", "sh", "-i"]
        return SandboxConnection(type="plumbline", command=shlex.join(words))

    async def _working_folder(self) -> str | None:
        """Where a command with no user and no folder runs, if the machine has a shell to say so."""
        if self._folder is None:
            said = await self.exec(["/bin/sh", "-c", "pwd"])
            if said.success:
                self._folder = said.stdout.removesuffix("\n")
        return self._folder

    async def _absolute(self, path: str) -> str:
        """A relative path starts at the working folder, whoever uses it."""
        if posixpath.isabs(path):
            return path
        return posixpath.join(await self._working_folder() or "", path)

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
        started = time.monotonic()
        try:
            data = stdin.encode() if isinstance(stdin, str) else stdin
            ran = await self._hold.exec(self._instance, request, data, limit)
        except ServerError as error:
            if "there is no user" in str(error):
                raise SandboxUserUnsupportedError(str(error)) from error
            if "there is no folder" in str(error):
                return Ran(stderr=bytearray(f"{error}\n".encode()), status=1, lacks_folder=True)
            raise SandboxUnavailableError(str(error)) from error
        # A program may exit with that status by itself, but then it has not used up its time.
        if timeout and ran.status == _TIMED_OUT and time.monotonic() - started >= timeout:
            output = _text(ran.stdout + ran.stderr)
            raise SandboxTimeoutError(f"ended after {timeout} s", output, reason="command")
        return ran


def _text(output: bytearray) -> str:
    return output.decode(errors="replace")


def _was_denied(ran: Ran, cmd: list[str]) -> bool:
    """These are the agent's own words for a program that it could not start."""
    if ran.status != _NOT_RUNNABLE:
        return False
    return _text(ran.stderr) == f"{cmd[0]}: Permission denied (os error 13)\n"
