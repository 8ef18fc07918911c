"""One sample's hold on its range. Once that is lost, the sample ends in an error, with no score.

Inspect has no one way for a sandbox to say so. A tool or a solver may catch an exception, and one
from `sample_cleanup` leaves the scores standing. So there is a step for each phase of a sample.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeVar

import anyio
from inspect_ai.hooks import Hooks, SampleScoring, hooks
from inspect_ai.log._samples import sample_active
from inspect_ai.solver._task_state import sample_state
from inspect_ai.util import LimitExceededError

from .renewal import Renewal
from .server import SILENCE_SECONDS, Lease, Server, ServerError

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_LOOK_SECONDS = 0.25
_current: ContextVar["Hold | None"] = ContextVar("plumbline_hold", default=None)


class RangeLostError(RuntimeError):
    """The sample's range is gone or out of reach, through no act of the model's."""


def term_of(lease_seconds: int) -> int:
    """How far ahead a lease is renewed. It is short, so that a killed run soon holds nothing."""
    return min(lease_seconds, SILENCE_SECONDS)


class Hold:
    """A lease that is renewed until it is given back, and the leases of its forks."""

    def __init__(self, server: Server, lease: Lease, lease_seconds: int) -> None:
        self.server, self.lease = server, lease
        self.leases = [lease]
        """Those that should be running. The server renews and ends a fork's with its parent's."""
        self.is_open = True
        self._lease_seconds = lease_seconds
        self._patience = term_of(lease_seconds)
        self._renewal = Renewal(server.address, f"{lease.path}/renewal", self._patience)
        self._sample = sample_active()
        self._lost: str | None = None
        self._has_failed_its_sample = False
        _current.set(self)

    @property
    def has_outlived_its_sample(self) -> bool:
        return self._sample is not None and self._sample.completed is not None

    async def through(self, lease: Lease, call: Callable[[], Awaitable[_T]], is_exec: bool) -> _T:
        """Makes a call on `lease`. A `ServerError` from this never means that the range is lost."""
        self._require_held(lease)
        answers: list[_T] = []
        failure: ServerError | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(self._cancel_once_lost, group.cancel_scope)
            try:
                answers.append(await call())
            except ServerError as error:
                failure = error
            group.cancel_scope.cancel()
        if answers:
            return answers[0]
        self._require_held(lease)
        if failure is None or (is_exec and not failure.concerns_the_machine):
            raise self._lose(failure or "its lease could not be renewed")
        # A machine also stops answering when its pool takes it back.
        await self.require_confirmed(lease)
        raise failure

    async def require_confirmed(self, lease: Lease) -> None:
        await self.confirm()
        self._require_held(lease)

    async def confirm(self) -> str | None:
        """Asks the server whether the ranges are still this sample's, and says why not."""
        for lease in list(self.leases):
            if self._lost is not None:
                break
            try:
                with anyio.fail_after(self._patience):
                    await self.server.call("GET", f"{lease.path}/status")
            except ServerError as error:
                if lease in self.leases:
                    self._lose(error)
            except TimeoutError:
                self._lose(f"{self.server.address.url} did not answer within {self._patience} s")
        return self._lost

    async def end_fork(self, lease: Lease) -> None:
        """The forks that were made from it end too."""
        ended = {lease}
        for other in self.leases:
            if other.parent in ended:
                ended.add(other)
        self.leases = [it for it in self.leases if it not in ended]
        await self.through(self.lease, lambda: self.server.delete(lease.path), is_exec=False)

    async def check_before_scoring(self) -> None:
        """Keeps the scorers from running if the range was lost."""
        lost = await self.confirm()
        if lost is not None:
            self._has_failed_its_sample = True
            raise _ScoringRefusedError("custom", value=0, limit=0, message=lost)

    async def finish(self) -> None:
        """Gives the range back. If it was lost, the sample fails, and its scores are withdrawn."""
        try:
            lost = await self.confirm()
        finally:
            await self.give_back()
        if lost is not None:
            was_scored = _withdraw_scores(lost)
            if was_scored or not self._has_failed_its_sample:
                raise RangeLostError(lost)

    async def give_back(self) -> None:
        """It goes on through a cancellation. If it fails, the lease runs out by itself."""
        self.stop_renewing()
        with anyio.move_on_after(self._patience, shield=True):
            try:
                await self.server.delete(self.lease.path)
            except ServerError as error:
                logger.warning("the range `%s` was not returned: %s", self.lease.range, error)

    async def prolong(self) -> bool:
        """Keeps the range after the run, for `lease_seconds`. Returns whether it is still there."""
        lease = self.lease
        self.stop_renewing()
        await anyio.to_thread.run_sync(self._renewal.settle)
        try:
            term = {"seconds": self._lease_seconds}
            await self.server.call("POST", f"{lease.path}/renewal", term)
        except ServerError as error:
            logger.warning("the range `%s` was not kept: %s", lease.range, error)
            return False
        sample = f" of sample {self._sample.sample.id}" if self._sample else ""
        logger.warning("the range `%s`%s is kept, with the lease %s", lease.range, sample, lease.id)
        return True

    def stop_renewing(self) -> None:
        self._renewal.stop()
        self.is_open = False

    async def _cancel_once_lost(self, scope: anyio.CancelScope) -> None:
        """A program may be silent for ever, so only the renewals show that the server hangs."""
        while self._renewal.failure is None:  # noqa: ASYNC110 - a thread sets it
            await anyio.sleep(_LOOK_SECONDS)
        scope.cancel()

    def _require_held(self, lease: Lease) -> None:
        if self._lost or self._renewal.failure:
            raise self._lose(self._renewal.failure)
        if lease not in self.leases:
            raise RuntimeError(f"the fork `{lease.range}` has been discarded")

    def _lose(self, reason: object) -> RangeLostError:
        if self._lost is None:
            self._lost = f"the range `{self.lease.range}` was lost: {reason}"
            if self._sample is not None:
                # This cancels a solver that still runs, whatever exceptions it catches.
                failure = RangeLostError(self._lost)
                self._sample.sentinel_failed(failure)
                self._has_failed_its_sample = self._sample.sentinel_failure is failure
        return RangeLostError(self._lost)


def _withdraw_scores(reason: str) -> bool:
    """Inspect's results share these objects, and its metrics leave out a value of NaN."""
    state = sample_state()
    scores = list(state.scores.values()) if state and state.scores else []
    for score in scores:
        score.value, score.explanation = math.nan, reason
    return bool(scores)


class _ScoringRefusedError(LimitExceededError):
    """Inspect only logs any other exception of a hook. This one becomes the sample's error."""


@hooks(name="range_check", description="Fails a sample whose range is lost before it is scored.")
class RangeCheck(Hooks):
    def enabled(self) -> bool:
        hold = _current.get()
        return hold is not None and hold.is_open

    async def on_sample_scoring(self, data: SampleScoring) -> None:
        if hold := _current.get():
            await hold.check_before_scoring()
