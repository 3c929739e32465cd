"""Triton's kernels, from code that Inductor generated for a GPU, on a simulated trace. It has never run."""

import json
from pathlib import Path
from types import FunctionType

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from stepscope.analysis.compiled.kernels import compiled_kernel_rows, unseen_warnings
from stepscope.analysis.time.layers import layer_rows
from stepscope.format.compiled import CodeUse, GraphUse
from stepscope.link.compiled.guards import Guard, Varies, read_guard
from stepscope.record.models.compiled.lowered_graph import read_graph
from stepscope.record.models.compiled.marked_code import marked
from stepscope.record.models.compiled.notes import Prepared, compiled_notes
from stepscope.record.patches.compiler.traced_graph import Graph
from support.gpu import recording_of
from support.traces import AUTOGRAD, MAIN, TraceBuilder

TRITON = Path(__file__).parents[1] / "fixtures/triton"
NAMES = ["", "0", "1", "2", "3"]


def prepared(name):
    source, (nodes, outputs) = (
        (TRITON / f"{name}.code.txt").read_text(),
        read_graph((TRITON / f"{name}.graph.txt").read_text()),
    )
    exec(source, found := {})
    assert isinstance(found["call"], FunctionType)
    copy = marked(source, found["call"].__code__, [node.name for node in nodes if node.operator == "input"], len(nodes))
    return Prepared(nodes, outputs, copy, name == "backward")


@pytest.fixture(scope="module")
def notes():
    """The fixture's model, as Dynamo traces it today."""
    model, graphs = nn.Sequential(nn.Linear(64, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, 8)), []
    torch.compiler.reset()
    torch.compile(model, backend=lambda module, _: graphs.append(Graph(module, {})) or module)(torch.ones(4096, 64))
    torch.compiler.reset()
    uses = [GraphUse(0, list(range(len(NAMES))))], [CodeUse(0, list(range(7))), CodeUse(1, [])]
    return json.loads(json.dumps(compiled_notes(graphs, [prepared("forward"), prepared("backward")], *uses)))


def recording(folder, notes, forward=True, backward=True):
    """Each launch starts one kernel of 100 µs. A pass that is turned off is replayed as a CUDA graph."""
    layers = [{"model": "Net", "name": name, "type": "Module"} for name in NAMES]
    header = {"rank": 0, "stage": "train", "steps": [5], "reason": "schedule", "layers": layers, "spans": []}
    trace = TraceBuilder(stepscope=header | {"compiled": notes})
    trace.step(5, 0, 4000)
    trace.annotation("phase:forward", 0, 1000)
    trace.annotation("phase:backward", 1000, 3000)
    trace.operator("graph#0", 10, 900)
    trace.operator("CompiledFunction", 20, 800, sequence=7)
    trace.backward("CompiledFunctionBackward", 1010, 2900, 7)
    for use, (start, tid, is_seen) in enumerate([(30, MAIN, forward), (1030, AUTOGRAD, backward)]):
        if not is_seen:
            trace.launch("triton_poi_fused_0", start, start + 10, 300, tid=tid, call="cudaGraphLaunch")
            continue
        trace.operator(f"code#{use}", start, 700, tid=tid)
        for index in range((3, 9)[use]):
            trace.operator(f"launch#{index} x", at := start + 10 + 50 * index, 40, tid=tid)
            trace.launch("kernel", at + 5, start + 100 * (index + 1), 100, tid=tid)
    return recording_of(trace.read(folder))


def on_device(found):
    return {
        row.name: (row.forward_device_us, row.backward_device_us) for row in layer_rows(found) if row.name is not None
    }


def test_kernels_go_to_their_layers_in_both_passes(tmp_path, notes):
    found = recording(tmp_path, notes)
    kernels = {
        row.name.rpartition("_")[2]: row.layers
        for row in compiled_kernel_rows(found)
        if row.is_generated and row.is_backward
    }
    # The two halves of a split sum are the last bias's gradient.
    assert (kernels["0"], kernels["1"], set(kernels["2"].split(", "))) == ("3", "3", {"1", "2"})
    times = on_device(found)
    assert times[""] == pytest.approx((300, 900), abs=0.01)
    assert (times["0"][0], times["3"]) == (100, (100, 400))
    assert times["1"][0] + times["2"][0] == pytest.approx(100, abs=0.01)
    assert {row.name: round(row.estimated) for row in layer_rows(found) if row.name in ("2", "3")} == {"2": 1, "3": 0}
    assert unseen_warnings(found) == []


def test_a_cuda_graph_is_one_unit(tmp_path, notes):
    found = recording(tmp_path, notes, forward=False, backward=False)
    assert on_device(found) == {"": (300, 300)}
    assert "CUDA graph" in unseen_warnings(found)[0]


def test_a_backward_that_ran_unseen_is_null_and_not_zero(tmp_path, notes):
    times = on_device(recording(tmp_path, notes, backward=False))
    assert (times[""], times["3"]) == (pytest.approx((300, 300), abs=0.01), (100, None))


def numbers_in(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(inner, (*path, key))
    elif type(value) is int:
        yield path


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data())
def test_damaged_notes_lose_no_time(tmp_path_factory, notes, data):
    damaged = json.loads(json.dumps(notes))
    *path, last = data.draw(st.sampled_from(list(numbers_in(damaged))))
    holder = damaged
    for key in path:
        holder = holder[key]
    holder[last] = data.draw(st.sampled_from([-9, -1, 0, 3, 10**6, 10**30]))
    found = layer_rows(recording(tmp_path_factory.mktemp("damaged"), damaged))
    total_us = sum(row.device_us for row in found if not row.name)
    assert total_us == pytest.approx(1200, abs=0.1) or not found


@pytest.mark.parametrize(
    ("reason", "guard"),
    [
        ("tensor 'batch['ids']' size mismatch at index 1. expected 20, actual 31", (Varies.SIZE, "batch['ids']", 1)),
        ("2 <= x.size()[0]", (Varies.SIZE, "x", 0)),
        ("self.step == 3", (Varies.NUMBER, "self.step", None)),
        ("___as_tensor(rate).item() == 0.1", (Varies.NUMBER, "rate", None)),
        ("len(parts) == 2", (Varies.LENGTH, "parts", None)),
        ("___check_obj_id(self.head, …)", (Varies.ANYTHING, "self.head", None)),
        ("", (Varies.ANYTHING, "", None)),
    ],
)
def test_guards(reason, guard):
    assert read_guard(reason) == Guard(*guard)
