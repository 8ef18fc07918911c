"""Inspect's own tools and the forks of a sample, on Debian as a container and as a guest."""

import os
import select
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest
from inspect_ai import eval
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.tool import bash, bash_session, python, text_editor
from inspect_ai.util import sandbox

from host import provider_settings
from plumbline_inspect import ServerError, sample_range
from runs import MODEL, answering, answers, compose, evaluate, inspect, output_of, shell

EXAMPLE = Path(__file__).parent.parent / "example/best_of_four/task.py"
HUMAN_TASK = """
from inspect_ai import Task, task
from inspect_ai.agent import human_cli
from inspect_ai.dataset import Sample

@task
def by_hand():
    return Task(dataset=[Sample(input="Go.")], solver=human_cli(), sandbox=("plumbline", {file!r}))
"""


@pytest.fixture(params=["oci", pytest.param("libvirt", marks=pytest.mark.guests)])
def debian(request):
    host = request.getfixturevalue(request.param)
    host.add_debian()
    with provider_settings(PLUMBLINE_STATE=host.state, PLUMBLINE_BACKEND=host.backend):
        yield host
    assert host.is_empty()


async def typed(line, expected):
    """Types into the bash session, and reads until it has said `expected`."""
    session = bash_session(wait_for_output=1)
    said = await session(action="type_submit", input=line)
    with anyio.fail_after(300):
        while expected not in said:
            said += await session(action="read")


def test_inspect_s_tools_work_in_a_range_and_in_its_fork(debian, tmp_path):
    async def act():
        assert await bash()("echo $((6 * 7))") == "42\n"
        assert await python()("print(6 * 7)") == "42\n"
        edit = text_editor()
        await edit(command="create", path="/tmp/note", file_text="one")
        await edit(command="str_replace", path="/tmp/note", old_str="one", new_str="two")
        await typed("kept=$((6 * 7)); echo set$kept", "set42")
        await typed("echo still$kept", "still42")

        (fork,) = await sample_range().fork(1)
        async with fork.use():
            await edit(command="str_replace", path="/tmp/note", old_str="two", new_str="fork")
            assert await shell("cat /tmp/note") == "fork"
            if debian.backend == "libvirt":
                await typed("echo forked$kept", "forked42")
        return await shell("cat /tmp/note")

    assert answers(evaluate(tmp_path, None, answering(act))) == ["two"]


def test_a_solver_checkpoints_restores_and_forks(unserved, tmp_path):
    async def act():
        own = sample_range()
        await sandbox().write_file("step", "one")
        await own.checkpoint("first")
        await sandbox().write_file("step", "two")
        (earlier,), (now,) = await own.fork(1, "first"), await own.fork(1)
        await own.restore("first")
        assert await shell("cat step") == "one"
        with pytest.raises(ServerError, match="never-taken"):
            await own.restore("never-taken")
        async with earlier.use():
            assert await shell("cat step") == "one"
            (grandchild,) = await sample_range().fork(1)
        await earlier.discard()
        async with grandchild.use():
            with pytest.raises(RuntimeError, match="has been discarded"):
                await shell("true")
        own.continue_in(now)
        return await shell("cat step")

    log = evaluate(tmp_path, compose(tmp_path), answering(act))
    assert answers(log) == ["two"] and unserved.is_empty()
    records = [it.data for it in log.samples[0].events if it.event == "info"]
    assert [it["evidence"]["fork"] for it in records if it["action"] == "fork"] == [True] * 3


def test_the_best_of_four_continuations_is_scored(unserved, tmp_path):
    unserved.add_debian()
    numerals = [("4", "IV"), ("9", "IX"), ("40", "XL"), ("1994", "MCMXCIV")]
    counts, arrived, everyone = [1, 4, 0, 2], [], []

    async def answer(messages, *_):
        """Each continuation knows another number of the numerals. All four run at once."""
        if messages[-1].text == "Now repair it.":
            known = dict(numerals[: counts[len(arrived)]])
            arrived.append(True)
            everyone[:] = everyone or [anyio.Event()]
            if len(arrived) == len(counts):
                everyone[0].set()
            with anyio.fail_after(120):
                await everyone[0].wait()
            program = f"import sys; print({known}.get(sys.argv[1]))"
            command = f'mkdir mine && echo "{program}" > roman.py && echo {len(known)}'
            output = ModelOutput.for_tool_call(MODEL, "bash", {"command": command})
        else:
            output = ModelOutput.from_content(MODEL, messages[-1].text)
        output.usage = ModelUsage()
        return output

    model = get_model(MODEL, custom_outputs=answer, memoize=False)
    (log,) = eval(str(EXAMPLE), model=model, log_dir=str(tmp_path), display="none")
    assert answers(log) == ["4\n"] and log.samples[0].scores["passes"].value == 1
    assert unserved.is_empty()


def await_text(stream, text):
    """What `stream` gives until `text` has come."""
    shown = b""
    while text not in shown:
        assert select.select([stream], [], [], 120)[0], shown
        more = os.read(stream, 4096)
        assert more, shown
        shown += more
    return shown.decode()


def test_a_person_solves_a_task_through_human_cli(containers, tmp_path):
    containers.add_debian()
    file = compose(tmp_path, image="python:3.12-bookworm")
    (tmp_path / "task.py").write_text(HUMAN_TASK.format(file=file))
    settings = os.environ | {"PYTHONUNBUFFERED": "1"}
    master, slave = os.openpty()
    with ExitStack() as stack:
        run = inspect(tmp_path, f"eval task.py --model {MODEL}", env=settings)
        stack.callback(run.terminate)
        told = await_text(run.stdout.fileno(), b"fi'\n")
        command = shlex.split(told[told.index("plumbline --server") :].splitlines()[0])
        stack.callback(subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave).terminate)
        await_text(master, b"# ")
        # Inspect prints the command before its service is there.
        os.write(master, b"until task start; do sleep 1; done; task submit right\r")
        await_text(master, b"or No (n)")
        os.write(master, b"y\r")
        output_of(run)
    (log,) = (tmp_path / "logs").iterdir()
    (sample,) = read_eval_log(log).samples
    assert sample.output.completion == "right"
