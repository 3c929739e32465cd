"""What ran where, and how the ranks wait for each other."""

from msgspec import Struct


class RankRow(Struct):
    rank: int
    status: str | None  # running, finished, stopped, exception, signal, died, missing or unreadable
    host: str | None = None
    command: str | None = None
    python: str | None = None
    torch: str | None = None
    cpu: str | None = None
    cores: float | None = None
    device: str | None = None
    batch_shape: str | None = None
    clock_offset_us: float | None = None  # How far its clock is ahead of the first rank's.
    threads: int | None = None
    queued: float | None = None  # The share of their runnable time that its threads waited for a core.
    options: str | None = None  # Such as "--memory --shapes". Null for a trace from elsewhere.


class BalanceRow(Struct):
    """A phase of a rank's mean step, split into its own work and its waiting for other ranks."""

    rank: int
    stage: str
    phase: str
    own_us: float
    waiting_us: float


class CollectiveRow(Struct):
    """Collectives of one name, group and size, matched across ranks. Times are means for each call and rank."""

    stage: str | None
    name: str
    group: str | None
    ranks: int  # Whose traces hold it.
    calls: int
    bytes: int | None
    total_us: float
    wait_us: float | None
    transfer_us: float | None
    bus_bytes_per_second: float | None
    last_rank: int | None  # The one that most often came last.
    group_size: int | None = None


class HangRow(Struct):
    """Ranks that stopped in the same way, at the same place. Those that the others wait for come first."""

    ranks: str  # Such as "0-2, 5".
    count: int
    state: str  # absent, mismatched, failed, died, ended, missing or waiting
    is_cause: bool
    collective: str | None
    group: str | None
    shapes: str | None
    stage: str | None
    step: int | None
    file: str | None
    line: int | None
    function: str | None
    still_us: float | None
