"""Plans and applies one scenario on RAES's in-process reference backend, for `cargo xtask bench`.

Usage: raes_apply.py SCENARIO RESOURCES
It fails unless the snapshot ends with that many resources, so a refusal is never timed as an apply.
"""

import sys
from pathlib import Path

from raes import parse_sdl
from raes_reference_backend import create_reference_backend_target
from raes_runtime.manager import RuntimeManager


def apply(scenario: Path) -> int:
    """Returns how many resources RAES holds after applying the scenario."""
    runtime = RuntimeManager(create_reference_backend_target())
    result = runtime.apply(runtime.plan(parse_sdl(scenario.read_text())))
    if not result.success:
        sys.exit("\n".join(f"{it.code}: {it.message}" for it in result.diagnostics))
    return len(result.snapshot.entries)


if __name__ == "__main__":
    held, expected = apply(Path(sys.argv[1])), int(sys.argv[2])
    if held != expected:
        sys.exit(f"RAES holds {held} resources, not {expected}")
