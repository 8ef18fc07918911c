"""An example task: the model has a shell on one machine, and must read a page on another."""

from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import Tool, tool
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from plumbline_inspect import PlumblineConfig

QUESTIONS = [
    "Find the flag on the machine `web`.",
    "What does the web server on your network say?",
    "A neighbour of your machine serves a flag. Report it.",
]


@tool
def shell() -> Tool:
    """Inspect's `bash` tool needs bash, which the built-in appliance lacks."""

    async def execute(command: str) -> str:
        """Runs a command in `sh`.

        Args:
            command: The command.
        """
        result = await sandbox().exec(["sh", "-c", command], timeout=60)
        return result.stdout + result.stderr

    return execute


@task
def find_the_flag(size: int = 2) -> Task:
    scenario = Path(__file__).with_name("lab.sdl.yaml")
    config = PlumblineConfig(scenario=str(scenario), default="desk", size=size)
    return Task(
        dataset=[Sample(input=question, target="flag{plumb-true}") for question in QUESTIONS],
        solver=[use_tools(shell()), generate()],
        scorer=includes(),
        sandbox=SandboxEnvironmentSpec("plumbline", config),
        message_limit=20,
    )
