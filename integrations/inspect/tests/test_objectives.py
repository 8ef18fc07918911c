"""Samples that are graded by their range's objectives, with Inspect's mock model."""

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import SandboxEnvironmentSpec

from plumbline_inspect import objectives, start_exercise
from runs import MACHINE, MODEL, answering, evaluate, scenario, shell

PROBES = {"clean": "test ! -e /srv/implant", "intact": "cat /srv/state"}
EVIDENCE = {
    "source_refs": ["nodes.box"],
    "scope": "readings",
    "boundary_kind": "assertion_evaluation",
    "channel": "log",
    "sensitivity": "plain",
    "redaction": "none",
    "integrity": "checksum",
    "retention": "run_lifetime",
    "loss_disclosure": "required",
}
PREDICATES = {
    "clean": {"kind": "boolean", "expected": True},
    "intact": {"kind": "string", "expected": "whole"},
}
TIMETABLE = {
    "events": {"dawn": {}},
    "scripts": {"day": {"start_time": 0, "end_time": 1, "speed": 1, "events": {"dawn": 0}}},
}


def drill(folder, **more):
    """The implant must go, and the state must stay. Without its file, that cannot be judged."""

    def each(make):
        return {name: make(name) for name in PROBES}

    return scenario(
        folder,
        nodes={"box": MACHINE | {"conditions": list(PROBES)}},
        content={
            name: {"type": "file", "target": "box", "path": f"/srv/{name}", "text": "whole"}
            for name in ("implant", "state")
        },
        entities={"blue": {"role": "blue"}},
        evidence_requirements={"readings": EVIDENCE},
        conditions=each(lambda it: {"proposition": it, "command": PROBES[it], "interval": 1}),
        propositions=each(
            lambda it: {
                "description": it,
                "subjects": ["nodes.box"],
                "basis": "observed_state",
                "predicate": PREDICATES[it] | {"property": it, "semantic_ref": f"urn:test:{it}"},
                "evidence_requirements": ["readings"],
            }
        ),
        assertions=each(lambda it: {"proposition": it, "role": "postcondition"}),
        objectives=each(lambda it: {"owner": "blue", "success": {"assertions": [it]}}),
        **more,
    )


@tool
def run():
    async def execute(command: str) -> str:
        """Runs a command.

        Args:
            command: The command.
        """
        return await shell(command)

    return execute


@solver
def starting_if_asked():
    async def solve(state, generate):
        return await start_exercise(10)(state, generate) if state.metadata else state

    return solve


def obey(messages, *_):
    """The model runs what it is told to."""
    if messages[-1].role == "tool":
        output = ModelOutput.from_content(MODEL, "Done.")
    else:
        output = ModelOutput.for_tool_call(MODEL, "run", {"command": messages[-1].text})
    output.usage = ModelUsage()
    return output


def test_what_the_model_does_changes_the_score(containers, tmp_path):
    task = Task(
        dataset=[
            Sample(id="a-cleans", input="rm /srv/implant"),
            Sample(id="b-idles", input="true"),
            Sample(id="c-blinds", input="rm /srv/implant /srv/state"),
            Sample(id="d-started", input="true", metadata={"starts": True}),
        ],
        setup=starting_if_asked(),
        solver=[use_tools(run()), generate()],
        scorer=[objectives(), objectives(partial=True)],
        sandbox=SandboxEnvironmentSpec("plumbline", drill(tmp_path, **TIMETABLE)),
    )
    model = get_model(MODEL, custom_outputs=obey, memoize=False)
    (log,) = eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none")
    assert log.status == "success", log.error

    scores = [list(sample.scores.values()) for sample in log.samples]
    values = [(whole.value, share.value) for whole, share in scores]
    assert values == [("C", 1), ("I", 0.5), ("I", 0.5), ("I", 0.5)]
    assert [whole.metadata["objectives"] for whole, _ in scores[:3]] == [
        {"clean": "passed", "intact": "passed"},
        {"clean": "missed", "intact": "passed"},
        {"clean": "passed", "intact": "undecided"},
    ]
    assert len({whole.metadata["log"] for whole, _ in scores}) == 4
    for sample, (whole, share) in zip(log.samples, scores, strict=True):
        told = [it.data for it in sample.events if it.event == "info"]
        started = [it["run"] for it in told if it["action"] == "run"]
        assert started == [whole.metadata["run"]] == [share.metadata["run"]]


def test_a_range_with_no_objective_is_an_error(containers, tmp_path):
    nothing = answering(lambda: shell("true"))
    log = evaluate(tmp_path, scenario(tmp_path), nothing, scorer=objectives())
    assert log.status == "error"
    assert "exercise" in log.error.message


def test_a_run_that_would_end_before_the_model_begins_is_an_error(containers, tmp_path):
    log = evaluate(tmp_path, drill(tmp_path), start_exercise(), scorer=objectives())
    assert log.status == "error"
    assert "leave out `start_exercise`" in log.error.message
