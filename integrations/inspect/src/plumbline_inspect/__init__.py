"""The Inspect sandbox `plumbline`: each sample leases a range, and each machine is a sandbox."""

from .config import PlumblineConfig
from .exercise import objectives, start_exercise
from .hold import RangeLostError
from .ranges import Fork, Range, sample_range
from .sandbox import PlumblineSandbox
from .server import ServerError

__all__ = [
    "Fork",
    "PlumblineConfig",
    "PlumblineSandbox",
    "Range",
    "RangeLostError",
    "ServerError",
    "objectives",
    "sample_range",
    "start_exercise",
]
