import json
from dataclasses import replace

import numpy as np
import pytest

from stepscope import load, profile
from stepscope.analysis.device.blind_spots import blind_spot_warnings, without_slowed_steps
from stepscope.analysis.device.devices import device_rows
from stepscope.analysis.flops.rates import utilisation_rows
from stepscope.analysis.time.bound import bound_of
from stepscope.analysis.time.layers import layer_rows
from stepscope.link.kernel_classes import category_of
from support.evidence import clock, judged
from support.gpu import Loop
from support.planted import mlp
from support.training import tensors, train

GPU = {"devices": [{"index": 0, "name": "NVIDIA H200", "memory_bytes": 1}]}


@pytest.mark.parametrize(("after_us", "about", "baseline_us"), [(1150, GPU, 1000), (1020, GPU, 1018), (1150, {}, 1135)])
def test_steps_that_a_tracer_left_slower_are_no_baseline(after_us, about, baseline_us):
    steps = clock(35, forward=[1000] * 3 + [2000] * 5 + [after_us] * 27)
    steps, warnings = without_slowed_steps(replace(steps, traced=np.isin(steps.step, range(3, 8))), about)
    assert steps.duration_us[steps.baseline("train")].mean() == baseline_us
    assert len(warnings) == (baseline_us == 1000)


def test_a_window_with_no_kernel_beside_a_gpu_is_no_idle_gpu(tmp_path):
    recording = replace(Loop(lambda loop: loop.operator("aten::mm", 500)).recording(tmp_path), about=GPU)
    (warning,) = blind_spot_warnings(recording)
    assert ("The GPU was not traced" in warning, "CUPTI" in warning) == (True, True)
    assert bound_of(recording, "eval").by is None


def test_kernels_with_no_fetch_are_a_traced_gpu(tmp_path):
    assert blind_spot_warnings(replace(Loop(lambda loop: loop.kernel(100)).recording(tmp_path), about=GPU)) == []


@pytest.mark.parametrize("backend", ["autograd", "kineto"])
def test_cupti_is_not_blamed_where_only_the_host_was_asked_for(tmp_path, backend):
    with profile(tmp_path, backend=backend, skip=1, steps=2) as prof:
        train(mlp(), tensors(4))
    (about,) = tmp_path.glob("*/rank-0/about.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | GPU))
    assert "The GPU was not traced, so layers and operators show only the host." in load(prof.path).warnings


def test_launch_times_promise_no_saving():
    steps = clock(forward=1000, other=1000, gc_us=900)
    assert judged(steps=steps)["gc-pause"].saving_us > 0
    assert judged(steps=steps, untimed_device="mps")["gc-pause"].saving_us is None


def test_replays_of_a_graph_are_said_to_be_one_unit(tmp_path):
    loop = Loop(lambda loop: loop.kernel(100))
    for event in loop.trace.events:
        event["name"] = event["name"].replace("cudaLaunchKernel", "cudaGraphLaunch")
    recording = loop.recording(tmp_path)
    assert "100% of the GPU's work is replayed" in blind_spot_warnings(recording)[0]
    assert [(row.launch_delay_us, row.queue_depth) for row in device_rows(recording)] == [(None, None)]


@pytest.mark.parametrize(
    ("name", "is_communication"),
    [
        ("void deep_ep::intranode::dispatch<8, 768>(int4*)", True),
        ("void deep_ep::internode_ll::combine<7168, 9>(void*)", True),
        ("void c10d::symmetric_memory::multimem_all_reduce_kernel<c10::BFloat16, 16>()", True),
        ("two_shot_all_reduce_kernel_inplace<float, 16, 8>", True),
        ("void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)", False),
        ("void at::native::reduce_kernel<512, 1>()", False),
    ],
)
def test_communication_that_is_not_nccls(name, is_communication):
    assert (category_of(name) == "communication") == is_communication


def test_arithmetic_that_bypasses_aten_makes_a_lower_bound(tmp_path):
    def step(loop):
        shapes = {"Input Dims": [[100, 100], [100, 100]], "Input type": ["float", "float"]}
        loop.kernel(300, "sm90_xmma_gemm", "aten::mm", **shapes)
        loop.kernel(100, "_attn_fwd", "MyAttention")
        loop.kernel(50)

    (row,) = utilisation_rows(Loop(step).recording(tmp_path), None)
    assert (row.flops, row.uncounted) == (2e6, 0.25)


def test_a_layers_collective_is_beside_its_compute_and_partly_hidden(tmp_path):
    def step(loop):
        start = loop.now
        loop.kernel(500, "ncclDevKernel_AllGather", "nccl:_all_gather_base", stream=20)
        loop.kernel(200)
        loop.trace.annotation("[pl][module]torch.nn.Linear: up", start - 1, loop.now - start + 2)
        loop.sync("cudaDeviceSynchronize")
        loop.python(5)

    def spaced(loop):
        loop.python(5)
        step(loop)

    (row,) = (row for row in layer_rows(Loop(spaced).recording(tmp_path)) if row.name == "up")
    assert (row.forward_device_us, row.exposed_comm_us, row.hidden_comm_us) == (200, 300, 200)
