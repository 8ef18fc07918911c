"""A pool's life around a run: made or grown before it, kept in use, and destroyed afterwards."""

import re
import secrets
from pathlib import Path
from typing import Any

import anyio

from .config import TEMPORARY, PlumblineConfig
from .renewal import Renewal
from .server import Server, ServerError
from .upload import scenario_files, source_files

_HEARTBEAT_SECONDS = 30
_ATTEMPTS = 3
_heartbeats: dict[str, Renewal] = {}


async def prepare(server: Server, config: PlumblineConfig) -> None:
    """Has the pool exist with at least the size that is asked for, and be in use until `leave`."""
    name = config.pool_name()
    path, request = f"/pools/{name}", await _request(server, config)
    await _check_default(server, config, request)
    seconds = min(config.lease_seconds, _HEARTBEAT_SECONDS)
    for attempt in range(1, _ATTEMPTS + 1):
        is_large_enough = await _size(server, name) >= config.size
        size = {} if is_large_enough else {"size": config.size}
        try:
            await server.call("PUT", path, request | size)
            pool = await server.call("POST", f"{path}/heartbeat", {"seconds": seconds})
            if pool["size"] >= config.size:
                break
        except ServerError as error:
            # Until its first heartbeat, a clean-up takes the pool for a dead run's.
            was_removed = error.status in (404, 409) and not await _size(server, name)
            if not was_removed or attempt == _ATTEMPTS:
                raise
    leave(name)
    _heartbeats[name] = Renewal(f"{path}/heartbeat", seconds)


def leave(name: str) -> None:
    """Ends this run's heartbeat."""
    if heartbeat := _heartbeats.pop(name, None):
        heartbeat.stop()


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


async def _request(server: Server, config: PlumblineConfig) -> dict[str, Any]:
    scenario = Path(config.scenario)
    files = scenario_files(scenario, config.imports)
    request = {
        "scenario": scenario.name,
        "variables": dict(config.variables),
        "reset_variables": True,
        "files": files,
    }
    used = await server.call("POST", f"/pools/{config.pool_name()}/sources", request)
    return request | {"files": files | source_files(scenario, used)}


async def _check_default(server: Server, config: PlumblineConfig, request: dict[str, Any]) -> None:
    """Learns the machines' names from a plan for a range that does not exist. It builds nothing."""
    path = f"/ranges/{config.pool_name()}-{secrets.token_hex(4)}/plans"
    try:
        planned = await server.call("POST", path, request | {"authorize": False})
    except ServerError as error:
        # A token for this pool alone cannot plan. Each sample checks again.
        if error.status != 403:
            raise
    else:
        config.default_among(list(planned["view"]["impacts"]))


async def _view(server: Server, name: str) -> Any:
    try:
        return await server.call("GET", f"/pools/{name}")
    except ServerError as error:
        if error.status != 404:
            raise
        return None


async def _size(server: Server, name: str) -> int:
    """It is 0 if there is no such pool. One that is being removed is waited for."""
    while pool := await _view(server, name):
        if pool["size"]:
            return int(pool["size"])
        if pool["fault"]:
            raise ServerError(f"the pool `{name}` cannot be removed: {pool['fault']}")
        await anyio.sleep(0.5)
    return 0
