"""Where the host's time goes."""

from msgspec import Struct


class StageRow(Struct):
    """A rank's stage. Times are over its baseline steps, and phases are means."""

    rank: int
    stage: str
    steps: int
    baseline_steps: int
    traced_steps: int
    mean_us: float
    median_us: float
    p10_us: float
    p90_us: float
    data_us: float | None
    forward_us: float | None
    backward_us: float | None
    optimizer_us: float | None
    other_us: float | None
    samples_per_second: float | None
    tracing_slowdown: float | None  # A traced step's length over an untraced one's.
    bound_by: str | None  # input, host overhead, compute, device or communication
    total_us: float  # Of all its steps.
    traced_us: float | None  # The mean of the steps that layers and operators come from.
    tokens_per_second: float | None = None
    tokens_counted: str | None = None
    bubble_us: float | None = None  # A part of `other_us`.


class LayerRow(Struct):
    """Means for each traced step. Times include the layer's children."""

    rank: int
    stage: str | None
    model: str | None
    name: str | None  # "" for the model itself, and None for time in no layer.
    type: str | None
    calls: float | None
    forward_us: float | None
    backward_us: float | None
    forward_device_us: float | None
    backward_device_us: float | None
    flops: float | None = None
    activation_bytes: float | None = None
    estimated: float = 0.0  # How much of its time is a share of kernels that were fused across its edge.
    exposed_comm_us: float | None = None  # Beside the times above. Nothing computes meanwhile.
    hidden_comm_us: float | None = None

    @property
    def host_us(self) -> float:
        return (self.forward_us or 0) + (self.backward_us or 0)

    @property
    def device_us(self) -> float:
        return (self.forward_device_us or 0) + (self.backward_device_us or 0)


class LayerStepRow(Struct):
    rank: int
    stage: str | None
    step: int
    model: str | None
    name: str | None
    calls: int | None
    forward_us: float | None
    backward_us: float | None
    forward_device_us: float | None
    backward_device_us: float | None
    estimated: float = 0.0
    exposed_comm_us: float | None = None
    hidden_comm_us: float | None = None


class OperatorRow(Struct):
    """Sums over all that was traced."""

    rank: int
    stage: str | None
    name: str
    calls: int
    self_us: float
    total_us: float
    device_us: float | None
    per_step_us: float | None


class OperatorShapeRow(Struct):
    rank: int
    stage: str | None
    name: str
    shapes: str
    calls: int
    self_us: float
    total_us: float
    device_us: float | None
    per_step_us: float | None


class LayerWorkRow(Struct):
    """An operator or kernel that a layer ran itself, and not through a child."""

    rank: int
    stage: str | None
    model: str
    layer: str
    kind: str  # operator or kernel
    name: str
    shapes: str | None
    is_backward: bool
    calls: int
    self_us: float
    per_step_us: float | None


class AnnotationRow(Struct):
    """The spans of one name from `stepscope.span` or `record_function`. Sums over all that was traced."""

    rank: int
    stage: str | None
    name: str
    calls: int
    total_us: float
    per_step_us: float | None
