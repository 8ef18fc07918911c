"""What a run leaves when it is interrupted or killed, and what it says when it has no server."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log

from host import serving
from plumbline_inspect import PlumblineSandbox, ServerError
from plumbline_inspect.run import current_run
from runs import answering, answers, compose, evaluate, inspect, output_of, shell, wait_until

# The second sample hangs, the first time.
TASK = """
from pathlib import Path
import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox
from plumbline_inspect import PlumblineConfig

@solver
def work():
    async def solve(state, generate):
        state.output.completion = str((await sandbox().exec(["mkdir", "mine"])).success)
        with open("ran", "a") as ran:
            ran.write(str(state.sample_id))
        if Path("ran").read_text() == "12":
            await anyio.sleep(600)
        return state
    return solve

@task
def hanging(pool=None):
    config = PlumblineConfig(scenario="compose.yaml", pool=pool, size=1, lease_seconds=8)
    samples = [Sample(input="Go.") for _ in range(2)]
    return Task(samples, solver=work(), sandbox=SandboxEnvironmentSpec("plumbline", config))
"""


def hanging_run(folder, options=""):
    compose(folder)
    (folder / "task.py").write_text(TASK)
    words = f"eval task.py --model mockllm/model --max-samples 1 --log-buffer 1 {options}"
    run = inspect(folder, words, start_new_session=True)
    ran = folder / "ran"
    wait_until(lambda: run.poll() is not None or (ran.exists() and ran.read_text() == "12"))
    assert run.poll() is None, run.communicate()[0]
    return run


def retried(folder):
    (killed,) = (folder / "logs").glob("*.eval")
    output_of(inspect(folder, f"eval-retry {killed}"))
    logs = [read_eval_log(it) for it in list_eval_logs(str(folder / "logs"))]
    (log,) = [it for it in logs if it.status == "success"]
    return answers(log), (folder / "ran").read_text()


def test_ctrl_c_cleans_up(unserved, tmp_path):
    run = hanging_run(tmp_path)
    os.killpg(run.pid, signal.SIGINT)
    run.communicate(timeout=300)
    assert unserved.is_empty()


def test_a_killed_run_leaves_nothing_and_is_retried(unserved, tmp_path):
    run = hanging_run(tmp_path)
    run.kill()
    run.communicate()
    wait_until(unserved.is_empty)
    assert retried(tmp_path) == (["True", "True"], "122")


def test_a_killed_run_frees_its_named_pool(oci, tmp_path):
    with serving(oci):
        run = hanging_run(tmp_path, "-T pool=named")
        run.kill()
        run.communicate()
        assert retried(tmp_path) == (["True", "True"], "122")


def test_kept_ranges_outlive_the_server_until_a_clean_up(unserved, tmp_path, monkeypatch):
    monkeypatch.setattr("plumbline_inspect.pool._HEARTBEAT_SECONDS", 4)
    solver = answering(lambda: shell("echo kept > note"))
    options = {"samples": 2, "max_sandboxes": 1, "sandbox_cleanup": False}
    assert answers(evaluate(tmp_path, compose(tmp_path), solver, **options)) == ["", ""]
    (pool,) = unserved.run("pool list")
    assert len(pool["copies"]) == 2 and not pool["temporary"]
    for copy in pool["copies"]:
        lease = copy["lease"]
        assert datetime.fromisoformat(lease["expires_at"]) > datetime.now(UTC) + timedelta(hours=3)
        words = ["exec", copy["range"], "default", "--lease", lease["lease"], "--", "cat", "note"]
        assert subprocess.check_output(["plumbline", *words]) == b"kept\n"
    wait_until(lambda: not unserved.run("pool list")[0]["in_use"])
    assert "Destroyed the pool" in output_of(inspect(tmp_path, "sandbox cleanup plumbline"))
    assert unserved.is_empty()


def test_a_server_that_dies_is_named_as_the_cause(unserved, tmp_path):
    async def act():
        (await current_run())._private._process.kill()
        return await shell("true")

    (sample,) = evaluate(tmp_path, compose(tmp_path), answering(act)).samples
    assert "the private server ended with signal 9" in sample.error.message
    assert unserved.is_empty()


async def test_a_server_that_cannot_start_says_why(unserved, tmp_path, monkeypatch):
    file = compose(tmp_path)
    monkeypatch.setenv("PLUMBLINE_BACKEND", "hyper-v")
    with pytest.raises(ServerError, match=r"(?s)did not start.*hyper-v"):
        await PlumblineSandbox.task_init("test", file)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServerError, match="not on the PATH"):
        await PlumblineSandbox.task_init("test", file)
