"""Operators, kernels and the program's own spans."""

from msgspec import Struct

from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.tracing import about_tracing
from stepscope.render.words.work import Work, kernel_work, operator_work, span_work


class OperatorsSheet(Struct):
    operators: list[Work] | Absence
    shapes: list[Work] | Absence
    kernels: list[Work] | Absence
    annotations: list[Work] | Absence
    period: str
    tracing: str | None


def operators_sheet(scene: Scene) -> OperatorsSheet | Absence:
    tables = scene.tables
    operators, kernels = operator_work(scene, scene.own(tables.operators)), kernel_work(scene)
    no_operators = Absence("No operators here", "What was traced of this stage holds none of the host's operators.")
    if not (operators or kernels or scene.own(tables.annotations)):
        return scene.untraced("operators") or no_operators
    return OperatorsSheet(
        operators=operators or no_operators,
        shapes=operator_work(scene, scene.own(tables.operator_shapes))
        or scene.left_out("shapes", "operator_shapes")
        or scene.unrecorded("shapes", "--shapes", "No operator that was traced in this stage has any."),
        kernels=kernels or Absence("No kernels here", "What was traced of this stage holds no work on a GPU."),
        annotations=span_work(scene)
        or Absence("No spans of your own here", 'Put code inside `with stepscope.span("augment"):` to have it timed.'),
        period=scene.period + scene.traced_step,
        tracing=about_tracing(scene),
    )
