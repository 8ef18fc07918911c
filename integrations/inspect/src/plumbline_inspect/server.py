"""The few calls to a plumbline server that the sandbox needs."""

import base64
import json
import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx

SILENCE_SECONDS = 60
"""A server that answers nothing for this long is lost."""
# How long a command waits for a place.
_WAIT_SECONDS = 30
# The code of a failure in a machine, as against one of the server, the lease or the token.
_BACKEND_FAILED = "cli.backend"


class ServerError(RuntimeError):
    """The server turned a request down, could not carry it out, or was not reached."""

    def __init__(
        self, message: str, status: int | None = None, *, concerns_the_machine: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.concerns_the_machine = concerns_the_machine
        """Whether the command or the machine is at fault, which a model can bring about."""


@dataclass
class Ran:
    """What a program wrote, and how it ended."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    status: int | None = None
    """None if it was ended for writing more than its limit."""
    lacks_folder: bool = False
    """Whether it never started, because its folder is not there."""


@dataclass(frozen=True)
class Lease:
    """One sample's hold on one range."""

    pool: str
    id: str
    range: str
    parent: "Lease | None" = None
    """That of the range which it was forked from. It ends when that one does."""

    @property
    def path(self) -> str:
        return f"/pools/{self.pool}/leases/{self.id}"


@dataclass(frozen=True)
class Address:
    """Where a server is, and what lets us in."""

    url: str
    token: str = field(repr=False)
    authority: str | None = None
    fate: Callable[[], str | None] | None = None
    """Only a private server has this, which says how it has ended, if it has."""

    @classmethod
    def from_environment(cls) -> "Address | None":
        url = os.environ.get("PLUMBLINE_SERVER", "")
        token = os.environ.get("PLUMBLINE_TOKEN", "").removeprefix("\ufeff").strip()
        if url and not token:
            raise ServerError(
                "PLUMBLINE_SERVER is set, so set PLUMBLINE_TOKEN to what "
                "`plumbline token create NAME --role operator` printed there"
            )
        return cls(url, token, os.environ.get("PLUMBLINE_SERVER_CA")) if url else None

    def client_settings(self) -> dict[str, Any]:
        is_secure = self.url.startswith("https:")
        return {
            "base_url": self.url,
            "headers": {"authorization": f"Bearer {self.token}"},
            # With no TLS there are no authorities to load, and a proxy would read the token.
            "verify": ssl.create_default_context(cafile=self.authority) if is_secure else False,
            "trust_env": is_secure,
            # A program may be silent for as long as it likes.
            "timeout": httpx.Timeout(None, connect=15),
            # A connection that was kept may be one to a server that has restarted since.
            "limits": httpx.Limits(max_connections=None, keepalive_expiry=1),
        }

    def unreachable(self, error: Exception) -> ServerError:
        fate = self.fate() if self.fate else None
        return ServerError(fate or f"cannot talk to {self.url}: {error!r}")


def require_success(response: httpx.Response) -> None:
    """Raises the server's refusal. The body must have been read."""
    if not response.is_success:
        status = response.status_code
        raise ServerError(_explain(response), status, concerns_the_machine=status in (413, 422))


class Server:
    """A connection to it. No call but `exec` waits for ever on one that hangs."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._http = httpx.AsyncClient(**address.client_settings())

    async def aclose(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def _stream(self, method: str, path: str, **body: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(method, path, **body) as response:
                if not response.is_success:
                    await response.aread()
                    require_success(response)
                yield response
        except httpx.TransportError as error:
            if self.address.fate:
                # A process's sockets close a moment before its status is known.
                await anyio.sleep(0.2)
            raise self.address.unreachable(error) from error

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Fails the block if the server stops answering. Its work may take any time."""
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._watch)
                yield
                group.cancel_scope.cancel()
            return
        except BaseExceptionGroup as failures:
            failure = failures.exceptions[0]
        raise failure

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(SILENCE_SECONDS / 6)
            try:
                await self._http.get("/health/live", timeout=SILENCE_SECONDS)
            except httpx.ReadTimeout:
                url = self.address.url
                raise ServerError(f"{url} did not answer within {SILENCE_SECONDS} s") from None
            except httpx.TransportError as error:
                raise self.address.unreachable(error) from error

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """The answer as JSON, or None if it has no body."""
        async with self.watched(), self._stream(method, path, json=body) as response:
            answer = await response.aread()
        return json.loads(answer or b"null")

    async def delete(self, path: str) -> None:
        """What is gone already counts as deleted."""
        try:
            await self.call("DELETE", path)
        except ServerError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise

    async def exec(self, machine: str, request: object, stdin: bytes, limit: int) -> Ran:
        """Runs a program in the machine at this path. Leaving early ends all that it started."""
        body = json.dumps(request).encode() + b"\n" + stdin
        deadline = anyio.current_time() + _WAIT_SECONDS
        while True:
            try:
                return await self._exec(machine, body, limit)
            except ServerError as error:
                # The token has too much pending, so nothing has run.
                if error.status != httpx.codes.TOO_MANY_REQUESTS or anyio.current_time() > deadline:
                    raise
            await anyio.sleep(1)

    async def _exec(self, machine: str, body: bytes, limit: int) -> Ran:
        ran = Ran()
        async with self._stream("POST", f"{machine}/exec", content=body) as response:
            async for line in response.aiter_lines():
                try:
                    ((kind, value),) = json.loads(line).items()
                except ValueError as error:
                    raise ServerError("the server's answer broke off in a line") from error
                if kind == "exit":
                    ran.status = value
                elif kind == "failed":
                    said = value["diagnostics"]
                    raise ServerError(
                        "; ".join(it["message"] for it in said),
                        concerns_the_machine=all(it["code"] == _BACKEND_FAILED for it in said),
                    )
                elif kind in ("stdout", "stderr"):
                    stream = ran.stdout if kind == "stdout" else ran.stderr
                    stream += base64.b64decode(value)
                    if len(stream) > limit:
                        del stream[limit:]
                        return ran
        if ran.status is None:
            raise ServerError("the server's answer ended before the program did")
        return ran


def _explain(response: httpx.Response) -> str:
    try:
        problem = response.json()
        lines = [problem["detail"]]
    except (ValueError, KeyError, TypeError):
        return f"the answer is {response.status_code}, and not from a plumbline server"
    lines += [it["message"] for it in problem.get("failure", {}).get("diagnostics", [])]
    lines += [f"{it['file']}:{it['line']}: {it['message']}" for it in problem.get("problems", [])]
    return f"the server answered {response.status_code}: " + "\n".join(dict.fromkeys(lines))
