"""From a source to the request that makes its pool."""

import hashlib
import json
import logging
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai._util.logger import warn_once
from inspect_ai.util._sandbox.environment import sandbox_prebuilt

from . import binary
from .server import Server, ServerError
from .source import STDIN, Source
from .upload import scenario_files, source_files

logger = logging.getLogger(__name__)

# The start of the name of each pool that is made for one run, and destroyed after it.
TEMPORARY = "inspect-"
_PROJECT = "inspect"
_NAME = re.compile(r'^  "name": "[^"]*"', re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    """A scenario or a project with its variables, files and images, wherever it came from."""

    key: str
    """Equal for equal requests to the same pool."""
    request: dict[str, Any] = field(repr=False)
    default: str | None = None
    """The service with `x-default`."""
    services: tuple[str, ...] = ()


async def resolve(server: Server, source: Source) -> Recipe:
    """Has the server pull and build a project's images too."""
    if not source.is_compose:
        request = await _of_scenario(server, source)
        return Recipe(_key(source, request), request)
    found = await _of_project(server, source, ["--no-build"] if sandbox_prebuilt() else [])
    request = found["request"] | {"reset_variables": True}
    file = request["files"][request["scenario"]]
    # The project's name was only for its builds, and must not keep equal projects apart.
    file["text"] = _NAME.sub(f'  "name": "{_PROJECT}"', file["text"], count=1)
    return Recipe(_key(source, request), request, found["default"], tuple(found["services"]))


async def check(server: Server, source: Source) -> None:
    """Fails for a mistake in the source. Nothing is pulled, built or started."""
    if source.is_compose:
        found = await _of_project(server, source, ["--dry-run"])
        if source.config.default is None:
            default_among(found["services"], source, found["default"])
        return
    # A plan for a range that does not exist names the machines.
    path = f"/ranges/{source.config.pool or _PROJECT}-{secrets.token_hex(4)}/plans"
    request = await _of_scenario(server, source)
    try:
        planned = await server.call("POST", path, request | {"authorize": False})
    except ServerError as error:
        # A token for this pool alone cannot plan. Each sample checks again.
        if error.status != 403:
            raise
    else:
        default_among(list(planned["view"]["impacts"]), source, None)


def default_among(machines: list[str], source: Source, marked: str | None) -> str:
    """The machine that the model acts in. A guess might hand it the one it is to attack."""
    file, chosen = source.config.scenario, source.config.default or marked
    name = chosen or (machines[0] if len(machines) == 1 else "default")
    if name in machines:
        return name
    if not machines:
        raise ValueError(f"{file} has no machine")
    listed = ", ".join(sorted(machines))
    if chosen:
        raise ValueError(f"{file} has no machine `{name}`; it has {listed}")
    how = "`x-default: true`" if source.is_compose else "PlumblineConfig(default=...)"
    raise ValueError(
        f"{file} has several machines ({listed}); say which one the model acts in "
        f"with {how}, or name that one `default`"
    )


def _key(source: Source, request: dict[str, Any]) -> str:
    text = json.dumps([source.config.pool, request], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


async def _of_project(server: Server, source: Source, flags: list[str]) -> Any:
    config = source.config
    # A build removes the earlier ones of its project, which another sample may be waiting to use.
    identity = hashlib.sha256(repr((config.scenario, source.variables)).encode()).hexdigest()
    words = [*flags, "--", config.pool or TEMPORARY + identity[:8], config.scenario]
    stdin = source.text if config.scenario == STDIN else b""
    async with server.watched():
        found = await binary.resolve(server.address, words, dict(source.variables), stdin)
    for warning in found["warnings"]:
        warn_once(logger, f"plumbline: {warning}")
    for remark in found["remarks"]:
        logger.info("plumbline: %s: %s", config.scenario, remark)
    return found


async def _of_scenario(server: Server, source: Source) -> dict[str, Any]:
    scenario = Path(source.config.scenario)
    files = scenario_files(scenario, source.config.imports)
    request = {
        "scenario": scenario.name,
        "variables": dict(source.variables),
        "reset_variables": True,
        "files": files,
    }
    used = await server.call("POST", f"/pools/{source.config.pool or _PROJECT}/sources", request)
    return request | {"files": files | source_files(scenario, used)}
