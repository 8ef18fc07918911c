"""Tasks that were written for Docker, run from Inspect's command line with no server."""

import shutil
from pathlib import Path

from inspect_ai.log import list_eval_logs, read_eval_log

from runs import answers, inspect, output_of

PROJECT = Path(__file__).with_name("docker")


def test_tasks_for_docker_run_unedited(unserved, tmp_path):
    unserved.add_debian()
    shutil.copytree(PROJECT, tmp_path / "tasks")
    run = "eval tasks/tasks.py --sandbox plumbline --model mockllm/model --max-tasks 4"
    said = output_of(inspect(tmp_path, run))
    logs = [read_eval_log(it) for it in list_eval_logs(str(tmp_path / "logs"))]
    assert {log.eval.task: answers(log) for log in logs} == {
        "stack": [
            "Desk red from-dotenv page built given set-up",
            "Desk blue from-dotenv page built",
        ],
        "beside": ["built"],
        "per_sample": ["other", "inline", "unusual"],
    }
    assert " ".join(said.split()).count("PLUMBLINE_EGRESS=true") == 1, said
    (stack,) = [log for log in logs if log.eval.task == "stack"]
    evidence = stack.samples[0].store["plumbline"]
    assert evidence["version"] and evidence["provider_version"]
    assert evidence["plan"].startswith("sha256:")
    assert evidence["machines"]["Desk"]["image"].startswith("sha256:")
    assert evidence["verification"]["verified"] > 0 and evidence["verification"]["before_entry"]
    assert evidence["inputs"] != stack.samples[1].store["plumbline"]["inputs"]
    assert unserved.is_empty()
