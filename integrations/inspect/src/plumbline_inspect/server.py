"""The few calls to a plumbline server that the sandbox needs."""

import base64
import itertools
import json
import logging
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx
from anyio.lowlevel import RunVar

logger = logging.getLogger(__name__)

# How long a command waits for a place, and one request for a range. The latter is made again.
_WAIT_SECONDS = 30
_WARN_EVERY = 4
_STILL_WAITING = (
    "still waiting for a range of the pool `%s` (%s). Each is in use, or is being built or reset. "
    "With `--no-sandbox-cleanup` no sample gives its range back, so `size` must be at least the "
    "number of samples"
)
# The code of a failure in a machine, as against one of the server, the lease or the token.
_BACKEND_FAILED = "cli.backend"
_TURNS: RunVar[dict[str, anyio.Lock]] = RunVar("turns")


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

    @property
    def path(self) -> str:
        return f"/pools/{self.pool}/leases/{self.id}"


def connection_settings() -> dict[str, Any]:
    """Those of an HTTP client, from PLUMBLINE_SERVER, PLUMBLINE_TOKEN and PLUMBLINE_SERVER_CA."""
    url = os.environ.get("PLUMBLINE_SERVER", "")
    token = os.environ.get("PLUMBLINE_TOKEN", "").removeprefix("\ufeff").strip()
    if not url or not token:
        raise ServerError(
            "set PLUMBLINE_SERVER to what `plumbline serve` printed, and PLUMBLINE_TOKEN to "
            "what `plumbline token create NAME --role operator` printed"
        )
    is_secure = url.startswith("https:")
    authority = os.environ.get("PLUMBLINE_SERVER_CA")
    return {
        "base_url": url,
        "headers": {"authorization": f"Bearer {token}"},
        # With no TLS there are no authorities to load, and a proxy would read the token.
        "verify": ssl.create_default_context(cafile=authority) if is_secure else False,
        "trust_env": is_secure,
        # A program may be silent for as long as it likes.
        "timeout": httpx.Timeout(None, connect=15),
        # A connection that was kept may be one to a server that has restarted since.
        "limits": httpx.Limits(max_connections=None, keepalive_expiry=1),
    }


def require_success(response: httpx.Response) -> None:
    """Raises the server's refusal. The body must have been read."""
    if not response.is_success:
        status = response.status_code
        raise ServerError(_explain(response), status, concerns_the_machine=status in (413, 422))


class Server:
    """The server that the environment names."""

    def __init__(self) -> None:
        settings = connection_settings()
        self.url: str = settings["base_url"]
        self._http = httpx.AsyncClient(**settings)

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
            raise ServerError(f"cannot talk to {self.url}: {error!r}") from error

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """The answer as JSON, or None if it has no body."""
        async with self._stream(method, path, json=body) as response:
            return json.loads(await response.aread() or b"null")

    async def delete(self, path: str) -> None:
        """What is gone already counts as deleted."""
        try:
            await self.call("DELETE", path)
        except ServerError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise

    async def lease(self, pool: str, seconds: int) -> Lease:
        """Waits for one of the pool's ranges, for as long as the pool can hope to have one."""
        leases, body = f"/pools/{pool}/leases", {"seconds": seconds, "wait_seconds": _WAIT_SECONDS}
        async with _turn(pool):
            for attempt in itertools.count(1):
                try:
                    granted = await self.call("POST", leases, body)
                    break
                except ServerError as error:
                    if error.status not in (429, 503):
                        raise
                    if attempt % _WARN_EVERY == 0:
                        logger.warning(_STILL_WAITING, pool, error)
                await anyio.sleep(1)
        return Lease(pool, granted["lease"], granted["range"])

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


def _turn(pool: str) -> anyio.Lock:
    """Samples wait here, since each one at the server takes a place that a command needs."""
    turns = _TURNS.get({})
    _TURNS.set(turns)
    return turns.setdefault(pool, anyio.Lock())


def _explain(response: httpx.Response) -> str:
    try:
        problem = response.json()
        lines = [problem["detail"]]
    except (ValueError, KeyError, TypeError):
        return f"the answer is {response.status_code}, and not from a plumbline server"
    lines += [it["message"] for it in problem.get("failure", {}).get("diagnostics", [])]
    lines += [f"{it['file']}:{it['line']}: {it['message']}" for it in problem.get("problems", [])]
    return f"the server answered {response.status_code}: " + "\n".join(dict.fromkeys(lines))
