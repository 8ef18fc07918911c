"""What one evaluation has: a server, and the pools that share its bound on ranges."""

import hashlib
import logging
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio
from inspect_ai._util.cpu import effective_cpu_count
from inspect_ai.util._concurrency import sandbox_limiters
from inspect_ai.util._sandbox.lifecycle import sandbox_lifecycle_state

from .binary import PrivateServer
from .config import PlumblineConfig
from .hold import Hold, term_of
from .pool import Pool
from .recipe import TEMPORARY, Recipe, resolve
from .server import Address, Server, ServerError
from .source import Source

logger = logging.getLogger(__name__)

_NAMED_POOL_SIZE = 2
_LOOK_SECONDS = 0.1


class Run:
    """A sample takes a place in a pool, which grows for it if need be, and then a lease."""

    def __init__(self, server: Server, private: PrivateServer | None) -> None:
        self.server, self._private = server, private
        self.has_tasks = False
        """Whether Inspect is going to call `task_cleanup`."""
        self._id = secrets.token_hex(8)
        self._pools: dict[str, Pool] = {}
        self._recipes: dict[Source, Recipe] = {}
        self._resolving: defaultdict[Source, anyio.Lock] = defaultdict(anyio.Lock)
        self._making_room = anyio.Lock()

    @classmethod
    async def start(cls) -> "Run":
        """On the server that the environment names, or else on one of its own."""
        if address := Address.from_environment():
            return cls(Server(address), None)
        private = PrivateServer()
        try:
            return cls(Server(await private.address()), private)
        except BaseException:
            await private.stop()
            raise

    async def recipe(self, source: Source) -> Recipe:
        """It is remembered for as long as its pool lasts."""
        async with self._resolving[source]:
            if source not in self._recipes:
                recipe = await resolve(self.server, source)
                if pool := self._pools.get(recipe.key):
                    # A request may be large, and thousands of files may give the same one.
                    recipe = replace(recipe, request=pool.recipe.request)
                self._recipes[source] = recipe
            return self._recipes[source]

    async def take(self, recipe: Recipe, config: PlumblineConfig) -> Hold:
        """Waits for a range. `release` must follow."""
        pool = await self._take_a_place(recipe, config)
        try:
            lease = await pool.lease(term_of(config.lease_seconds))
        except ServerError:
            # It would go on trying to build a copy that nobody waits for.
            if pool.is_temporary and pool.users == 1:
                with suppress(ServerError):
                    await self._abandon(pool)
            raise
        finally:
            pool.takers -= 1
            pool.used_at = time.monotonic()
        hold = Hold(self.server, lease, config.lease_seconds)
        pool.holds.append(hold)
        return hold

    def release(self, hold: Hold) -> None:
        """Frees the place of a range that was given back."""
        for pool in self._pools.values():
            if hold in pool.holds:
                pool.holds.remove(hold)
                pool.used_at = time.monotonic()

    async def close(self, cleanup: bool) -> None:
        """Destroys its temporary pools. Without `cleanup`, the ranges that samples had stay."""
        try:
            for pool in self._pools.values():
                pool.leave()
                for hold in pool.holds:
                    hold.stop_renewing()
            if self._private and self._private.fate() and self._pools:
                await self._replace_the_server(self._private)
            else:
                for pool in self._pools.values():
                    await self._close_pool(pool, cleanup)
        finally:
            with anyio.CancelScope(shield=True):
                await self.server.aclose()
                if self._private:
                    await self._private.stop()

    async def _close_pool(self, pool: Pool, cleanup: bool) -> None:
        try:
            if not cleanup and pool.holds:
                pool.holds = [hold for hold in pool.holds if await hold.prolong()]
            if not pool.is_temporary:
                return
            if not cleanup and pool.holds:
                await pool.keep()
                logger.warning("`inspect sandbox cleanup plumbline %s` cleans up", pool.name)
            elif self._private is None:
                pool.size = 0
                await pool.sync()
        except ServerError as error:
            logger.warning("the pool `%s` is left to its server: %s", pool.name, error)
        finally:
            pool.leave()

    async def _replace_the_server(self, dead: PrivateServer) -> None:
        """Machines outlive their server, so another must remove them."""
        logger.warning("%s", dead.fate())
        other = await Run.start()
        try:
            for pool in self._pools.values():
                if pool.is_temporary:
                    await other.server.delete(f"/pools/{pool.name}?force=true")
        finally:
            await other.close(cleanup=True)

    async def _take_a_place(self, recipe: Recipe, config: PlumblineConfig) -> Pool:
        while True:
            pool = self._pools.get(recipe.key)
            if pool is None or not self._has_a_place(pool, config):
                async with self._making_room:
                    pool = await self._grown(recipe, config)
            if pool is not None:
                pool.takers += 1
                return pool
            await anyio.sleep(_LOOK_SECONDS)

    def _has_a_place(self, pool: Pool, config: PlumblineConfig) -> bool:
        if not pool.is_temporary:
            # Other runs may use it too, so only the server knows.
            return pool.size >= _size_of_named(config)
        return pool.users < pool.size and _admits_another(pool, config)

    async def _grown(self, recipe: Recipe, config: PlumblineConfig) -> Pool | None:
        """The recipe's pool with a free place, unless the sample must wait for another to end."""
        while True:
            pool = self._pools.get(recipe.key) or self._new_pool(recipe, config)
            if self._has_a_place(pool, config):
                return pool
            if not pool.is_temporary:
                pool.size = _size_of_named(config)
            elif not _admits_another(pool, config):
                return None
            elif self._ranges() < _most_ranges(config):
                pool.size += 1
            elif await self._remove_an_idle_copy():
                continue
            else:
                return None
            self._pools[recipe.key] = pool
            return pool

    def _new_pool(self, recipe: Recipe, config: PlumblineConfig) -> Pool:
        digest = hashlib.sha256(f"{self._id}{recipe.key}".encode()).hexdigest()
        name = config.pool or TEMPORARY + digest[:12]
        return Pool(self.server, name, recipe, config.pool is None, config.lease_seconds)

    def _ranges(self) -> int:
        return sum(pool.size - pool.kept for pool in self._pools.values() if pool.is_temporary)

    async def _remove_an_idle_copy(self) -> bool:
        spare = [it for it in self._pools.values() if it.is_temporary and it.users < it.size]
        if spare:
            pool = min(spare, key=lambda it: it.used_at)
            # One that has expired would be made anew by being given a size.
            await self._shrink(pool, pool.size - 1 if pool.is_wanted() else 0)
        return bool(spare)

    async def _abandon(self, pool: Pool) -> None:
        async with self._making_room:
            if pool.users == 1:
                await self._shrink(pool, 0)

    async def _shrink(self, pool: Pool, size: int) -> None:
        earlier, pool.size = pool.size, size
        try:
            await pool.sync()
        except BaseException:
            pool.size = earlier
            raise
        if size == 0:
            key = pool.recipe.key
            del self._pools[key]
            self._recipes = {source: it for source, it in self._recipes.items() if it.key != key}


