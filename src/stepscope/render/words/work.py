"""Operators, kernels and the program's own spans, each with its time in a step and its share of that."""

import re
from collections.abc import Iterable

from msgspec import Struct

from stepscope.link.names import short_name
from stepscope.render.words.compiling import layers_of_kernels
from stepscope.render.words.view import View, share
from stepscope.tables.time import OperatorRow, OperatorShapeRow

_BOILERPLATE = re.compile(
    r"^void |\bat::(native::)?(detail::)?|\bc10::|\(anonymous namespace\)::|gpu_kernel_impl(_nocast)?<"
    r"|::(\{lambda\([^()]*\)#\d+\}|operator\(\)\(\) const)|\((at::TensorIterator|int, at::native::).*"
)


class Work(Struct, omit_defaults=True):
    """`calls` and `us` are for `View.period`. The other times are sums over all that was traced."""

    name: str
    label: str
    calls: float
    us: float
    total_us: float
    remark: str | None = None
    share: float | None = None
    device_us: float | None = None
    category: str | None = None
    tensor_cores: bool | None = None


def operator_work(view: View, rows: Iterable[OperatorRow | OperatorShapeRow]) -> list[Work]:
    return _ranked(
        view,
        (
            Work(
                row.name,
                short_name(row.name),
                view.calls(row.calls),
                view.time(row.per_step_us, row.self_us),
                row.total_us,
                remark=row.shapes if isinstance(row, OperatorShapeRow) else None,
                device_us=row.device_us,
            )
            for row in rows
        ),
    )


def kernel_work(view: View) -> list[Work]:
    return _ranked(
        view,
        (
            Work(
                row.name,
                _BOILERPLATE.sub("", row.name),
                view.calls(row.calls),
                view.time(row.per_step_us, row.total_us),
                row.total_us,
                category=row.category,
                tensor_cores=row.tensor_cores,
            )
            for row in view.own(view.tables.kernels)
        ),
    )


def span_work(view: View) -> list[Work]:
    return [
        Work(
            row.name,
            short_name(row.name),
            view.calls(row.calls),
            view.time(row.per_step_us, row.total_us),
            row.total_us,
        )
        for row in view.own(view.tables.annotations)
    ]


def _ranked(view: View, work: Iterable[Work]) -> list[Work]:
    rows, fused = sorted(work, key=lambda row: -row.us), layers_of_kernels(view)
    whole_us = view.whole(row.us for row in rows)
    for row in rows:
        row.share = share(row.us, whole_us)
        if row.name in fused:
            row.label, row.remark = f"fused: {fused[row.name]}", " ".join(filter(None, [row.name, row.remark]))
    return rows
