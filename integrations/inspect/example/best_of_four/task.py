"""An example task: the model looks around, then goes on in four forks, and the best is kept."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, fork, generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

from plumbline_inspect import Fork, sample_range

CASES = {"4": "IV", "9": "IX", "40": "XL", "1994": "MCMXCIV"}
BROKEN = "import sys\nprint('I' * int(sys.argv[1]))\n"


async def share_that_passes() -> float:
    """Tests the program in whichever range `sandbox()` stands for."""
    passed = 0
    for number, numeral in CASES.items():
        result = await sandbox().exec(["python3", "roman.py", number], timeout=120)
        passed += result.stdout.strip() == numeral
    return passed / len(CASES)


@solver
def continuation(copy: Fork) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        async with copy.use():
            state = await generate(state)
            state.metadata["passed"] = await share_that_passes()
        return state

    return solve


@solver
def best_of(count: int, prompt: str) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.messages.append(ChatMessageUser(content=prompt))
        # plumbline forks the machines, and Inspect forks the conversation.
        copies = await sample_range().fork(count)
        results = await fork(state, [continuation(copy) for copy in copies])
        best = max(range(count), key=lambda index: results[index].metadata["passed"])
        sample_range().continue_in(copies.pop(best))
        for copy in copies:
            await copy.discard()
        state.messages, state.output = results[best].messages, results[best].output
        return state

    return solve


@scorer(metrics=[mean()])
def passes() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=await share_that_passes())

    return score


@task
def roman_numerals() -> Task:
    question = "roman.py should print its argument as a Roman numeral. Find out what is wrong."
    return Task(
        dataset=[Sample(input=question, files={"roman.py": BROKEN})],
        solver=[use_tools(bash(timeout=120)), generate(), best_of(4, "Now repair it.")],
        scorer=passes(),
        sandbox="plumbline",
        message_limit=40,
    )