def _max_sandboxes() -> int | None:
    limiter = sandbox_limiters().get("plumbline")
    return limiter.concurrency if limiter else None


def _most_ranges(config: PlumblineConfig) -> int:
    """By default it is what Inspect allows under Docker."""
    return _max_sandboxes() or max(2 * effective_cpu_count(), config.size or 0)


def _size_of_named(config: PlumblineConfig) -> int:
    size = config.size or _NAMED_POOL_SIZE
    return min(size, _max_sandboxes() or size)


def _admits_another(pool: Pool, config: PlumblineConfig) -> bool:
    return config.size is None or pool.users - pool.kept < config.size


@dataclass
class _Slot:
    run: Run | None = None
    starting: anyio.Lock = field(default_factory=anyio.Lock)


_outside_of_inspect = _Slot()


def _slot() -> _Slot:
    state = sandbox_lifecycle_state()
    return state.get(_Slot) if state else _outside_of_inspect


async def current_run() -> Run:
    """That of the evaluation which calls. It starts at the first call."""
    slot = _slot()
    if slot.run is None:
        async with slot.starting:
            slot.run = slot.run or await Run.start()
    return slot.run


async def end_run(cleanup: bool) -> None:
    """Closes the current run, if there is one."""
    slot = _slot()
    run, slot.run = slot.run, None
    if run:
        await run.close(cleanup)
