"""The provider: what Inspect calls around a run and around each sample."""

import sys
from importlib.metadata import version
from typing import Any

import anyio
from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType, sandboxenv, store

from . import pool, recipe
from .config import PlumblineConfig
from .hold import Hold
from .machine import Machine
from .ranges import Range
from .run import Run, current_run, end_run
from .source import Source, files_to_look_for, own_of_sample

_VERSION = version("plumbline-inspect")


@sandboxenv(name="plumbline")
class PlumblineSandbox(Machine):
    """One machine of a sample's range."""

    @classmethod
    def config_files(cls) -> list[str]:
        # Inspect does not say which task it asks for, so that is read from the caller's frame.
        return files_to_look_for(sys._getframe(1).f_locals.get("task"))

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> PlumblineConfig:
        return PlumblineConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        source = Source.of(config)
        run = await current_run()
        try:
            if not source.needs_metadata:
                await recipe.check(run.server, source)
        except BaseException:
            if not run.has_tasks:
                await end_run(cleanup=True)
            raise
        run.has_tasks = True

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        source = Source.of(own_of_sample() or config).for_sample(metadata)
        run = await current_run()
        wanted = await run.recipe(source)
        hold = await run.take(wanted, source.config)
        try:
            machines = await cls._machines(hold, source, wanted)
        except BaseException:
            await hold.give_back()
            run.release(hold)
            raise
        Range(hold, hold.lease, machines)._become_the_sample_s()
        return dict(machines)

    @classmethod
    async def _machines(
        cls, hold: Hold, source: Source, wanted: recipe.Recipe
    ) -> dict[str, Machine]:
        """By the names of their sandboxes. The default one comes first."""
        evidence = await hold.server.call("GET", f"{hold.lease.path}/evidence")
        store().set("plumbline", evidence | {"provider_version": _VERSION})
        instances = {name: name for name in evidence["machines"]}
        for service in wanted.services:
            # As under Docker, a service with several replicas stands for the first.
            if service not in instances:
                instances[service] = instances.pop(f"{service}-1")
        first = recipe.default_among(list(instances), source, wanted.default)
        machines: dict[str, Machine] = {
            name: cls(
                hold, hold.lease, instances[name], source.config.user if name == first else None
            )
            for name in dict.fromkeys([first, *sorted(instances)])
        }
        # A lease observes nothing, and a machine that is dead already is no act of the model's.
        try:
            async with anyio.create_task_group() as group:
                for machine in machines.values():
                    group.start_soon(machine._probe)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return machines

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        hold = next(iter(environments.values())).as_type(PlumblineSandbox)._hold
        run = await current_run()
        try:
            await (hold.give_back() if interrupted else hold.finish())
        finally:
            run.release(hold)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        # Inspect makes all of these calls at the run's end, so the first does the work.
        await end_run(cleanup)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        run = await Run.start()
        try:
            await pool.clean_up(run.server, id)
        finally:
            await run.close(cleanup=True)
