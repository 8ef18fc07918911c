"""What a run does to pools: its own, another run's, and one with a name."""

import json

import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver._task_state import sample_state

from plumbline_inspect import PlumblineSandbox, pool, sample_range
from plumbline_inspect.run import current_run
from runs import (
    MACHINE,
    answering,
    answers,
    compose,
    evaluate,
    inspect,
    output_of,
    scenario,
    shell,
    wait_until,
)

WORD = {
    "variables": {"word": {"type": "string", "default": "plain"}},
    "content": {"it": {"type": "file", "target": "box", "path": "/it", "text": "${word}"}},
}


def pools(host):
    return {it["pool"]: it for it in host.run("pool list")}


async def begin_and_end(config):
    await PlumblineSandbox.task_init("test", config)
    await PlumblineSandbox.task_cleanup("test", config, True)


async def test_several_machines_need_a_default_before_any_is_built(containers, tmp_path):
    nodes = {"a-victim": MACHINE, "desk": MACHINE}
    with pytest.raises(ValueError, match=r"several machines \(a-victim, desk\).*default="):
        await begin_and_end(scenario(tmp_path, nodes=nodes))
    with pytest.raises(ValueError, match="no machine `dusk`"):
        await begin_and_end(scenario(tmp_path, {"default": "dusk"}, nodes=nodes))
    await PlumblineSandbox.task_init("test", scenario(tmp_path, {"default": "desk"}, nodes=nodes))
    assert containers.is_empty()
    await PlumblineSandbox.task_cleanup("test", None, True)


def test_the_machine_named_default_is_the_model_s(containers, tmp_path):
    config = scenario(tmp_path, nodes={"a-victim": MACHINE, "default": MACHINE})
    log = evaluate(tmp_path, config, answering(lambda: shell("hostname")))
    assert answers(log) == ["default\n"]


def test_a_clean_up_spares_a_running_sample(containers, tmp_path):
    async def act():
        said = output_of(inspect(tmp_path, "sandbox cleanup plumbline"))
        assert "Kept the pool inspect-" in said
        return await shell("printf right")

    assert answers(evaluate(tmp_path, scenario(tmp_path), answering(act))) == ["right"]
    assert pools(containers) == {}


def test_ranges_are_bounded_and_equal_files_share_them(containers, tmp_path):
    def sample(number, word):
        file = compose(tmp_path, f"{number}-compose.yaml", environment={"WORD": word})
        return Sample(input="Go.", id=number, sandbox=("docker", file))

    words, counts, ranges = ["a", "b", "c", "d", "same", "same", "same", "same"], [], {}

    async def act():
        listed = await (await current_run()).server.call("GET", "/pools")
        counts.append(sum(len(it["copies"]) for it in listed))
        counts.append(len(containers.run("list")))
        ranges[sample_state().sample_id] = sample_range().name
        return await shell("printf $WORD; mkdir been-here")

    samples = [sample(number, word) for number, word in enumerate(words, 1)]
    log = evaluate(tmp_path, None, answering(act), samples=samples, max_sandboxes=2)
    assert answers(log) == words and max(counts) == 2
    assert len({ranges[number].rsplit("-", 1)[0] for number in (5, 6, 7, 8)}) == 1
    assert containers.is_empty()


async def test_an_idle_pool_goes_and_comes_back(containers, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    config = scenario(tmp_path, {"lease_seconds": 3})
    try:
        for _ in range(2):
            machines = await PlumblineSandbox.sample_init("test", config, {})
            await PlumblineSandbox.sample_cleanup("test", config, machines, False)
            wait_until(containers.is_empty)
    finally:
        await PlumblineSandbox.task_cleanup("test", config, True)


def test_variables_come_from_the_metadata(containers, tmp_path):
    config = scenario(tmp_path, {"from_metadata": ("word",)}, **WORD)
    samples = [Sample(input="Go.", metadata=it) for it in ({"word": "one"}, {"word": 2}, {})]
    solver = answering(lambda: shell("cat /it"))
    one, two, none = evaluate(
        tmp_path, config, solver, samples=samples, fail_on_error=False
    ).samples
    assert (one.output.completion, two.output.completion) == ("one", "2")
    assert "metadata has no `word`" in none.error.message


def test_a_named_pool_only_grows_and_lends_no_variables(containers, tmp_path):
    settings = {"pool": "kept", "variables": (("word", "special"),)}
    solver = answering(lambda: shell("cat /it"))
    for asked, size in [(1, 1), (2, 2), (1, 2)]:
        log = evaluate(tmp_path, scenario(tmp_path, settings | {"size": asked}, **WORD), solver)
        assert answers(log) == ["special"] and pools(containers)["kept"]["size"] == size
    log = evaluate(tmp_path, scenario(tmp_path, {"pool": "kept"}, **WORD), solver)
    assert "has another scenario" in log.error.message
    containers.clear()


def test_a_victim_that_crashes_fails_the_sample_with_its_last_words(containers, tmp_path):
    victim = {"image": "app", "command": ["sh", "-c", "echo no licence file >&2; exit 3"]}
    desk = {"image": "app", "command": "sleep 3600"}
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": {"default": desk, "victim": victim}}))
    (sample,) = evaluate(tmp_path, str(file), answering(lambda: shell("true"))).samples
    assert "victim" in sample.error.message and "no licence file" in sample.error.message
    assert containers.is_empty()


def test_samples_wait_for_a_range_with_a_new_flag(containers, tmp_path):
    flag = {
        "generator": "random_value",
        "lifecycle": "regenerate_on_change",
        "regeneration_scope": "per_run",
        "provenance": "the flag",
        "random_value": {"alphabet": "hex_lower", "length": 32},
        "outputs": [{"name": "value", "path": "flag.txt", "sensitivity": "secret"}],
    }
    prize = {"type": "file", "target": "box", "path": "/flag", "sensitive": True}
    prize["text_from"] = {"generated_artifact": "flag", "output": "value"}
    config = scenario(tmp_path, generated_artifacts={"flag": flag}, content={"prize": prize})
    log = evaluate(tmp_path, config, answering(lambda: shell("cat /flag")), samples=3)
    assert len(set(answers(log))) == 3
