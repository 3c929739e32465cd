"""A job as JSON, as a page, or in a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from stepscope.api.parts import parts_of
from stepscope.pipeline.job import Job
from stepscope.render.target import writing
from stepscope.tables.catalog import Tables
from stepscope.tables.columns import row_count

if TYPE_CHECKING:
    from stepscope.render.page.content import ReportContent

SCHEMA = 1
_SQL_ONLY = ("layer_steps", "layer_work")
_BATCH_ROWS = 20_000


def write_json(job: Job, out: BinaryIO) -> None:
    small = {name: getattr(job.tables, name) for name in Tables.__struct_fields__ if name not in _SQL_ONLY}
    # Steps go last and in batches, as there can be millions.
    out.write(msgspec.json.encode({"schema": SCHEMA, **small})[:-1] + b',"steps":[')
    separator = b""
    for part in parts_of(job, "steps"):
        row_type = msgspec.defstruct("Step", list(part), gc=False)
        for first in range(0, row_count(part), _BATCH_ROWS):
            cells = [column.python(slice(first, first + _BATCH_ROWS)) for column in part.values()]
            out.write(separator + msgspec.json.encode(list(map(row_type, *cells)))[1:-1])
            separator = b","
    out.write(b"]}\n")


def content_of(job: Job, rank: int | None = None) -> "ReportContent":
    from stepscope.render.page.content import ReportContent

    source = job.source
    return ReportContent(source.label, source.above or source.path, job.tables, job.steps, job.recording, rank)


def page_of(job: Job, rank: int | None = None) -> str:
    from stepscope.render.page.html import report_page  # Only a page needs Jinja.

    return report_page(content_of(job, rank))


def write_file(path: str | Path, text: str, inputs: Iterable[str]) -> None:
    with writing(path, inputs) as file:
        file.write(text.encode())
