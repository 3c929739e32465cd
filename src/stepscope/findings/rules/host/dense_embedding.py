"""A gradient for every row of a table, when a step uses few."""

from collections.abc import Iterator

from stepscope.analysis.intervals import intersection, joined
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.format.step_log import BACKWARD, OPTIMIZER
from stepscope.format.window import LayerNote
from stepscope.link.roles import Role

_SPARSE_ROW_COST = 5  # A row of a sparse gradient costs about as much as this many dense ones.
_LEAST_UNUSED = 0.2
_MOST_OF_THE_UPDATE = 0.5

DENSE = Cause(
    "dense-embedding",
    "An embedding has a dense gradient",
    (
        "A step looks up {lookups:n row} of {rows:,}, but makes and applies a gradient for all, in {cost:time}.",
        "{is_zeroing:if}Zeroing whole embedding gradients takes {cost:time} a step.",
    ),
    is_on_device=True,
)
GO_SPARSE = Remedy(
    "Give the embedding `sparse=True`. Most optimizers refuse that, so take its weight out of yours, and step it with "
    "`torch.optim.SparseAdam(embedding.parameters())`.",
    assumptions.REMOVED,
)


def dense_embedding(seen: Traced) -> Iterator[Finding]:
    notes = seen.window.notes["layers"] if seen.window.notes else []
    tables = [(index, note) for index, note in enumerate(notes) if note.get("dense_rows") and note.get("lookups")]
    for index, note in tables:
        yield from _of_known_table(seen, index, note)
    if not tables:  # With no size to go by, the time spent on zeroing a gradient shows how much of it is waste.
        zeroing = intersection(*(seen.inside(seen.has(role)) for role in (Role.DENSE_EMBEDDING_BACKWARD, Role.ZEROING)))
        exhibit = seen.named(Shown.OPERATORS, seen.has(Role.DENSE_EMBEDDING_BACKWARD))
        yield Finding(DENSE, GO_SPARSE, exhibit, seen.untraced_us(zeroing), {"is_zeroing": True}, explains=zeroing)


def _of_known_table(seen: Traced, index: int, note: LayerNote) -> Iterator[Finding]:
    stage, window, layer = seen.stage, seen.window, seen.window.layers[index]
    unused, own = 1 - _SPARSE_ROW_COST * note["lookups"] / note["dense_rows"], window.layer == index
    # A table that is tied to an output layer has a dense gradient anyway.
    if unused <= _LEAST_UNUSED or not (own & seen.has(Role.DENSE_EMBEDDING_BACKWARD)).any():
        return
    trained = sum(optimizer.get("elements", 0) for optimizer in stage.facts.get("optimizers", ()))
    share = min(note["dense_rows"] * note["dense_width"] / trained, 1) if trained else 0
    backward = seen.around(own[seen.timeline.calls] & (seen.timeline.phase == BACKWARD))
    updating = joined(seen.during(OPTIMIZER), seen.inside(seen.has(Role.ZERO_GRAD)))  # Both grow with the table.
    if stage.idle_us is None:
        cost_us = seen.untraced_us(backward) + share * seen.untraced_us(updating)
    else:
        rows = [row for row in stage.tables.layers if (row.stage, row.model, row.name) == (stage.name, *layer[:2])]
        cost_us = sum(row.backward_device_us or 0 for row in rows) + share * (stage.phases_us[OPTIMIZER] or 0)
    figures = {"lookups": note["lookups"], "rows": note["dense_rows"]}
    explains = joined(backward, updating) if share > _MOST_OF_THE_UPDATE else backward
    yield Finding(
        DENSE,
        GO_SPARSE,
        Exhibit(Shown.LAYERS, (layer.name,)),
        cost_us,
        figures,
        cost_us * unused,
        layer=layer,
        frame=seen.commonest_line(backward),
        subject=layer.name,
        explains=explains,
    )
