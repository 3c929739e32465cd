"""Every small table by name. `steps` and `spans` are columns, and stand apart."""

from typing import get_args, get_type_hints

from msgspec import Struct

from stepscope.tables.compiled import CompilationRow, CompiledKernelRow
from stepscope.tables.device import CopyRow, CriticalPathRow, DeviceRow, KernelRow
from stepscope.tables.findings import FindingRow
from stepscope.tables.flops import RooflineRow, UtilisationRow
from stepscope.tables.lines import ActivityRow, JobRow, LayerLineRow, LibraryRow, LineRow, SourceRow
from stepscope.tables.memory import CheckpointingRow, HeldMemoryRow, MemoryCurveRow, MemoryRow, OutOfMemoryRow
from stepscope.tables.ranks import BalanceRow, CollectiveRow, HangRow, RankRow
from stepscope.tables.stalls import SlowdownRow, StallRow
from stepscope.tables.time import (
    AnnotationRow,
    LayerRow,
    LayerStepRow,
    LayerWorkRow,
    OperatorRow,
    OperatorShapeRow,
    StageRow,
)


class Tables(Struct):
    """Of one rank, or of a whole job."""

    warnings: list[str] = []
    findings: list[FindingRow] = []
    job: list[JobRow] = []
    activities: list[ActivityRow] = []
    stages: list[StageRow] = []
    lines: list[LineRow] = []
    library: list[LibraryRow] = []
    source: list[SourceRow] = []
    layers: list[LayerRow] = []
    layer_steps: list[LayerStepRow] = []
    layer_work: list[LayerWorkRow] = []
    layer_lines: list[LayerLineRow] = []
    operators: list[OperatorRow] = []
    operator_shapes: list[OperatorShapeRow] = []
    annotations: list[AnnotationRow] = []
    kernels: list[KernelRow] = []
    compiled_kernels: list[CompiledKernelRow] = []
    compilations: list[CompilationRow] = []
    devices: list[DeviceRow] = []
    copies: list[CopyRow] = []
    critical_path: list[CriticalPathRow] = []
    memory: list[MemoryRow] = []
    memory_curve: list[MemoryCurveRow] = []
    checkpointing: list[CheckpointingRow] = []
    out_of_memory: list[OutOfMemoryRow] = []
    held_memory: list[HeldMemoryRow] = []
    roofline: list[RooflineRow] = []
    utilisation: list[UtilisationRow] = []
    stalls: list[StallRow] = []
    slowdowns: list[SlowdownRow] = []
    balance: list[BalanceRow] = []
    collectives: list[CollectiveRow] = []
    ranks: list[RankRow] = []
    hangs: list[HangRow] = []


ROW_TYPES: dict[str, type[Struct]] = {
    name: get_args(hint)[0] for name, hint in get_type_hints(Tables).items() if name != "warnings"
}

# The tables that grow with the model, and that a large job keeps for only a few of its ranks.
DETAIL_TABLES = (
    *("layer_steps", "layer_work", "operator_shapes", "roofline", "compiled_kernels"),
    *("lines", "library", "source", "layer_lines"),
    *("critical_path", "memory_curve", "checkpointing", "held_memory"),
)
