"""What `torch.compile` did, and what it made."""

from msgspec import Struct


class CompilationRow(Struct):
    rank: int
    stage: str | None  # Like the step, None outside the steps.
    step: int | None
    kind: str  # compile, recompile, graph_break or fallback
    file: str | None
    line: int | None
    function: str | None
    reason: str | None
    duration_us: float | None
    cache: str | None  # hit, miss, lost or off
    eager_us: float | None  # Of a graph break: what runs outside any graph for it, in each traced step.


class CompiledKernelRow(Struct):
    """A launch of compiled code, for one set of layers. Sums over all that was traced."""

    rank: int
    stage: str | None
    name: str
    is_generated: bool
    is_backward: bool
    model: str | None
    layers: str | None  # This and the next two are lists with commas, the largest share first.
    operators: str | None
    lines: str | None
    is_estimate: bool  # It works for more than one layer.
    calls: int
    total_us: float
    device_us: float | None
    per_step_us: float | None  # On the device, where it has time there.
