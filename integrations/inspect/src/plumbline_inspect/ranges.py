"""How a solver or a scorer checkpoints, restores and forks its sample's range."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from inspect_ai.log import transcript
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox.context import (
    sandbox_environments_context_var,
    sandbox_with_environments_context_var,
)
from inspect_ai.util._sandbox.events import SandboxEnvironmentProxy

from .hold import Hold
from .machine import Machine
from .server import Lease

_current: ContextVar["Range | None"] = ContextVar("plumbline_range", default=None)


def sample_range() -> "Range":
    """The range that `sandbox()` acts in: the running sample's, or the fork that is in use."""
    found = _current.get()
    if found is None:
        raise RuntimeError("this is not a sample that runs in the sandbox `plumbline`")
    # Inspect wraps the sample's machines only once the provider has returned them.
    found._sandboxes = found._sandboxes or sandbox_environments_context_var.get({})
    return found


class Range:
    """All the machines of one sample. A call that the server refuses raises `ServerError`."""

    def __init__(self, hold: Hold, lease: Lease, machines: dict[str, Machine]) -> None:
        self._hold, self._lease, self._machines = hold, lease, machines
        self._sandboxes: dict[str, SandboxEnvironment] = {}
        # A range's logs outlive its leases, so its last run may be another sample's.
        self._run_number: int | None = None

    @property
    def name(self) -> str:
        """What the command line calls it."""
        return self._lease.range

    async def checkpoint(self, name: str = "default") -> None:
        """Saves it as it is. Of containers only the files are saved, and no process."""
        await self._call("POST", "checkpoints", {"name": name})
        self._record("checkpoint", checkpoint=name)

    async def restore(self, name: str = "default") -> None:
        """Returns to a checkpoint. Until one is taken, `default` is how the range was leased."""
        await self._call("POST", "reset", {"checkpoint": name})
        self._run_number = None
        self._forget_injected_tools()
        self._record("restore", checkpoint=name)

    async def fork(self, count: int, checkpoint: str | None = None) -> list["Fork"]:
        """Makes copies of it as it is now, or of a checkpoint. They go when the sample ends."""
        parent = self._lease
        granted = await self._call("POST", "forks", {"count": count, "checkpoint": checkpoint})
        leases = [Lease(parent.pool, it["lease"], it["range"], parent) for it in granted]
        self._hold.leases += leases
        forks = [Fork(self, lease) for lease in leases]
        for fork in forks:
            evidence = await fork._call("GET", "evidence", None)
            self._record("fork", checkpoint=checkpoint, evidence=evidence)
        return forks

    def continue_in(self, fork: "Fork") -> None:
        """From now on this range's sandboxes are those of one of its forks, for the scorers too."""
        if fork._parent is not self or fork._lease not in self._hold.leases:
            raise ValueError(f"`{fork.name}` is discarded, or is not a fork of `{self.name}`")
        self._record("continue_in", fork=fork.name)
        fork._is_continued = True
        self._lease = fork._lease
        self._run_number = fork._run_number
        for machine in self._machines.values():
            machine._lease = fork._lease
        self._forget_injected_tools()

    def _become_the_sample_s(self) -> None:
        _current.set(self)

    async def _call(self, method: str, route: str, body: object) -> Any:
        call = partial(self._hold.server.call, method, f"{self._lease.path}/{route}", body)
        return await self._hold.through(self._lease, call, is_exec=False)

    def _forget_injected_tools(self) -> None:
        """Has Inspect look again for the programs that it puts into a sandbox."""
        for sandbox in [*self._sandboxes.values(), *self._machines.values()]:
            sandbox._tools_injected = False

    def _record(self, action: str, **details: Any) -> None:
        transcript().info({"action": action, "range": self.name, **details}, source="plumbline")


class Fork(Range):
    """A range of its own, with the addresses and the state that its parent had."""

    def __init__(self, parent: Range, lease: Lease) -> None:
        machines = {name: it._in_fork(lease) for name, it in parent._machines.items()}
        super().__init__(parent._hold, lease, machines)
        self._sandboxes = {name: SandboxEnvironmentProxy(it) for name, it in machines.items()}
        self._parent, self._first_lease = parent, lease
        self._is_continued = False

    @asynccontextmanager
    async def use(self) -> AsyncIterator[None]:
        """In the block, `sandbox()` and Inspect's tools act in this fork. Other tasks are apart."""
        sandboxes = sandbox_environments_context_var.set(self._sandboxes)
        found = sandbox_with_environments_context_var.set({})
        current = _current.set(self)
        try:
            yield
        finally:
            _current.reset(current)
            sandbox_with_environments_context_var.reset(found)
            sandbox_environments_context_var.reset(sandboxes)

    async def discard(self) -> None:
        """Destroys it now, with the forks that were made from it."""
        if self._is_continued:
            raise ValueError(f"`{self.name}` cannot be discarded, since its parent continues in it")
        await self._hold.end_fork(self._first_lease)
