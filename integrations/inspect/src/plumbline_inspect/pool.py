"""One pool on the server, as a run uses it."""

import itertools
import logging
import re
import time
from typing import Any

import anyio

from .hold import Hold
from .recipe import TEMPORARY, Recipe
from .renewal import Renewal
from .server import SILENCE_SECONDS, Lease, Server, ServerError

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
"""After this long with no sample, a temporary pool gets no more heartbeats, and so it goes."""
_HEARTBEAT_SECONDS = 30
# How long one request waits for a range. It is made again.
_WAIT_SECONDS = 30
_WARN_EVERY = 4


class Pool:
    """Its `size` is what the run counts it for. `sync` makes the server agree."""

    def __init__(
        self, server: Server, name: str, recipe: Recipe, is_temporary: bool, lease_seconds: int
    ) -> None:
        self.name, self.recipe, self.is_temporary = name, recipe, is_temporary
        self.size = 0
        self.takers = 0
        """How many samples have a place in it, and no lease yet."""
        self.holds: list[Hold] = []
        self.used_at = time.monotonic()
        self._server, self._path = server, f"/pools/{name}"
        self._heartbeat_seconds = min(lease_seconds, _HEARTBEAT_SECONDS)
        self._heartbeat: Renewal | None = None
        self._synced: int | None = None
        self._syncing = anyio.Lock()
        # Samples wait here, since each one at the server takes a place that a command needs.
        self._turn = anyio.Lock()

    @property
    def users(self) -> int:
        return self.takers + len(self.holds)

    @property
    def kept(self) -> int:
        """How many of its users are samples that ended with `--no-sandbox-cleanup`."""
        return sum(hold.has_outlived_its_sample for hold in self.holds)

    async def sync(self) -> None:
        """Makes, resizes or destroys it. A copy that is one too many is gone afterwards."""
        async with self._syncing:
            size, earlier = self.size, self._synced
            if size == earlier:
                return
            self._synced = None
            if size == 0:
                self.leave()
                await self._server.delete(f"{self._path}?force=true")
            else:
                await self._put(size)
            self._synced = size

    async def lease(self, seconds: int) -> Lease:
        """Waits for one of its ranges, for as long as it can hope to have one."""
        async with self._turn:
            await self.sync()
            try:
                return await self._lease(seconds)
            except ServerError as error:
                if error.status not in (404, 409) or await _is_open(self._server, self.name):
                    raise
            # It was idle for too long, or somebody has destroyed it.
            self._synced = None
            await self.sync()
            return await self._lease(seconds)

    async def keep(self) -> None:
        """Has it stay after the run, with no copy but the leased ones."""
        self.size = len(self.holds)
        await self.sync()
        await self._server.call("POST", f"{self._path}/keep")

    def leave(self) -> None:
        """Ends this run's heartbeat."""
        if self._heartbeat:
            self._heartbeat.stop()

    async def _put(self, size: int) -> None:
        seconds = self._heartbeat_seconds
        request = self.recipe.request | {"heartbeat_seconds": seconds}
        if self.is_temporary:
            request |= {"size": size, "temporary": True}
        await _is_open(self._server, self.name)
        view = await self._server.call("PUT", self._path, request)
        self.leave()
        path = f"{self._path}/heartbeat"
        self._heartbeat = Renewal(self._server.address, path, seconds, self.is_wanted)
        if not self.is_temporary:
            await self._server.call("POST", f"{self._path}/growth", {"size": size})
            return
        # A fault may be that of another copy's build, so it gets some time to pass.
        deadline = time.monotonic() + SILENCE_SECONDS
        while sum(not copy["parent"] for copy in view["copies"]) > size:
            if view["fault"] and time.monotonic() > deadline:
                raise ServerError(f"the pool `{self.name}` cannot shrink: {view['fault']}")
            await anyio.sleep(0.1)
            view = await self._server.call("GET", self._path)

    def is_wanted(self) -> bool:
        """Whether it still gets heartbeats."""
        is_idle = self.users == 0 and time.monotonic() - self.used_at > IDLE_SECONDS
        return not (is_idle and self.is_temporary)

    async def _lease(self, seconds: int) -> Lease:
        body = {"seconds": seconds, "wait_seconds": _WAIT_SECONDS}
        for attempt in itertools.count(1):
            try:
                granted = await self._server.call("POST", f"{self._path}/leases", body)
                break
            except ServerError as error:
                if error.status not in (429, 503):
                    raise
                if attempt % _WARN_EVERY == 0:
                    logger.warning("still waiting for a range of `%s`: %s", self.name, error)
            await anyio.sleep(1)
        return Lease(self.name, granted["lease"], granted["range"])


async def clean_up(server: Server, only: str | None) -> None:
    """Destroys the pool `only`, or each that was made for one run, unless its run is alive."""
    for name in [pool["pool"] for pool in await server.call("GET", "/pools")]:
        if name == only or (only is None and re.fullmatch(TEMPORARY + "[0-9a-f]{12}", name)):
            if await _destroy_unless_in_use(server, name):
                print(f"Destroyed the pool {name}.")
            else:
                print(f"Kept the pool {name}: a run used it in the last {_HEARTBEAT_SECONDS} s.")


async def _destroy_unless_in_use(server: Server, name: str) -> bool:
    try:
        await server.delete(f"/pools/{name}")
    except ServerError as error:
        if error.status != 409:
            raise
        pool = await _view(server, name)
        if pool and pool["in_use"]:
            return False
        # What holds it is the leases that a dead run left.
        await server.delete(f"/pools/{name}?force=true")
    return True


async def _view(server: Server, name: str) -> Any:
    try:
        return await server.call("GET", f"/pools/{name}")
    except ServerError as error:
        if error.status != 404:
            raise
        return None


async def _is_open(server: Server, name: str) -> bool:
    """Whether there is such a pool. If it is being removed, that is waited for."""
    while pool := await _view(server, name):
        if pool["size"]:
            return True
        if pool["fault"]:
            raise ServerError(f"the pool `{name}` cannot be removed: {pool['fault']}")
        await anyio.sleep(0.2)
    return False
