"""A pipeline's stages wait for each other by design. What can be won is the bubble, and stages of unequal length."""

from collections.abc import Iterator

from stepscope.findings import assumptions
from stepscope.findings.evidence import Job
from stepscope.findings.exhibit import of_ranks
from stepscope.findings.finding import Cause, Finding, Remedy

_UNEVEN = 1.2  # The longest stage's work, over the mean.

BUBBLE = Cause(
    "pipeline-bubble",
    "The pipeline fills and drains in every step",
    ("Even its busiest stage, on rank {busiest}, waits {cost:time} of each step.",),
)
UNEVEN = Cause(
    "uneven-stages",
    "One stage of the pipeline is longer than the others",
    ("Rank {rank} computes for {own:time} a step, and the mean rank for {mean:time}.",),
    blames_rank=True,
)
MORE_MICRO_BATCHES = Remedy(
    "Cut each batch into more micro-batches, or give each rank several stages under an interleaved schedule.",
    assumptions.SMALLER_BUBBLE,
)
MOVE_LAYERS = Remedy("Move layers from the stage of rank {rank} to its neighbours.", assumptions.EVEN_STAGES)


def pipeline(job: Job) -> Iterator[Finding]:
    rows = [row for row in job.tables.stages if row.stage == job.stage and row.bubble_us is not None]
    work_us = {row.rank: (row.forward_us or 0) + (row.backward_us or 0) for row in rows}
    busiest = max(rows, key=lambda row: work_us[row.rank])
    own_us, mean_us = work_us[busiest.rank], sum(work_us.values()) / len(rows)
    exhibit, bubble_us = of_ranks(busiest.rank), min(row.bubble_us or 0 for row in rows)
    if own_us > _UNEVEN * mean_us:
        figures = {"own": own_us, "mean": mean_us}
        yield Finding(UNEVEN, MOVE_LAYERS, exhibit, own_us - mean_us, figures, rank=busiest.rank)
    yield Finding(BUBBLE, MORE_MICRO_BATCHES, exhibit, bubble_us, {"busiest": busiest.rank})
