"""The Inspect sandbox `plumbline`: each sample leases a range, and each machine is a sandbox."""

from .config import PlumblineConfig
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
    "sample_range",
]
