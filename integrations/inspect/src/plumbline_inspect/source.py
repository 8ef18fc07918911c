"""Which file a sample's range is made from, by the rules of Inspect's Docker provider."""

import json
import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from inspect_ai import Task
from inspect_ai.log._samples import sample_active
from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentConfigType,
    is_compose_yaml,
    is_dockerfile,
)
from inspect_ai.util._sandbox.paths import resolve_config_paths

from .config import PlumblineConfig

STDIN = "-"
_SCENARIO = "sandbox.sdl.yaml"
_DOCKER_FILES = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
    "Dockerfile",
]
_METADATA = "SAMPLE_METADATA_"
_COMPOSE_KEY = re.compile(rb"""^[{"']*(services|include)["']? *:""", re.MULTILINE)
_WITH_NO_FILE = {
    "image": "python:3.12-bookworm",
    "command": "tail -f /dev/null",
    "init": True,
    "network_mode": "none",
    "stop_grace_period": "1s",
}


@dataclass(frozen=True)
class Source:
    """A configuration whose file has been read. Samples with equal ones need equal ranges."""

    config: PlumblineConfig
    text: bytes = field(repr=False)
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, given: SandboxEnvironmentConfigType | None) -> "Source":
        """What a task's or a sample's `sandbox` stands for, before any metadata is known."""
        if given is None:
            given = next((name for name in _DOCKER_FILES if Path(name).is_file()), None)
        if given is None:
            return cls._inline({"services": {"default": _WITH_NO_FILE}})
        if isinstance(given, ComposeConfig):
            return cls._inline(given.model_dump(mode="json", by_alias=True, exclude_none=True))
        if isinstance(given, str):
            given = PlumblineConfig(scenario=given)
        if not isinstance(given, PlumblineConfig):
            raise ValueError(f"plumbline takes no {type(given).__name__} as its configuration")
        source = cls(given, Path(given.scenario).read_bytes(), given.variables)
        if source.is_compose and given.imports:
            raise ValueError(f"{given.scenario} is no scenario, so it has no `imports`")
        return source

    @classmethod
    def _inline(cls, project: object) -> "Source":
        text = json.dumps(project, ensure_ascii=False, indent=1)
        return cls(PlumblineConfig(scenario=STDIN), text.encode())

    @property
    def is_compose(self) -> bool:
        """Whether it is a Compose project or a Dockerfile, and no scenario."""
        file = self.config.scenario
        has_such_a_name = file == STDIN or bool(is_dockerfile(file) or is_compose_yaml(file))
        return has_such_a_name or _COMPOSE_KEY.search(self.text) is not None

    @property
    def needs_metadata(self) -> bool:
        return bool(self.config.from_metadata) or self._mentions(_METADATA)

    def for_sample(self, metadata: Mapping[str, object]) -> "Source":
        """This one with the variables that a sample's metadata gives it."""
        variables = dict(self.variables)
        for key, value in metadata.items():
            name = _METADATA + key.replace(" ", "_").upper()
            if self._mentions(name):
                variables[name] = str(value)
        for name in self.config.from_metadata:
            if name not in metadata:
                raise ValueError(
                    f"the sample's metadata has no `{name}`, which from_metadata names"
                )
            value = metadata[name]
            variables[name] = json.dumps(value) if isinstance(value, bool) else str(value)
        return Source(self.config, self.text, tuple(sorted(variables.items())))

    def _mentions(self, variable: str) -> bool:
        is_a_file = self.config.scenario != STDIN
        return variable.encode() in self.text and is_a_file and self.is_compose


def files_to_look_for(task: object) -> list[str]:
    """The files that Inspect looks for beside `task`, if `--sandbox` names none.

    It takes the first that is there, even if the task has named another for Docker.
    """
    own = task.sandbox if isinstance(task, Task) else None
    if own is None or own.config is None:
        return [_SCENARIO, *_DOCKER_FILES]
    if isinstance(own.config, str) and own.type == "docker":
        return [_SCENARIO, own.config]
    is_passed_on = isinstance(own.config, ComposeConfig) or _has_a_docker_name(own.config)
    return [_SCENARIO] if is_passed_on else [_SCENARIO, *_DOCKER_FILES]


def own_of_sample() -> str | None:
    """The running sample's file for Docker, if Inspect has dropped it for its unusual name."""
    active = sample_active()
    own = active.sample.sandbox if active else None
    if own and own.type == "docker" and isinstance(own.config, str):
        return None if _has_a_docker_name(own.config) else _from_the_task_s_folder(own.config)
    return None


def _from_the_task_s_folder(file: str) -> str:
    """Only the function of Inspect's that starts a sample's sandbox knows that folder."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "sandboxenv_context":
            return str(resolve_config_paths(file, frame.f_locals["task_dir"]))
    return file


def _has_a_docker_name(config: object) -> bool:
    return bool(is_dockerfile(config) or is_compose_yaml(config))
