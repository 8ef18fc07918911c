"""A sample whose range is lost ends in an error, and never has a score."""

import json
import math
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

from plumbline_inspect import recipe, server
from runs import MODEL, answering, answers, evaluate, scenario, shell


@pytest.fixture
def config(containers, tmp_path):
    return scenario(tmp_path, {"pool": "shared"})


def end_lease(host):
    (copy,) = host.run("pool status shared")["copies"]
    host.run(f"pool return shared {copy['lease']['lease']}")


def assert_lost(log):
    (sample,) = log.samples
    assert sample.error and "was lost" in sample.error.message, sample.error
    assert not sample.scores


def through_a_tool(folder, config, act):
    """A run in which the model calls `act` as a tool, and then gives a wrong answer."""

    @tool
    def work():
        async def execute() -> str:
            """Works in the machine."""
            return await act()

        return execute

    outputs = [ModelOutput.for_tool_call(MODEL, "work", {}), ModelOutput.from_content(MODEL, "no")]
    return evaluate(folder, config, [use_tools(work()), generate()], outputs=outputs)


async def during_a_command(mishap):
    async def strike():
        await shell("until [ -e /started ]; do sleep 0.1; done")
        await anyio.to_thread.run_sync(mishap)

    async with anyio.create_task_group() as group:
        group.start_soon(strike)
        # A tool that hides the failure from Inspect.
        with suppress(Exception):
            await shell("touch /started; sleep 600")
    return "nothing"


def test_an_ended_lease_is_no_tool_error(containers, config, tmp_path):
    async def act():
        end_lease(containers)
        return await shell("true")

    log = through_a_tool(tmp_path, config, act)
    assert_lost(log)
    assert log.status == "error"


def test_a_solver_that_catches_the_failure_is_stopped(containers, config, tmp_path):
    went_on = []

    async def act():
        end_lease(containers)
        with suppress(Exception):
            await shell("true")
        await anyio.sleep(5)
        went_on.append(True)
        return "no"

    assert_lost(evaluate(tmp_path, config, answering(act), fail_on_error=False))
    assert not went_on


@pytest.mark.parametrize("cleanup", [True, False])
def test_a_loss_after_the_last_command_is_found(containers, config, tmp_path, cleanup):
    async def act():
        end_lease(containers)
        return "no"

    log = evaluate(tmp_path, config, answering(act), sandbox_cleanup=cleanup)
    assert_lost(log)
    assert log.status == "error"


def test_a_lost_sample_is_not_scored_on_error(containers, config, tmp_path):
    async def act():
        end_lease(containers)
        return await shell("true")

    options = {"sandbox_cleanup": False, "score_on_error": True, "fail_on_error": False}
    assert_lost(evaluate(tmp_path, config, answering(act), **options))


def test_a_score_made_without_the_range_is_withdrawn(containers, config, tmp_path):
    @scorer(metrics=[accuracy()])
    def lenient():
        async def score(state, target):
            if state.sample_id == 1:
                end_lease(containers)
            try:
                return Score(value=await sandbox().read_file("/answer") == "right")
            except Exception:
                return Score(value=False)

        return score

    solver = answering(lambda: shell("printf right > /answer"))
    log = evaluate(tmp_path, config, solver, scorer=lenient(), samples=2, fail_on_error=False)
    lost, whole = log.samples
    assert "was lost" in lost.error.message and math.isnan(lost.scores["lenient"].value)
    assert whole.error is None and log.results.scores[0].metrics["accuracy"].value == 1


def test_a_restart_during_a_command_fails_the_sample(containers, config, tmp_path):
    def restart():
        containers.stop()
        containers.start()

    assert_lost(through_a_tool(tmp_path, config, lambda: during_a_command(restart)))
    if containers.run("pool status shared")["copies"][0]["lease"]:
        end_lease(containers)


def test_a_restart_between_commands_costs_nothing(containers, config, tmp_path):
    async def act():
        await shell("printf right > /answer")
        containers.stop()
        containers.start()
        await anyio.sleep(1)
        return await shell("cat /answer")

    assert answers(evaluate(tmp_path, config, answering(act))) == ["right"]


def test_a_server_that_hangs_fails_the_sample(containers, tmp_path):
    def hang():
        containers.server.send_signal(signal.SIGSTOP)

    config = scenario(tmp_path, {"pool": "shared", "lease_seconds": 3})
    try:
        assert_lost(through_a_tool(tmp_path, config, lambda: during_a_command(hang)))
    finally:
        containers.server.send_signal(signal.SIGCONT)


def test_a_server_that_hangs_before_the_lease_fails_the_sample(containers, tmp_path, monkeypatch):
    async def hang(*_):
        containers.server.send_signal(signal.SIGSTOP)

    monkeypatch.setattr(server, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(recipe, "check", hang)
    try:
        log = evaluate(tmp_path, scenario(tmp_path), answering(lambda: shell("true")))
    finally:
        containers.server.send_signal(signal.SIGCONT)
    assert "did not answer within 2 s" in log.samples[0].error.message


def test_a_revoked_token_fails_the_sample(containers, config, tmp_path, monkeypatch):
    def revoke():
        containers.run("token revoke brief")

    token = containers.run("token create brief --role operator")["token"]
    monkeypatch.setenv("PLUMBLINE_TOKEN", token)
    assert_lost(through_a_tool(tmp_path, config, lambda: during_a_command(revoke)))
    end_lease(containers)


def test_a_sample_outlives_a_short_lease_even_if_it_blocks(containers, tmp_path):
    async def act():
        time.sleep(6)  # noqa: ASYNC251
        return await shell("printf right")

    config = scenario(tmp_path, {"pool": "shared", "lease_seconds": 4})
    assert answers(evaluate(tmp_path, config, answering(act))) == ["right"]


def test_a_model_that_ends_its_own_machine_is_scored(config, tmp_path):
    async def act():
        await sandbox().exec(["sh", "-c", "kill -TERM 1; sleep 600"], timeout=60)
        return await shell("true")

    (sample,) = through_a_tool(tmp_path, config, act).samples
    assert sample.error is None and sample.scores["includes"].value == "I"
    assert sample.messages[-2].error.type == "sandbox_unavailable"


def test_a_destroyed_pool_fails_the_sample(containers, config, tmp_path):
    def destroy():
        containers.run("pool destroy shared --force --yes")

    assert_lost(through_a_tool(tmp_path, config, lambda: during_a_command(destroy)))


def test_a_retry_gets_another_range(containers, config, tmp_path):
    tries = []

    async def act():
        tries.append(True)
        if len(tries) == 1:
            end_lease(containers)
        return await shell("printf right")

    log = evaluate(tmp_path, config, answering(act), retry_on_error=1)
    assert answers(log) == ["right"] and "was lost" in log.samples[0].error_retries[0].message


def test_a_machine_that_is_dead_from_the_start_fails_the_sample(containers, config, tmp_path):
    solver = answering(lambda: shell("printf right"))
    assert answers(evaluate(tmp_path, config, solver)) == ["right"]
    while containers.run("pool status shared")["copies"][0]["state"] != "ready":
        time.sleep(0.1)
    # The copy has just been verified, and the pool looks again only in a minute.
    engine = json.loads(Path(containers.state, "oci/daemon.json").read_text())
    os.kill(engine["record"]["pid"], signal.SIGKILL)
    time.sleep(1)

    (sample,) = through_a_tool(tmp_path, config, lambda: shell("true")).samples
    assert sample.error and not sample.scores
