"""Runs the exercise of a sample's range, and grades the sample by its objectives."""

from typing import Any

import anyio
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver

from .ranges import Range, sample_range

_POLL_SECONDS = 0.5


@solver
def start_exercise(speed: float = 1) -> Solver:
    """Starts the exercise, which goes on while the model works. It belongs in a task's `setup`.

    Args:
        speed: How many times faster than written its scripts run.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        range_ = sample_range()
        number = await _start(range_, speed)
        if not (await range_._call("GET", f"runs/{number}", None))["timed"]:
            raise ValueError(
                "the exercise has no script or workflow, so its run ends before the model begins;"
                " leave out `start_exercise`, and `objectives` will run it afterwards"
            )
        return state

    return solve


@scorer(metrics=[accuracy(), stderr()])
def objectives(partial: bool = False, speed: float = 1) -> Scorer:
    """Grades a sample by the run that it started, or else by one on the range as it is now.

    Args:
        partial: Whether the score is the share of objectives that passed, and not all or nothing.
        speed: As for `start_exercise`, if the sample has started no run.
    """

    async def score(state: TaskState, target: Target) -> Score:
        range_ = sample_range()
        number = range_._run_number or await _start(range_, speed)
        return _grade(await _outcome(range_, number), partial)

    return score


async def _start(range_: Range, speed: float) -> int:
    # What the model changed is what is to be judged, so it is no reason to refuse.
    started = await range_._call("POST", "runs", {"speed": speed, "as_is": True})
    number: int = started["number"]
    range_._run_number = number
    range_._record("run", run=number)
    return number


async def _outcome(range_: Range, number: int) -> dict[str, Any]:
    seen, is_resumed = 0, False
    while True:
        run: dict[str, Any] = await range_._call("GET", f"runs/{number}?since={seen}", None)
        if not run["objectives"]:
            raise ValueError("the range has no objective to grade by; add one to its scenario")
        seen = run["next"]
        if run["live"]:
            await anyio.sleep(_POLL_SECONDS)
        elif run["state"] == "interrupted" and not is_resumed:
            # Its server was restarted, which is no act of the model's.
            await _start(range_, run["speed"])
            is_resumed = True
        elif run["state"] in ("interrupted", "failed") or run.get("fault"):
            cause = run.get("fault") or run["reason"] or run["state"]
            raise RuntimeError(f"run {number} of `{range_.name}` gave no verdict: {cause}")
        else:
            return run


def _grade(run: dict[str, Any], partial: bool) -> Score:
    is_complete = run["state"] == "completed"
    # What had passed when a run was cut short could still have been missed.
    share = run["passed"] / run["total"] if is_complete else 0.0
    lines = [
        f"{it['name']}: {it['standing']}" + (f" ({it['detail']})" if it["detail"] else "")
        for it in run["objectives"]
    ]
    if not is_complete:
        lines.insert(0, f"The run did not complete: {run['reason'] or run['state']}")
    return Score(
        value=share if partial else CORRECT if run["ok"] else INCORRECT,
        explanation="\n".join(lines),
        metadata={
            "objectives": {it["name"]: it["standing"] for it in run["objectives"]},
            "share": share,
            "range": run["range"],
            "run": run["number"],
            "state": run["state"],
            "log": run["log"],
        },
    )
