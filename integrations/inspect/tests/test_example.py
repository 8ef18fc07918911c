"""The example task with Inspect's mock model. Its samples share one range, in turn."""

from pathlib import Path

import pytest
from inspect_ai import eval
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.util import sandbox

from host import Host

EXAMPLE = Path(__file__).parent.parent / "example"
MODEL = "mockllm/model"
pytestmark = pytest.mark.guests


async def answer(messages: list[ChatMessage], *_: object) -> ModelOutput:
    """Fetches the page, and then spoils both machines for whoever would have them next."""
    if messages[-1].role != "tool":
        command = "mkdir /been-here && wget -qO- http://web"
        output = ModelOutput.for_tool_call(MODEL, "shell", {"command": command})
    else:
        await sandbox("web").write_file("/srv/www/index.html", "defaced")
        output = ModelOutput.from_content(MODEL, messages[-1].text)
    # Otherwise the mock counts tokens, for which it would download a vocabulary.
    output.usage = ModelUsage()
    return output


def test_each_sample_finds_the_range_clean(guests: Host, tmp_path: Path) -> None:
    (log,) = eval(
        f"{EXAMPLE / 'task.py'}",
        task_args={"size": 1},
        model=get_model(MODEL, custom_outputs=answer),
        log_dir=str(tmp_path),
        display="none",
    )
    assert log.status == "success", log.error
    assert [sample.output.completion for sample in log.samples or []] == ["flag{plumb-true}\n"] * 3
    assert log.results and log.results.scores[0].metrics["accuracy"].value == 1
    assert guests.is_empty()
