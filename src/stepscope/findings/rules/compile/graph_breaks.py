"""The graph break that leaves most time outside compiled code."""

from collections.abc import Iterator

from stepscope.analysis.compiled.breaks import eager_stretches
from stepscope.analysis.intervals import intersection, length
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced

BREAK = Cause(
    "graph-break",
    "A graph break leaves work outside compiled code",
    ("Each step runs {cost:time} eagerly for it.", "Dynamo's reason: {reason}.", "Of {breaks} breaks it costs most."),
)
MEND = Remedy(
    "Move this line out of the compiled function, or write it on tensors, as with `torch.where(condition, a, b)` for "
    "an if. `torch.compile(model, fullgraph=True)` then keeps breaks out.",
    assumptions.MENDED_BREAK,
)


def graph_break(seen: Traced) -> Iterator[Finding]:
    found = eager_stretches(seen.stage.recording, seen.window)
    if stretches := {line: intersection(each, seen.unexplained) for line, each in found.items()}:
        line, eager = max(stretches.items(), key=lambda item: length(item[1]))
        rows = [row for row in seen.stage.tables.compilations if row.kind == "graph_break"]
        reason = next((row.reason for row in rows if (row.file, row.line) == line[:2]), None)
        figures = {"reason": reason, "breaks": len(stretches) if len(stretches) > 1 else None}
        cost_us = seen.untraced_us(eager)
        exhibit, exposed_us = Exhibit(Shown.COMPILATIONS, ("graph_break",)), seen.exposed_us(eager, cost_us)
        yield Finding(BREAK, MEND, exhibit, cost_us, figures, exposed_us, frame=line, explains=eager)
