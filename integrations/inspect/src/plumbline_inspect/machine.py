"""Commands and files in one machine of a leased range."""

import errno
import math
import os
import posixpath
import shlex
import time
from functools import partial
from typing import Any, Literal, Self, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from .hold import Hold
from .server import Lease, Ran, ServerError

_TIMED_OUT = 124
_NOT_RUNNABLE = 126
# A file is read and written by a program of its user's, so that the guest checks the permissions.
# The image's own PATH may have a folder in which the model can plant a `cat` for root to run.
_PINNED = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C; "
_READ = _PINNED + 'exec cat -- "$1"'
_WRITE = _PINNED + 'mkdir -p -- "${1%/*}/" && exec cat > "$1"'
_FILE_SECONDS = 600
_PROBE_SECONDS = 120
_PATH_BYTES = 4096
# How long after a command's timeout its machine may take to say so.
_MARGIN_SECONDS = 90
# Inspect's agent for humans defines its commands in `.bashrc`.
_SHELL = "if command -v bash >/dev/null; then exec bash -il; else exec sh -i; fi"
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR)


class Machine(SandboxEnvironment):
    """A machine, for as long as its range's lease lasts."""

    def __init__(self, hold: Hold, lease: Lease, instance: str, user: str | None) -> None:
        super().__init__()
        self._hold, self._lease, self._instance, self._user = hold, lease, instance, user
        self._folder: str | None = None

    def _in_fork(self, lease: Lease) -> Self:
        """The same machine in a fork. What was learnt before the model acted is not asked again."""
        other = type(self)(self._hold, lease, self._instance, self._user)
        other._folder, other._root_access = self._folder, self._root_access
        return other

    async def _probe(self) -> None:
        """Fails if it does not answer. Learns its working folder, if it has a shell to say so."""
        request = {"argv": ["/bin/sh", "-c", "pwd"]}
        ran = await self._run(request, None, b"", _PROBE_SECONDS, _PATH_BYTES)
        if ran.status == 0:
            self._folder = _text(ran.stdout).removesuffix("\n")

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
        # Docker's provider writes both into a command line, so tasks get away with other types.
        variables = {name: str(value) for name, value in (env or {}).items()}
        timeout = math.ceil(timeout) if timeout else None

        async def run_in(folder: str | None) -> Ran:
            request = {"argv": cmd, "cwd": folder, "env": variables}
            limit = limits.MAX_EXEC_OUTPUT_SIZE
            return await self._run(request, user, input or b"", timeout, limit)

        if cwd is not None:
            ran = await run_in(self._absolute(cwd))
        elif user in (None, self._user):
            ran = await run_in(None)
        else:
            # As in Docker, every user starts in one folder. A home may be closed to the others.
            ran = await run_in(self._folder)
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
        lease, user, address = self._lease, user or self._user, self._hold.server.address
        words = ["plumbline"]
        if address.fate is None:
            words += ["--server", address.url]
        elif state := os.environ.get("PLUMBLINE_STATE"):
            words += ["--state", state]
        words += ["exec", "--tty", lease.range, self._instance, "--lease", lease.id]
        if user:
            words += ["--user", user]
        words += ["--", "sh", "-c", _SHELL]
        return SandboxConnection(type="plumbline", command=shlex.join(words))

    def _absolute(self, path: str) -> str:
        """A relative path starts at the working folder, whoever uses it."""
        return posixpath.join(self._folder or "", path)

    async def _on_file(
        self, script: str, file: str, user: str | None, stdin: str | bytes
    ) -> bytearray:
        request = {"argv": ["/bin/sh", "-c", script, "sh", self._absolute(file)], "cwd": "/"}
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
        hold, lease = self._hold, self._lease
        path = f"{lease.path}/instances/{self._instance}"
        data = stdin.encode() if isinstance(stdin, str) else stdin
        started = time.monotonic()
        try:
            with anyio.fail_after(timeout + _MARGIN_SECONDS if timeout else None):
                call = partial(hold.server.exec, path, request, data, limit)
                ran = await hold.through(lease, call, is_exec=True)
        except TimeoutError:
            await hold.require_confirmed(lease)
            silent = f"`{self._instance}` did not answer, long after the timeout of {timeout} s"
            raise SandboxTimeoutError(silent, reason="no_response") from None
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
