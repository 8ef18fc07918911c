"""The Inspect sandbox `plumbline`: each sample leases a range, and each machine is a sandbox."""

from .config import PlumblineConfig
from .hold import RangeLostError
from .sandbox import PlumblineSandbox
from .server import ServerError

__all__ = ["PlumblineConfig", "PlumblineSandbox", "RangeLostError", "ServerError"]
