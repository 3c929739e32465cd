"""Matrix and convolution work in FP32, on a GPU whose tensor cores it leaves idle."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.device.gpus import device_name
from stepscope.analysis.replay.replay import Change, saved_us
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.gpus import half_precision
from stepscope.link.kernel_classes import is_plain_fp32
from stepscope.read.trace import Kind

FP32 = Cause(
    "full-precision",
    "Matrix work runs in FP32, off the tensor cores",
    ("FP32 matrix and convolution kernels take {cost:time} a step on the {gpu}.",),
    is_on_device=True,
)
REMEDIES = {
    "bfloat16": Remedy(
        'Run the forward pass inside `with torch.autocast("cuda", torch.bfloat16):`, or keep FP32 tensors and call '
        '`torch.set_float32_matmul_precision("high")`. Check that the loss still falls as before.',
        assumptions.TENSOR_CORES,
        "tf32,bf16",
    ),
    "float16": Remedy(
        'Run the forward pass inside `with torch.autocast("cuda", torch.float16):`, and scale the loss with a '
        "`torch.amp.GradScaler()`. Check that the loss still falls as before.",
        assumptions.TENSOR_CORES,
    ),
}


def full_precision(seen: Traced) -> Iterator[Finding]:
    trace = seen.trace
    rows = np.flatnonzero((trace.kind == Kind.KERNEL) & seen.window.in_whole_step)
    names = [name for name in np.flatnonzero(np.bincount(trace.name[rows])) if is_plain_fp32(trace.names[name])]
    rows = rows[np.isin(trace.name[rows], names)]
    gpu = device_name(seen.stage.recording, int(trace.device[rows[0]])) if len(rows) else None
    if gpu and (kind := half_precision(gpu)):
        cost_us = (trace.end[rows] - trace.start[rows]).sum() / 1e3 / seen.steps
        best = Change(device_rows=rows, device_factor=1 / assumptions.TENSOR_CORE_SPEED_UP)
        exhibit = seen.named(Shown.KERNELS, rows)
        yield Finding(FP32, REMEDIES[kind], exhibit, cost_us, {"gpu": gpu}, saved_us(seen.window, best))
