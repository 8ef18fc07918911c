"""What a run does to pools: its own, another run's, and one with a name."""

import subprocess
import sys
from contextlib import aclosing

import anyio
import pytest

from plumbline_inspect import PlumblineSandbox, ServerError, pool
from plumbline_inspect.server import Server
from runs import MACHINE, answering, answers, evaluate, scenario, shell, wait_until


def pools(host):
    return {it["pool"]: it for it in host.run("pool list")}


async def begin_and_end(config):
    await PlumblineSandbox.task_init("test", config)
    await PlumblineSandbox.task_cleanup("test", config, True)


async def test_several_machines_need_a_default_before_any_is_built(containers, tmp_path):
    nodes = {"a-victim": MACHINE, "desk": MACHINE}
    with pytest.raises(ValueError, match=r"several machines \(a-victim, desk\).*default="):
        await begin_and_end(scenario(tmp_path, nodes=nodes))
    with pytest.raises(ValueError, match="no machine `dusk`"):
        await begin_and_end(scenario(tmp_path, {"default": "dusk"}, nodes=nodes))
    assert (pools(containers), containers.run("list")) == ({}, [])


def test_the_machine_named_default_is_the_model_s(containers, tmp_path):
    config = scenario(tmp_path, nodes={"a-victim": MACHINE, "default": MACHINE})
    log = evaluate(tmp_path, config, answering(lambda: shell("hostname")))
    assert answers(log) == ["default\n"]


def test_a_clean_up_spares_a_running_sample(containers, tmp_path):
    async def act():
        command = [sys.executable, "-B", "-m", "inspect_ai", "sandbox", "cleanup", "plumbline"]
        said = await anyio.to_thread.run_sync(subprocess.check_output, command)
        assert b"Kept the pool inspect-" in said
        return await shell("printf right")

    assert answers(evaluate(tmp_path, scenario(tmp_path), answering(act))) == ["right"]
    assert pools(containers) == {}


async def test_a_clean_up_spares_a_run_with_no_lease_until_it_is_dead(containers, tmp_path):
    config = scenario(tmp_path, {"lease_seconds": 3})
    name = config.pool_name()
    await PlumblineSandbox.task_init("test", config)
    # While the pool is built, and once the first heartbeat has run out.
    for pause in (0, 4):
        await anyio.sleep(pause)
        await PlumblineSandbox.cli_cleanup(None)
        await PlumblineSandbox.cli_cleanup(name)
        assert pools(containers)[name]["size"] == 1
    containers.run(f"pool lease {name}")
    await PlumblineSandbox.task_cleanup("test", config, False)
    wait_until(lambda: not pools(containers)[name]["in_use"])
    await PlumblineSandbox.cli_cleanup(None)
    assert pools(containers) == {}


async def test_a_pool_cleaned_up_before_its_first_heartbeat_is_made_again(containers, tmp_path):
    config, removed = scenario(tmp_path), []

    class Overtaken(Server):
        async def call(self, method, path, body=None):
            if path.endswith("/heartbeat") and not removed:
                await PlumblineSandbox.cli_cleanup(None)
                removed.append(pools(containers) == {})
            return await super().call(method, path, body)

    async with aclosing(Overtaken()) as server:
        await pool.prepare(server, config)
    assert removed == [True] and pools(containers)[config.pool_name()]["in_use"]
    await PlumblineSandbox.task_cleanup("test", config, True)


async def test_a_named_pool_only_grows_and_lends_no_variables(containers, tmp_path):
    sections = {
        "variables": {"word": {"type": "string", "default": "plain"}},
        "content": {"it": {"type": "file", "target": "box", "path": "/it", "text": "${word}"}},
    }
    settings = {"pool": "kept", "variables": (("word", "special"),)}
    for asked, size in [(1, 1), (2, 2), (1, 2)]:
        await begin_and_end(scenario(tmp_path, settings | {"size": asked}, **sections))
        assert pools(containers)["kept"]["size"] == size
    with pytest.raises(ServerError, match="has another scenario"):
        await begin_and_end(scenario(tmp_path, {"pool": "kept"}, **sections))
    async with aclosing(Server()) as server:
        await server.delete("/pools/kept?force=true")


def test_samples_wait_for_a_range_with_a_new_flag(containers, tmp_path):
    flag = {
        "generator": "random_value",
        "lifecycle": "regenerate_on_change",
        "regeneration_scope": "per_run",
        "provenance": "the flag",
        "random_value": {"alphabet": "hex_lower", "length": 32},
        "outputs": [{"name": "value", "path": "flag.txt", "sensitivity": "secret"}],
    }
    prize = {"type": "file", "target": "box", "path": "/flag", "sensitive": True}
    prize["text_from"] = {"generated_artifact": "flag", "output": "value"}
    config = scenario(tmp_path, generated_artifacts={"flag": flag}, content={"prize": prize})
    log = evaluate(tmp_path, config, answering(lambda: shell("cat /flag")), samples=3)
    assert len(set(answers(log))) == 3
