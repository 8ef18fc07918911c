"""Keeps a lease or a pool's heartbeat from running out."""

import threading
import time

import httpx

from .server import ServerError, connection_settings, require_success

_LONGEST_INTERVAL = 10
_LONGEST_SILENCE = 60


class Renewal:
    """Asks again and again for `seconds` more at `path`, until it is stopped.

    It has a thread, because a tool or a scorer that blocks Inspect's event loop must end no lease.
    """

    def __init__(self, path: str, seconds: int) -> None:
        self.failure: ServerError | None = None
        """Why it cannot renew: the server refused, or has been silent for too long."""
        self._stopped = threading.Event()
        arguments = (httpx.Client(**connection_settings()), path, seconds)
        threading.Thread(target=self._run, args=arguments, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, client: httpx.Client, path: str, seconds: int) -> None:
        interval = min(seconds / 4, _LONGEST_INTERVAL)
        patience = min(seconds, _LONGEST_SILENCE)
        renewed_at = time.monotonic()
        with client:
            while not self._stopped.wait(interval):
                try:
                    require_success(client.post(path, json={"seconds": seconds}, timeout=patience))
                except ServerError as error:
                    if error.status in (401, 403, 404):
                        self.failure = error
                        return
                    failure = error
                except httpx.HTTPError as error:
                    failure = ServerError(f"cannot talk to {client.base_url}: {error!r}")
                else:
                    renewed_at = time.monotonic()
                    self.failure = None
                    continue
                # Leases and heartbeats outlive a server that restarts.
                if time.monotonic() - renewed_at >= patience:
                    self.failure = failure
