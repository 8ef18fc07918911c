"""Inspect's own checks of a sandbox provider, and a few more, on one real guest."""

import re
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import pytest
from inspect_ai.util import OutputLimitExceededError, SandboxEnvironment
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from plumbline_inspect import PlumblineConfig, PlumblineSandbox, RangeLostError, ServerError
from plumbline_inspect.run import current_run

SCENARIO = Path(__file__).with_name("checks.sdl.yaml")
CONFIG = PlumblineConfig(scenario=str(SCENARIO), user="agent", size=1, pool="checks")
pytestmark = pytest.mark.guests


@pytest.fixture(scope="module")
async def sandbox_env(guests: object) -> AsyncIterator[SandboxEnvironment]:
    await PlumblineSandbox.task_init("checks", CONFIG)
    machines = await PlumblineSandbox.sample_init("checks", CONFIG, {})
    yield machines["box"]
    await PlumblineSandbox.sample_cleanup("checks", CONFIG, machines, True)
    await PlumblineSandbox.task_cleanup("checks", CONFIG, True)


def test_inspect_has_as_many_checks_as_are_claimed() -> None:
    assert len(self_check.__all__) == 50


async def until_none_runs(sandbox_env: SandboxEnvironment, program: str) -> None:
    with anyio.fail_after(120):
        while (await sandbox_env.exec(["pidof", program])).success:  # noqa: ASYNC110
            await anyio.sleep(0.1)


async def test_a_timeout_ends_a_process_that_left_its_session(
    sandbox_env: SandboxEnvironment,
) -> None:
    with pytest.raises(TimeoutError):
        await sandbox_env.exec(["sh", "-c", "(setsid sleep 600 &); sleep 600"], timeout=2)
    assert not (await sandbox_env.exec(["pidof", "sleep"])).success


async def test_a_program_that_writes_too_much_is_ended(sandbox_env: SandboxEnvironment) -> None:
    with pytest.raises(OutputLimitExceededError):
        await sandbox_env.exec(["yes"])
    await until_none_runs(sandbox_env, "yes")


async def test_a_cancelled_call_ends_its_program(sandbox_env: SandboxEnvironment) -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(sandbox_env.exec, ["sleep", "600"])
        while not (await sandbox_env.exec(["pidof", "sleep"])).success:  # noqa: ASYNC110
            await anyio.sleep(0.1)
        group.cancel_scope.cancel()
    await until_none_runs(sandbox_env, "sleep")


async def test_a_program_may_answer_while_it_reads(sandbox_env: SandboxEnvironment) -> None:
    text = "0123456789abcde\n" * (1 << 19)
    assert (await sandbox_env.exec(["cat"], input=text, timeout=120)).stdout == text


async def metric(pattern: str) -> int:
    server = (await current_run()).server
    text = (await server._http.get("/metrics")).raise_for_status().text
    return sum(map(int, re.findall(rf"^plumbline_{pattern} (\d+)$", text, re.MULTILINE)))


TURNED_AWAY = r'requests_total\{.*status="429"\}'


async def test_a_command_waits_for_a_place(sandbox_env: SandboxEnvironment) -> None:
    before, results = await metric(TURNED_AWAY), []

    async def run() -> None:
        results.append((await sandbox_env.exec(["sh", "-c", "sleep 2; echo >> ran"])).success)

    async with anyio.create_task_group() as group:
        for _ in range(6):
            group.start_soon(run)
    assert await metric(TURNED_AWAY) > before
    assert (results, await sandbox_env.read_file("ran")) == ([True] * 6, "\n" * 6)


async def test_waiting_samples_leave_room_for_commands(sandbox_env: SandboxEnvironment) -> None:
    before = await metric(TURNED_AWAY)
    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(PlumblineSandbox.sample_init, "checks", CONFIG, {})
        with anyio.fail_after(120):
            while not await metric("pending"):  # noqa: ASYNC110
                await anyio.sleep(0.1)
        assert (await sandbox_env.exec(["sleep", "1"])).success
        group.cancel_scope.cancel()
    assert await metric(TURNED_AWAY) == before


async def test_a_missing_folder_is_the_command_s_failure(sandbox_env: SandboxEnvironment) -> None:
    result = await sandbox_env.exec(["true"], cwd="missing")
    assert not result.success and "/home/agent/missing" in result.stderr


async def test_a_bad_scenario_is_shown_at_its_line(guests: object, tmp_path: Path) -> None:
    scenario = tmp_path / "bad.sdl.yaml"
    scenario.write_text("name: bad\nnodes:\n  box: {type: computer}\n")
    with pytest.raises(ServerError, match=r"bad\.sdl\.yaml:3"):
        await PlumblineSandbox.task_init("checks", str(scenario))


# This one gives the lease up, so it comes last.
async def test_an_ended_lease_reaches_nothing(sandbox_env: SandboxEnvironment) -> None:
    assert isinstance(sandbox_env, PlumblineSandbox)
    await sandbox_env._hold.server.delete(sandbox_env._lease.path)
    with pytest.raises(RangeLostError, match="no such lease"):
        await sandbox_env.exec(["true"])
