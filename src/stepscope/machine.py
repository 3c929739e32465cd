"""What the operating system says of this process. Where it says nothing, a figure is None."""

import ctypes
import functools
import os
import platform
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_CGROUP = Path("/sys/fs/cgroup")
_SET_PARENT_DEATH_SIGNAL = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None  # Found now, as it is called after a fork.


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.*)", _read("/proc/cpuinfo", 4096), re.MULTILINE)
    return found[1] if found else platform.machine()


def usable_cores() -> float:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_read(folder / "cpu.max").split() for folder in _cgroups()]
    quotas.append([_read(_CGROUP / "cpu" / f"cpu.cfs_{part}_us").strip() for part in ("quota", "period")])
    return min([cores, *(int(quota[0]) / int(quota[1]) for quota in quotas if quota and quota[0].isdigit())])


def memory_limit_bytes() -> int | None:
    files = [*(folder / "memory.max" for folder in _cgroups()), _CGROUP / "memory/memory.limit_in_bytes"]
    limits = [int(text) for file in files if (text := _read(file).strip()).isdigit()]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=None)


def free_bytes() -> int | None:
    """What this process could still take, within the host's memory and its cgroup's."""
    found, limit = re.search(r"^MemAvailable:\s*(\d+)", _read("/proc/meminfo"), re.MULTILINE), memory_limit_bytes()
    under_limit = limit and limit - (resident_bytes() or 0)
    return min(filter(None, [found and 1024 * int(found[1]), under_limit]), default=None)


def return_free_memory() -> None:
    """glibc keeps what a window has freed, and the process would stay as large."""
    if _mallinfo() is not None:
        ctypes.CDLL(None).malloc_trim(0)


def die_with_parent() -> None:
    """Only Linux does this."""
    if _prctl is not None:
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def resident_bytes() -> int | None:
    pages = _read("/proc/self/statm", 256).split()
    return int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else None


def heap_bytes() -> int:
    """In use by malloc, which does not drift as resident memory does. Only differences have a meaning."""
    if (describe_heap := _mallinfo()) is None:
        return resident_bytes() or 0
    heap = describe_heap()
    return int(heap.uordblks + heap.hblkhd)


def process_times_us(pids: Sequence[int]) -> tuple[float, float | None] | None:
    """The CPU time of these processes together, and the time that their main threads were queued for a core."""
    fields, queued = [_stat(pid) for pid in pids], [queued_ns(pid, pid) for pid in pids]
    if not fields or not all(fields):
        return None
    cpu_us = sum(int(each[11]) + int(each[12]) for each in fields) * 1e6 / os.sysconf("SC_CLK_TCK")
    return cpu_us, None if None in queued else sum(filter(None, queued)) / 1000


def queued_ns(pid: int, thread: int) -> int | None:
    """How long a thread has been ready to run while it had no core."""
    times = _read(f"/proc/{pid}/task/{thread}/schedstat").split()
    return int(times[1]) if times else None


def started_s(pid: int) -> float | None:
    """When a process began, in seconds since 1970. Every process that asks gets the same answer."""
    fields, boot = _stat(pid), re.search(r"^btime (\d+)", _read("/proc/stat"), re.MULTILINE)
    return int(boot[1]) + int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields and boot else None


def age_ns() -> int | None:
    """How long ago this process began, to a hundredth of a second."""
    if not (fields := _stat(os.getpid())):
        return None
    age = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK")
    return age if age >= 0 else None


def thread_cpu_ns(thread: int) -> int | None:
    """By its native id. `time.pthread_getcpuclockid` would crash on a thread that has just ended."""
    try:
        return time.clock_gettime_ns(~thread << 3 | 6) if sys.platform == "linux" else None
    except OSError:
        return None


def thread_times_ns() -> dict[str, tuple[int, int]]:
    """For each thread, its time on a core and its time queued for one."""
    fields = {task.name: _read(task / "schedstat").split() for task in Path("/proc/self/task").glob("*")}
    return {thread: (int(times[0]), int(times[1])) for thread, times in fields.items() if times}


def _stat(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _cgroups() -> list[Path]:
    """This process's, and those around it, any of which may hold a limit."""
    found = re.search(r"^0::/(.*)", _read("/proc/self/cgroup"), re.MULTILINE)
    own = _CGROUP / (found[1] if found else "")
    return [folder for folder in (own, *own.parents) if folder.is_relative_to(_CGROUP)]


class _Heap(ctypes.Structure):
    _names = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names)


@functools.cache
def _mallinfo() -> Callable[[], Any] | None:
    # A preloaded allocator leaves glibc's own heap empty.
    if platform.system() != "Linux" or "malloc" in os.environ.get("LD_PRELOAD", ""):
        return None
    function = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function is not None:
        function.restype = _Heap
    return function


def _read(path: str | Path, most: int = -1) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(most).decode(errors="replace")
    except OSError:
        return ""
