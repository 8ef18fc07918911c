"""Small scenarios and evaluations for the tests, with Inspect's mock model."""

import json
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
    task = Task(
        dataset=[Sample(input="Go.", target="right") for _ in range(samples)],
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
