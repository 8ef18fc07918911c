"""One sample's hold on its range. Once that is lost, the sample ends in an error, with no score.

Inspect has no one way for a sandbox to say so. A tool or a solver may catch an exception, and one
from `sample_cleanup` leaves the scores standing. So there is a step for each phase of a sample.
"""

import logging
import math
from contextlib import aclosing
from contextvars import ContextVar

import anyio
from inspect_ai.hooks import Hooks, SampleScoring, hooks
from inspect_ai.log._samples import sample_active
from inspect_ai.solver._task_state import sample_state
from inspect_ai.util import LimitExceededError

from .renewal import Renewal
from .server import Lease, Ran, Server, ServerError

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 60
_LOOK_SECONDS = 0.25
_current: ContextVar["Hold | None"] = ContextVar("plumbline_hold", default=None)
_open: set["Hold"] = set()


class RangeLostError(RuntimeError):
    """The sample's range is gone or out of reach, through no act of the model's."""


class Hold:
    """A lease that is renewed until it is given back."""

    def __init__(self, server: Server, lease: Lease, seconds: int) -> None:
        self.server, self.lease = server, lease
        self._renewal = Renewal(f"{lease.path}/renewal", seconds)
        self._patience = min(seconds, _ANSWER_SECONDS)
        self._sample = sample_active()
        self._lost: str | None = None
        self._has_failed_its_sample = False
        _current.set(self)
        _open.add(self)

    async def exec(self, instance: str, request: object, stdin: bytes, limit: int) -> Ran:
        """As `Server.exec`, but a `ServerError` is always the machine's or the command's fault."""
        self._require_held()
        outcome: Ran | ServerError | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(self._cancel_once_lost, group.cancel_scope)
            try:
                machine = f"{self.lease.path}/instances/{instance}"
                outcome = await self.server.exec(machine, request, stdin, limit)
            except ServerError as error:
                outcome = error
            group.cancel_scope.cancel()
        if isinstance(outcome, Ran):
            return outcome
        if outcome is None or not outcome.concerns_the_machine:
            raise self._lose(outcome or self._renewal.failure)
        # A machine also stops answering when its pool takes it back.
        await self.confirm()
        self._require_held()
        raise outcome

    async def confirm(self) -> str | None:
        """Asks the server whether the range is still this sample's, and says why not."""
        if self._lost is None:
            try:
                with anyio.fail_after(self._patience):
                    await self.server.call("GET", f"{self.lease.path}/status")
            except ServerError as error:
                self._lose(error)
            except TimeoutError:
                self._lose(f"{self.server.url} did not answer within {self._patience} s")
        return self._lost

    async def check_before_scoring(self) -> None:
        """Keeps the scorers from running if the range was lost."""
        lost = await self.confirm()
        if lost is not None and not self._has_failed_its_sample:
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
        self._stop_renewing()
        with anyio.move_on_after(self._patience, shield=True):
            async with aclosing(self.server):
                try:
                    await self.server.delete(self.lease.path)
                except ServerError as error:
                    logger.warning("the range `%s` was not returned: %s", self.lease.range, error)

    @staticmethod
    def abandon_all(pool: str) -> None:
        """Lets the leases run out that no sample gave back, as with `--no-sandbox-cleanup`."""
        for hold in [it for it in _open if it.lease.pool == pool]:
            hold._stop_renewing()

    def _stop_renewing(self) -> None:
        self._renewal.stop()
        _open.discard(self)

    async def _cancel_once_lost(self, scope: anyio.CancelScope) -> None:
        """A program may be silent for ever, so only the renewals show that the server hangs."""
        while self._renewal.failure is None:  # noqa: ASYNC110 - a thread sets it
            await anyio.sleep(_LOOK_SECONDS)
        scope.cancel()

    def _require_held(self) -> None:
        if self._lost or self._renewal.failure:
            raise self._lose(self._renewal.failure)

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
        return _current.get() in _open

    async def on_sample_scoring(self, data: SampleScoring) -> None:
        if hold := _current.get():
            await hold.check_before_scoring()
