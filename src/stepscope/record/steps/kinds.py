"""Tells warm-up, compiling and disturbed steps from steady ones, as one stage's steps end."""

from collections.abc import Sequence

from stepscope.format.step_log import COMPILING, DATA, DISTURBED, PHASES, STEADY, WARMUP
from stepscope.record.marks import BATCHES, COMPILE, COMPILES, TRAIN

_LONGEST_WARMUP = 5
_LONGEST_DRAIN = 4  # In depths of the loader's queue.


class Kinds:
    def __init__(self, stage: str) -> None:
        # The second update still allocates, and DDP rebuilds its buckets in it.
        self._warmup_steps = 2 if stage == TRAIN else 1
        self._seen = 0
        self._batches_since_pause: float | None = None
        self._usual_wait = 0.0  # The share of a steady step that is spent in the data phase.

    def note_pause(self) -> None:
        self._batches_since_pause = 0

    def of(self, totals: Sequence[float], is_disturbed: bool, starts_epoch: bool, queue_depth: int) -> int:
        self._seen += 1
        wait = totals[DATA] / (sum(totals[: len(PHASES)]) or 1)
        is_fed_by_backlog = self._is_fed_by_backlog(totals[BATCHES], wait, 0 if starts_epoch else queue_depth)
        if self._seen == self._warmup_steps + 1 <= _LONGEST_WARMUP and totals[COMPILES]:
            self._warmup_steps += 1
        if self._seen <= self._warmup_steps:
            return WARMUP
        if totals[COMPILE]:
            return COMPILING
        if is_disturbed or is_fed_by_backlog:
            return DISTURBED
        if not starts_epoch:
            self._usual_wait += (wait - self._usual_wait) / min(self._seen - self._warmup_steps, 16)
        return STEADY

    def _is_fed_by_backlog(self, batches: float, wait: float, depth: int) -> bool:
        """Workers go on while we pause. A loop that used to wait for them does not, until their queue is empty."""
        if (used := self._batches_since_pause) is None:
            return False
        is_draining = self._usual_wait > 0.1 and wait < self._usual_wait / 4 and used < _LONGEST_DRAIN * depth
        is_fed = used < depth or is_draining
        self._batches_since_pause = used + max(batches, 1) if is_fed else None
        return is_fed
