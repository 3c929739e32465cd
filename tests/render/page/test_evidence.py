"""Every rule's finding opens on the thing that it names. `findings/test_lines.py` has the cases that need training."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from stepscope.analysis.recording import Recording
from stepscope.analysis.time.steps import steps_from_windows
from stepscope.findings.finding import Cause
from stepscope.format.notes import LIMIT_REACHED, Frame
from stepscope.link.link import link
from stepscope.pipeline.job import analyse
from support import mistakes
from support.evidence import clock, defined, repeat, window
from support.gpu import Loop
from support.jobs import SimulatedJob, slower
from support.pages import assert_evidence_is_marked, job_of, page_and_json
from support.traces import TraceBuilder
from support.training import tensors, train

LINE = Frame("train.py", 7, "forward", True, False)
TABLE = {"model": "Net", "name": "items", "type": "Embedding", "dense_rows": 10**6, "dense_width": 8, "lookups": 100}


def made_up(steps=None, trace=None, facts=None, notes=(), **about):
    def job(folder):
        windows = [link(trace.read(folder))] if trace else []
        own = about | {"stage_facts": {"train": facts or {}}}
        return job_of(Recording(0, own, list(notes), steps or steps_from_windows(0, windows), windows))

    return job


def on_a_gpu(body, about=None, **options):
    return lambda folder: job_of(replace(Loop(body, **options).recording(folder), about=about or {}))


def simulated(**options):
    return lambda folder: analyse(str(SimulatedJob(3, **options).write_run(folder / "run")))


def compiled(kind, duration_us=None, reason=None, cache=None):
    figures = {"start_ns": 0, "duration_us": duration_us, "frame": LINE, "reason": reason, "cache": cache}
    return {"note": "compilation", "kind": kind, "keys": [], **figures}


def calling(phase, *names, inside=None):
    """A step of one large product, and then a thousand small calls."""
    trace = window(layers=[TABLE], forward=10_000, **{phase: 10_000})
    trace.operator("aten::mm", 0, 10_000)
    if inside:
        trace.annotation(inside, 10_000, 10_000)
    repeat(trace, names, 10_000, 1000, 10, 9)
    return made_up(clock(forward=10_000, **{phase: 10_000}), trace)


def dense_table():
    trace = window(layers=[TABLE], forward=10_000, backward=20_000)
    trace.annotation("layer#0 items", 0, 100)
    trace.operator("aten::embedding", 0, 100, sequence=1)
    trace.operator("aten::mm", 100, 9900)
    trace.backward("EmbeddingBackward0", 10_000, 20_000, 1, tid=100)
    trace.operator("aten::embedding_dense_backward", 10_010, 19_900)
    return made_up(clock(forward=10_000, backward=20_000), trace)


def pausing(function=None):
    trace = TraceBuilder()
    trace.step(0, 0, 10_000)
    trace.operator("aten::mm", 0, 4000)
    if function:
        trace.python(function, 4100, 5800)
    return made_up(trace=trace)


class Broken(nn.Linear):
    def forward(self, x):
        for _ in range(2):
            x = super().forward(x)
            time.sleep(0.01)
        return x


def broken_graph(folder):
    torch.compiler.reset()
    model = torch.compile(nn.Sequential(Broken(8, 8), nn.Linear(8, 8)), backend="eager")
    return analyse(str(mistakes.recorded(folder / "run", lambda: train(model, tensors(12)))))


def churning(loop):
    loop.python(1000), loop.kernel(3000), loop.sync("cudaFree", 300), loop.call("cudaMalloc", 700)


now_and_then = np.tile([40_000, 0, 0, 0], 5)
brief = clock(forward=10_000)
# A rule, a job that has its finding, and words of what its evidence must mark.
CASES = [
    ("input-bound", made_up(clock(data=60_000, forward=20_000)), "60.0 ms"),
    ("gc-pause", made_up(clock(forward=30_000, other=now_and_then, gc_us=now_and_then)), "40.0 ms"),
    ("checkpoint-stall", made_up(clock(forward=30_000, other=now_and_then, checkpoint_us=now_and_then)), "40.0 ms"),
    ("recompilation", made_up(clock(forward=100_000, compile_us=60_000)), "60.0 ms"),
    ("recompile-limit", made_up(brief, notes=[compiled("fallback", reason=LIMIT_REACHED)]), "train.py:7"),
    ("cold-compile-cache", made_up(brief, notes=[compiled("compile", 9e6, cache="off")]), "with no cache"),
    ("compile-not-repaid", made_up(brief, notes=[compiled("compile", 9e6, cache="hit")], ended="finished"), "9.00 s"),
    ("graph-break", broken_graph, "time.sleep(0.01)"),
    ("thread-contention", made_up(brief, cores=2, threads=8, waiting_for_core=0.6), "queue for a core 60%"),
    ("busy-core", made_up(clock(forward=10_000, queued_us=4000), cores=2, threads=1), "4.00 ms"),
    ("memory-growth", made_up(clock(999, forward=1e6, host_memory_bytes=1e9 + 1e6 * np.arange(999))), "2.00 GB"),
    ("step-growth", made_up(clock(80, forward=1000, backward=2000 + 100 * np.arange(80))), "9.90 ms"),
    ("debug-mode", on_a_gpu(churning, {"environment": {"CUDA_LAUNCH_BLOCKING": "1"}}), "idle"),
    ("scalar-reads", calling("other", "aten::select", "aten::item"), "aten::item"),
    ("tiny-operators", calling("other", "aten::mul", inside="layer#0 items"), "items"),
    ("unfused-optimizer", calling("optimizer", "aten::mul_", inside="Optimizer.step#Adam.step"), "#Adam.step"),
    ("dense-embedding", dense_table(), "items"),
    ("python-time", pausing(), "between operators"),
    ("python-time", pausing("train.py(40): score"), "train.py(40): score"),
    ("blocking-copy", on_a_gpu(lambda loop: (loop.copy(200), loop.python(2000), loop.kernel(3000))), "Memcpy HtoD"),
    ("allocator-churn", on_a_gpu(churning), "cudaFree"),
    ("full-precision", on_a_gpu(lambda loop: loop.kernel(9000, "volta_scudnn_128x64_nn"), gpu="Tesla V100"), "scudnn"),
    ("straggler", simulated(extra=slower([2], backward=20_000)), "rank 2"),
    ("exposed-communication", simulated(transfer_us=20_000), "all_reduce"),
    ("pipeline-bubble", simulated(logged=lambda *_: {"bubble_us": 9000, "host_other_us": 9100}), "9.00 ms"),
    (
        "uneven-stages",
        simulated(logged=lambda rank, _: {"bubble_us": 50, "host_forward_us": 60_000 if rank == 1 else 10_000}),
        "rank 1",
    ),
]


def test_every_rule_has_a_case():
    assert {rule for rule, *_ in (*CASES, *mistakes.CAUSES.values())} == {cause.id for cause in defined(Cause)}


@pytest.mark.parametrize(("rule", "make_job", "words"), CASES, ids=[case[0] for case in CASES])
def test_the_evidence_is_marked(launched, tmp_path, rule, make_job, words):
    address, report = page_and_json(tmp_path / "page.html", make_job(tmp_path))
    (finding, *_) = [row for row in report["findings"] if row["id"] == rule]
    assert_evidence_is_marked(launched, address, report, finding, words)
