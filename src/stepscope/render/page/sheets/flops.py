"""How much arithmetic a step does, and how near each operator comes to the roof."""

from msgspec import Struct

from stepscope.gpus import peak_of
from stepscope.link.roles import Role, roles_of
from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.flops import flops_sentences
from stepscope.tables.flops import RooflineRow
from stepscope.text import flops, size

_KINDS = {
    "convolution": {Role.CONVOLUTION, Role.CONVOLUTION_BACKWARD, Role.OLD_CONVOLUTION_BACKWARD},
    "attention": {Role.ATTENTION, Role.ATTENTION_BACKWARD},
    "recurrent": {Role.RECURRENT_LAYER, Role.RECURRENT_LAYER_BACKWARD},
}
_UNCOUNTED = (
    "No operator that was traced here has both a formula and the shapes for it. Matrix products, convolutions and "
    "attention have one. Fused kernels and CUDA graphs have none."
)


class Point(Struct):
    number: int  # From 1, the longest first.
    row: RooflineRow
    kind: str
    of_roof: float


class Roofline(Struct):
    flops_per_second: float
    bytes_per_second: float
    remark: str
    points: list[Point]


class FlopsSheet(Struct):
    sentences: list[str]
    roofline: Roofline | Absence


def flops_sheet(scene: Scene) -> FlopsSheet:
    sentences = [line for row in scene.own(scene.tables.utilisation) for line in flops_sentences(row)]
    rows = [row for row in scene.own(scene.tables.roofline) if row.flops_per_second and row.flops_per_byte]
    return FlopsSheet(sentences, _roofline(scene, rows) if rows else _no_roofline(scene))


def _no_roofline(scene: Scene) -> Absence:
    if scene.own(scene.tables.operator_shapes):
        return Absence("No roofline here", _UNCOUNTED)
    return scene.left_out("shapes", "operator_shapes") or scene.unrecorded("shapes", "--shapes", _UNCOUNTED)


def _roofline(scene: Scene, rows: list[RooflineRow]) -> Roofline:
    """Where a maker's rate is not known, the best that this run reached stands in for it."""
    stated = [(row.peak_flops_per_second, row.peak_bytes_per_second) for row in scene.own(scene.tables.utilisation)]
    peak, bandwidth = next(iter(stated), None) or peak_of(scene.about.device) or (None, None)
    rate = peak or max(row.flops_per_second or 0 for row in rows)
    speed = bandwidth or max(row.bytes / row.time_us * 1e6 for row in rows)
    whence = ["the peak" if known else "the best in this run" for known in (peak, bandwidth)]
    remark = f"The roof is {flops(rate)}/s ({whence[0]}) and {size(speed)}/s of memory ({whence[1]})."
    points = [
        Point(number, row, _kind(row.name), (row.flops_per_second or 0) / min(rate, speed * (row.flops_per_byte or 0)))
        for number, row in enumerate(rows, 1)
    ]
    return Roofline(rate, speed, remark + " `--peak-flops` gives it the true peak." * (not peak), points)


def _kind(name: str) -> str:
    return next((kind for kind, roles in _KINDS.items() if roles & roles_of(name)), "matrix")
