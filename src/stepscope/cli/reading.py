"""How every command reads a PATH."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stepscope.pipeline.job import Follower, Job, analyse
from stepscope.read.locate.search import find
from stepscope.read.locate.source import Source
from stepscope.text import printable

_WORTH_A_BAR = 2_000_000  # Bytes as stored. Compressed, that is some 40 MB of trace.


def open_job(
    path: str | Source | None,
    cluster: str | None = None,
    peak_flops: float | None = None,
    follower: Follower | None = None,
    rank: int | None = None,
) -> Job:
    source = path if isinstance(path, Source) else find(path)
    if source.notice:
        print(printable(source.notice), file=sys.stderr)
    size = sum(rank.size for rank in source.ranks)
    read = partial(analyse, source, cluster=cluster, peak_flops=peak_flops, follower=follower, rank=rank)
    if size < _WORTH_A_BAR or not sys.stderr.isatty():
        return read()
    with _progress_bar(size) as progress:
        return read(progress=progress)


@contextmanager
def _progress_bar(size: int) -> Iterator[Callable[[int], None]]:
    from rich.progress import Progress

    from stepscope.render.terminal.console import console

    with Progress(console=console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=size)
        yield lambda done: bar.update(task, completed=done, refresh=True)
