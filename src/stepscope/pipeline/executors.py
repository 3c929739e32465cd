"""Where ranks are reduced: in this process, in a pool of local ones, or on a Dask cluster."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, as_completed
from concurrent.futures import TimeoutError as FutureTimeout
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TypeVar

from stepscope import machine
from stepscope.errors import InputError, UsageError
from stepscope.pipeline.pool import cores, local_pool
from stepscope.read.files import is_url
from stepscope.read.locate.source import RankSource

Result = TypeVar("Result")

# Rough costs, which only decide how many processes are worth their start and fit in memory.
_PACKING = 12
_BYTES_A_SECOND = 60e6
_RANK_SECONDS, _REMOTE_RANK_SECONDS = 0.02, 0.2
_START_SECONDS = 1.5
_PROCESS_BYTES = 150e6

_CONNECT_SECONDS = 20
_FIRST_WORKER_SECONDS = 300


@contextmanager
def executor_for(sources: list[RankSource], cluster: str | None) -> Iterator[Executor | None]:
    """None stands for this process."""
    if cluster is not None:
        with _dask(cluster) as executor:
            yield executor
    elif (count := process_count(sources)) > 1:
        with local_pool(count) as executor:
            yield executor
    else:
        yield None


def outcomes(
    executor: Executor | None, work: Callable[[RankSource], Result], sources: list[RankSource]
) -> Iterator[tuple[RankSource, Result | Exception]]:
    """Each rank's result or error, as soon as it is there. Nothing here keeps a result once it is handed over."""
    if executor is None:
        for source in sources:
            yield source, _outcome(partial(work, source))
        return
    lost = yield from _submitted(executor, work, sources)
    # One process that dies, most likely for lack of memory, breaks a pool. Alone, a rank can only fail itself.
    while lost:
        with local_pool(1) as alone:
            lost = yield from _submitted(alone, work, lost)
        if lost:
            yield lost.pop(0), InputError("The process that read it was killed. It may need more memory.")


def _submitted(
    executor: Executor, work: Callable[[RankSource], Result], sources: list[RankSource]
) -> Generator[tuple[RankSource, Result | Exception], None, list[RankSource]]:
    """Returns the ranks that a broken pool took with it, in their order."""
    pending, done = {}, set()
    with suppress(BrokenProcessPool):
        for source in sources:
            pending[executor.submit(work, source)] = source
    for future in as_completed(pending):
        source = pending.pop(future)
        if future.cancelled():
            raise UsageError("The Dask scheduler dropped the work. Check that it still runs, and try again.")
        if not isinstance(future.exception(), BrokenProcessPool):
            done.add(source.rank)
            yield source, _outcome(future.result)
    return [source for source in sources if source.rank not in done]


def _outcome(get: Callable[[], Result]) -> Result | Exception:
    try:
        return get()
    except Exception as error:
        return error


def process_count(sources: list[RankSource]) -> int:
    """As many as cores and memory allow, and one for a job that would be done before others had started."""
    unpacked = [
        source.size * (1 if all(p.endswith(".json") for p in source.traces) else _PACKING) for source in sources
    ]
    path = sources[0].folder or sources[0].flight or sources[0].traces[0]
    if path.startswith("memory://"):  # No other process can see it.
        return 1
    seconds = sum(unpacked) / _BYTES_A_SECOND + len(sources) * (_REMOTE_RANK_SECONDS if is_url(path) else _RANK_SECONDS)
    import psutil

    free = machine.free_bytes() or psutil.virtual_memory().available
    fitting = 0.7 * free / (_PROCESS_BYTES + max(unpacked))
    return max(1, int(min(cores(), len(sources), seconds / _START_SECONDS, fitting)))


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("A cluster needs Dask. Install stepscope[dask].") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Give its address, such as tcp://HOST:8786."
        ) from None
    with client:
        executor = client.get_executor(pure=False)
        _check_workers(executor, address)
        yield executor


def _check_workers(executor: Executor, address: str) -> None:
    """By a task, so that a cluster that grows on demand starts a worker."""

    def installed() -> str | None:  # Nested, so that it travels as code to a worker that lacks this module.
        try:
            return str(import_module("stepscope").__version__)
        except ImportError:
            return None

    try:
        version = executor.submit(installed).result(timeout=_FIRST_WORKER_SECONDS)
    except FutureTimeout:
        raise UsageError(
            f"No worker of {address} took a task in {_FIRST_WORKER_SECONDS} seconds. "
            f"Start one with `dask worker {address}`."
        ) from None
    if version != installed():
        raise UsageError(
            f"The workers of {address} have {f'stepscope {version}' if version else 'no stepscope'}. "
            f"Install stepscope {installed()} on them."
        )
