"""Tasks that know only Docker. Inspect would prefer the Dockerfile here to a task's own file."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, ComposeService, SandboxEnvironmentSpec, sandbox


@solver
def look_around():
    async def solve(state, generate):
        script = 'echo $COLOUR $WORD $LEAKED "$(curl -s web_1:8000)"'
        seen = await sandbox().exec(["sh", "-c", script])
        assert (await sandbox("Desk").exec(["pwd"], user="keeper")).stdout == "/root\n"
        made = await sandbox("web_1").read_file("made")
        notes = await sandbox().exec(["cat", "/root/given", "/root/set-up"])
        name = (await sandbox().connection()).command.split(" --lease")[0].split()[-1]
        state.output.completion = " ".join(f"{name} {seen.stdout} {made} {notes.stdout}".split())
        return state

    return solve


@solver
def read_made():
    async def solve(state, generate):
        state.output.completion = await sandbox().read_file("made")
        return state

    return solve


@task
def stack():
    red = Sample(
        input="Go.",
        metadata={"favourite colour": "red"},
        files={"given": "given\n"},
        setup="echo set-up > set-up",
    )
    blue = Sample(input="Go.", metadata={"favourite colour": "blue"})
    return Task([red, blue], solver=look_around(), sandbox=("docker", "stack.yaml"))


@task
def beside():
    return Task([Sample(input="Go.")], solver=read_made(), sandbox="docker")


@task
def per_sample():
    service = ComposeService(image="app", command="sleep 3600", mem_limit="128m")
    inline = SandboxEnvironmentSpec("docker", ComposeConfig(services={"default": service}))
    samples = [
        Sample(input="Go.", sandbox=("docker", "other.Dockerfile")),
        Sample(input="Go.", sandbox=inline, files={"made": "inline"}),
        Sample(input="Go.", sandbox=("docker", "unusual.yaml")),
    ]
    return Task(samples, solver=read_made())
