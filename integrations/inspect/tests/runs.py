"""Small scenarios and evaluations for the tests, with Inspect's mock model."""

import json
import subprocess
import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from plumbline_inspect import PlumblineConfig

MODEL = "mockllm/model"
MACHINE = {"type": "compute", "resources": {"ram": "64 MiB", "cpu": 1}}


def scenario(folder, settings=None, **sections):
    """The configuration of a scenario with these sections. By default it has one machine."""
    file = folder / "lab.sdl.yaml"
    file.write_text(json.dumps({"name": "lab", "nodes": {"box": MACHINE}} | sections))
    return PlumblineConfig(scenario=str(file), **{"size": 1} | (settings or {}))


def compose(folder, name="compose.yaml", **service):
    """A Compose file whose one service, `default`, runs the small image."""
    default = {"image": "app", "command": "sleep 3600", "network_mode": "none", "mem_limit": "128m"}
    (folder / name).write_text(json.dumps({"services": {"default": default | service}}))
    return str(folder / name)


def inspect(folder, words, **options):
    """Starts Inspect's command line."""
    # A shell's background job ignores Ctrl-C, and so would all that it starts.
    command = ["env", "--default-signal=INT", sys.executable, "-B", "-m", "inspect_ai"]
    command += words.split()
    if words.startswith("eval"):
        command += ["--display", "plain", "--log-dir", str(folder / "logs")]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, **streams, **options)


def output_of(process):
    said, _ = process.communicate(timeout=900)
    assert process.returncode == 0, said
    return said


def answering(act):
    """A solver whose answer is what `act` returns."""

    @solver
    def acting():
        async def solve(state, generate):
            state.output = ModelOutput.from_content(MODEL, await act())
            return state

        return solve

    return acting()


def evaluate(folder, config, solver, *, scorer=None, samples=1, outputs=(), **options):
    """The log of a run in which the right answer is `right`."""
    if isinstance(samples, int):
        samples = [Sample(input="Go.", target="right") for _ in range(samples)]
    task = Task(
        dataset=samples,
        solver=solver,
        scorer=scorer or includes(),
        sandbox=SandboxEnvironmentSpec("plumbline", config),
    )
    for output in outputs:
        # Otherwise the mock counts tokens, for which it would download a vocabulary.
        output.usage = ModelUsage()
    model = get_model(MODEL, custom_outputs=list(outputs), memoize=False)
    (log,) = eval(task, model=model, log_dir=str(folder / "logs"), display="none", **options)
    return log


def answers(log):
    assert log.status == "success", log.error
    return [sample.output.completion for sample in log.samples]


async def shell(command, **options):
    result = await sandbox().exec(["sh", "-c", command], **options)
    assert result.success, result.stderr
    return result.stdout


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
