"""How much arithmetic a step does, and how fast."""

from collections.abc import Iterator

from stepscope.tables.flops import UtilisationRow
from stepscope.text import flops, percent

_WORTH_SAYING = 0.005


def flops_sentences(row: UtilisationRow) -> Iterator[str]:
    line = f"{'at least ' * (row.uncounted != 0)}{flops(row.flops)} a step, {flops(row.flops_per_second)}/s"
    if row.utilisation is not None:
        line += f", {row.utilisation:.1%} of the peak of {flops(row.peak_flops_per_second)}/s"
    yield line
    if row.method == "tokens":
        yield "from tokens and weights, without attention; --shapes counts operators"
    if (row.uncounted or 0) > _WORTH_SAYING:
        yield f"{percent(row.uncounted)} of the arithmetic's time is in kernels with no formula"
