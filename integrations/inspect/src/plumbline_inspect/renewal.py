"""Keeps a lease or a pool's heartbeat from running out."""

import threading
import time
from collections.abc import Callable

import httpx

from .server import SILENCE_SECONDS, Address, ServerError, require_success

_LONGEST_INTERVAL = 10


class Renewal:
    """Asks again and again for `seconds` more at `path`, until it is stopped.

    It has a thread, because a tool or a scorer that blocks Inspect's event loop must end no lease.
    """

    def __init__(
        self, address: Address, path: str, seconds: int, is_wanted: Callable[[], bool] | None = None
    ) -> None:
        self.failure: ServerError | None = None
        """Why it cannot renew: the server refused, or has been silent for too long."""
        self._stopped = threading.Event()
        self._renewing = threading.Lock()
        self._is_wanted = is_wanted
        threading.Thread(target=self._run, args=(address, path, seconds), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def settle(self) -> None:
        """Once it is stopped, waits for a request that is under way."""
        with self._renewing:
            pass

    def _run(self, address: Address, path: str, seconds: int) -> None:
        interval = min(seconds / 4, _LONGEST_INTERVAL)
        patience = min(seconds, SILENCE_SECONDS)
        renewed_at = time.monotonic()
        while not self._stopped.wait(interval):
            if self._is_wanted and not self._is_wanted():
                continue
            try:
                with self._renewing, httpx.Client(**address.client_settings()) as client:
                    if self._stopped.is_set():
                        return
                    require_success(client.post(path, json={"seconds": seconds}, timeout=patience))
            except ServerError as error:
                if error.status in (401, 403, 404):
                    self.failure = error
                    return
                failure = error
            except httpx.HTTPError as error:
                failure = address.unreachable(error)
            else:
                renewed_at = time.monotonic()
                self.failure = None
                continue
            # Leases and heartbeats outlive a server that restarts.
            if time.monotonic() - renewed_at >= patience:
                self.failure = failure
