"""`stepscope diff`"""

from typing import Annotated

import typer

from stepscope.api.compare import difference_of
from stepscope.cli.reading import open_job
from stepscope.cli.verdict import AsJson, FailAbove, Page, Stage, exit_by_gate, limit_of, show


def diff(
    base: Annotated[str, typer.Argument(help="The run or trace from before the change.")],
    new: Annotated[str, typer.Argument(help="The run or trace from after it.")],
    as_json: AsJson = False,
    html: Page = None,
    fail_above: FailAbove = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Pool each side's newest N runs.")] = 1,
    stage: Stage = None,
) -> None:
    """Say what changed between two runs, and how sure that is."""
    found, inputs = difference_of(base, new, runs, stage, limit_of(fail_above), open_job)
    show(found, as_json, html, inputs)
    exit_by_gate(found, fail_above)
