"""What a task says of its sandbox."""

from typing import Self

from pydantic import BaseModel, Field, model_validator


class PlumblineConfig(BaseModel, frozen=True, extra="forbid"):
    """A scenario, and how its ranges are kept."""

    scenario: str
    """A scenario, a Compose file or a Dockerfile."""

    imports: tuple[str, ...] = ()
    """The files that a scenario imports, relative to its folder."""

    variables: tuple[tuple[str, str], ...] = ()
    """Values for its variables, as pairs."""

    from_metadata: tuple[str, ...] = ()
    """The variables that take their values from the same keys of each sample's metadata."""

    size: int | None = Field(default=None, ge=1)
    """The most samples that use it at once. A named pool is grown to this, or else to 2."""

    pool: str | None = None
    """A pool of this name is made, or reused and never shrunk, and stays warm after the run."""

    default: str | None = None
    """The machine that `sandbox()` gives: else `x-default`, `default`, or the only one."""

    user: str | None = None
    """Who acts in that machine unless a call names a user. Else its image's user, or root."""

    lease_seconds: int = Field(default=4 * 60 * 60, ge=1, le=7 * 24 * 60 * 60)
    """How long a sample keeps its range after a run with `--no-sandbox-cleanup`."""

    @model_validator(mode="after")
    def _has_one_scenario_for_a_pool(self) -> Self:
        if self.pool and self.from_metadata:
            raise ValueError("a named pool has one set of variables, so it takes no from_metadata")
        return self
