"""A guard that keeps failing, and the limit at which Dynamo gives up."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stepscope.analysis.intervals import covered, length
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.rules.host.stops import HABIT, IN_THE_MEAN_STEP, habit
from stepscope.format.notes import LIMIT_REACHED, Frame
from stepscope.link.compiled.guards import Guard, Varies, read_guard
from stepscope.link.roles import Role
from stepscope.link.stacks import Activity
from stepscope.tables.compiled import CompilationRow

_GUARD = "The guard that fails is: {guard}."
RECOMPILATION = Cause("recompilation", "torch.compile keeps compiling", (*IN_THE_MEAN_STEP, _GUARD))
LIMIT = Cause(
    "recompile-limit",
    "torch.compile has given up on {function}",
    (
        "It was compiled {times:n time}, for {spent:time}, which is the limit.",
        "Since step {step} it runs eagerly wherever none of those fits.",
        _GUARD,
    ),
)

FIX_SHAPES = Remedy(
    "Pad batches to one shape or a few, or use `torch.compile(model, dynamic=True)`.", assumptions.FIXED_SHAPES
)
MARK_DYNAMIC = Remedy(
    "Dimension {dimension} of {name} varies. Say so before the call, with "
    "`torch._dynamo.mark_dynamic(batch, {dimension})`, or pad it to a few sizes.",
    assumptions.FIXED_SHAPES,
)
PASS_A_TENSOR = Remedy(
    "The number {name} is compiled in. Keep it in a tensor, as with `torch.tensor(value)`, and branch on it outside.",
    assumptions.FIXED_SHAPES,
)
ONE_LENGTH = Remedy(
    "The length of {name} varies. Join its tensors into one, with `torch.cat(parts)`, before the compiled call.",
    assumptions.FIXED_SHAPES,
)
KEEP_IT_OUT = Remedy(
    "Keep what that guard tests the same in every step, or move its use out of the compiled function.",
    assumptions.FIXED_SHAPES,
)
_REMEDIES = {
    Varies.SIZE: MARK_DYNAMIC,
    Varies.LAYOUT: FIX_SHAPES,
    Varies.NUMBER: PASS_A_TENSOR,
    Varies.LENGTH: ONE_LENGTH,
}


def recompilation(stage: Stage) -> Iterator[Finding]:
    if counters := stage.steps.counters:
        compiling_us = counters["compile_us"] + counters["gc_us"] * (counters["compile_us"] > 0)
        rows = [row for row in stage.tables.compilations if row.stage == stage.name and row.kind == "recompile"]
        exhibit = Exhibit(Shown.COMPILATIONS, ("recompile",)) if rows else Exhibit(Shown.STEPS, ("compile",))
        found = Finding(RECOMPILATION, FIX_SHAPES, exhibit, frame=stage.line_of(Activity.COMPILING))
        yield from habit(stage, compiling_us, with_guard(found, rows))
        return
    marked = [(window, window.has(Role.COMPILING) & window.in_whole_step) for window in stage.windows]
    if (steps := sum(len(set(window.step[own].tolist())) for window, own in marked)) >= HABIT:
        cost_us = sum(length(covered(window.trace, own)) for window, own in marked) / 1e3 / stage.traced_steps
        names = {window.trace.names[name] for window, own in marked for name in window.trace.name[own]}
        yield Finding(RECOMPILATION, FIX_SHAPES, Exhibit(Shown.SPANS, tuple(sorted(names))), cost_us, {"steps": steps})


def recompile_limits(compilations: list[CompilationRow]) -> Iterator[Finding]:
    """What running eagerly costs was not measured, so there is no saving."""
    for row in (
        each for each in compilations if each.kind == "fallback" and (each.reason or "").startswith(LIMIT_REACHED)
    ):
        own = [
            each for each in compilations if frame_of(each) == frame_of(row) and each.duration_us and each is not row
        ]
        recompiles = [each for each in own if each.kind == "recompile"]
        figures = {
            "function": row.function or "a function",
            "times": len(recompiles) + 1,
            "spent": sum(each.duration_us or 0 for each in own),
            "step": row.step,
        }
        exhibit, frame = Exhibit(Shown.COMPILATIONS, ("recompile", "fallback")), frame_of(row)
        found = with_guard(
            Finding(LIMIT, KEEP_IT_OUT, exhibit, None, figures, frame=frame, subject=str(frame)), recompiles
        )
        yield replace(found, remedy=found.remedy._replace(share=None))


def with_guard(finding: Finding, recompiles: Iterable[CompilationRow]) -> Finding:
    """Names the guard that cost most, and the remedy that fits it."""
    costs: Counter[Guard] = Counter()
    examples: dict[Guard, CompilationRow] = {}
    for row in recompiles:
        examples[guard := read_guard(row.reason or "")] = row
        costs.update({guard: row.duration_us or 0})
    if not costs:
        return finding
    guard = costs.most_common(1)[0][0]
    figures = {**finding.figures, "guard": examples[guard].reason, "name": guard.name, "dimension": guard.dimension}
    frame = finding.frame or frame_of(examples[guard])
    return replace(finding, remedy=_REMEDIES.get(guard.varies, KEEP_IT_OUT), figures=figures, frame=frame)


def frame_of(row: CompilationRow) -> Frame | None:
    return Frame(row.file, row.line or 0, row.function or "", True, False) if row.file else None
