"""What a task says of its sandbox."""

import hashlib
import secrets

from pydantic import BaseModel, Field

# The start of the name of each pool that is made for one run, and destroyed after it.
TEMPORARY = "inspect-"
_THIS_RUN = secrets.token_hex(8)


class PlumblineConfig(BaseModel, frozen=True, extra="forbid"):
    """A scenario, and how its ranges are kept."""

    scenario: str
    """The scenario's file. What it uses of the `sources/` beside it is sent too."""

    imports: tuple[str, ...] = ()
    """The files that it imports, relative to its folder."""

    variables: tuple[tuple[str, str], ...] = ()
    """Values for its variables, as pairs."""

    size: int = Field(default=2, ge=1)
    """How many ranges there are, and so how many samples run at once."""

    pool: str | None = None
    """A pool of this name is made, or reused and never shrunk, and stays warm after the run."""

    default: str | None = None
    """The machine that `sandbox()` gives: else the one named `default`, or the only one."""

    user: str | None = None
    """Who acts in that machine unless a call names a user. Else its image's user, or root."""

    lease_seconds: int = Field(default=4 * 60 * 60, ge=1)
    """How long a range stays leased after its run has stopped renewing the lease."""

    @classmethod
    def of(cls, given: BaseModel | str | None) -> "PlumblineConfig":
        """The configuration that a task's `sandbox` stands for."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            return cls(scenario=given)
        raise ValueError('name a scenario, as in sandbox=("plumbline", "lab.sdl.yaml")')

    def pool_name(self) -> str:
        """The same for every task of this process that has this configuration."""
        digest = hashlib.sha256(f"{_THIS_RUN}{self.model_dump_json()}".encode()).hexdigest()
        return self.pool or TEMPORARY + digest[:12]

    def default_among(self, machines: list[str]) -> str:
        """The machine that the model acts in. A guess might hand it the one it is to attack."""
        name = self.default or (machines[0] if len(machines) == 1 else "default")
        if name in machines:
            return name
        if not machines:
            raise ValueError(f"{self.scenario} has no machine")
        listed = ", ".join(sorted(machines))
        if self.default:
            raise ValueError(f"{self.scenario} has no machine `{name}`; it has {listed}")
        raise ValueError(
            f"{self.scenario} has several machines ({listed}); say which one the model acts in "
            "with PlumblineConfig(default=...), or name that one `default`"
        )
