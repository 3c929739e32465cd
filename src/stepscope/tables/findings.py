"""What to change."""

from msgspec import Struct


class FindingRow(Struct):
    id: str
    stage: str | None
    title: str
    where: str | None
    evidence: str
    fix: str
    rank: int | None
    model: str | None
    layer: str | None
    file: str | None
    line: int | None
    cost_us: float | None
    saving_us: float | None
    saving_fraction: float | None
    saving_low: float | None
    saving_high: float | None
    run_saving_us: float | None
    run_saving_low_us: float | None
    run_saving_high_us: float | None
    run_cost_us: float | None
    part: str
    evidence_in: str  # The kind of thing that backs it up, such as kernels.
    evidence_names: str  # Which of those, as a JSON list.
    trial: str | None = None
