import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from stepscope.analysis.flops.arithmetic import cost_of
from stepscope.analysis.flops.rates import roofline_rows, utilisation_rows, with_flops
from stepscope.analysis.time.layers import layer_rows
from stepscope.gpus import peak_of
from stepscope.link.roles import roles_of
from stepscope.read.kineto.reader import read_trace
from support.gpu import Loop, recording_of
from support.traces import TraceBuilder

MM = {"shapes": [[1000, 2000], [2000, 500]], "types": ["c10::BFloat16"] * 2}
MM_FLOPS = 2 * 1000 * 2000 * 500


def traced(step, folder):
    with torch.profiler.profile(record_shapes=True) as profiler, torch.profiler.record_function("ProfilerStep#0"):
        step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return recording_of(read_trace(str(folder / "trace.json")))


def total(recording):
    return sum(row.flops for row in roofline_rows(recording))


def counted_by_torch(step):
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4, bias=False)), (3, 5, 8)),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 4, (1, 3), dilation=2)), (2, 3, 17, 19)),
        (lambda: nn.Sequential(nn.Conv1d(3, 8, 3, padding="same"), nn.ConvTranspose1d(8, 2, 4, 2, 1)), (2, 3, 11)),
        (lambda: nn.Conv3d(2, 3, 2), (1, 2, 4, 4, 4)),
        (lambda: nn.Conv2d(2, 3, 3, dtype=torch.float64), (1, 2, 6, 6)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 5, 16)),
    ],
)
def test_both_passes_agree_with_torchs_counter(tmp_path, make, shape):
    model = make()
    batch = torch.randn(shape, dtype=next(model.parameters()).dtype)

    def step():
        model(batch).sum().backward()

    assert total(traced(step, tmp_path)) == counted_by_torch(step) > 0


def test_fused_attention_counts_as_its_products_and_the_scores_again(tmp_path):
    query, key = torch.randn(2, 4, 6, 8, requires_grad=True), torch.randn(2, 4, 10, 8, requires_grad=True)

    def step():
        functional.scaled_dot_product_attention(query, key, key).sum().backward()

    with sdpa_kernel(SDPBackend.MATH):
        products = counted_by_torch(step)
    assert total(traced(step, tmp_path)) == products * 7 / 6


def test_each_pass_of_a_grouped_convolution_costs_the_same(tmp_path):
    layer, batch = nn.Conv2d(8, 8, 3, groups=4), torch.randn(2, 8, 7, 7, requires_grad=True)
    assert total(traced(lambda: layer(batch).sum().backward(), tmp_path)) == 3 * counted_by_torch(lambda: layer(batch))


def test_an_lstm_counts_though_it_is_one_operator(tmp_path):
    layer, batch = nn.LSTM(8, 5), torch.randn(1, 3, 8)
    assert total(traced(lambda: layer(batch), tmp_path)) == 2 * 3 * 20 * (8 + 5)


def test_autocast_counts_once_at_the_type_that_ran(tmp_path):
    def step():
        with torch.autocast("cpu"):
            torch.mm(torch.ones(4, 8), torch.ones(8, 2))

    (row,) = roofline_rows(traced(step, tmp_path))
    assert (row.calls, row.flops, row.bytes) == (1, 128, 2 * (32 + 16 + 8))


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_not_model_flops(tmp_path, reentrant):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh())
    batch = torch.randn(4, 8, requires_grad=True)
    recording = traced(lambda: checkpoint(model, batch, use_reentrant=reentrant).sum().backward(), tmp_path)
    forward = 2 * 2 * 4 * 8 * 8
    assert total(recording) == 4 * forward
    assert utilisation_rows(recording, None)[0].flops == 3 * forward


def test_a_layer_includes_its_children_and_an_unknown_cost_makes_it_null(tmp_path):
    def body(loop):
        loop.trace.python("nn.Module: Net_0", loop.now, 100)
        loop.trace.python("nn.Module: Linear_0", loop.now + 1, 40)
        loop.trace.operator("aten::mm", loop.now + 2, 30, **MM)
        loop.trace.python("nn.Module: Conv2d_0", loop.now + 50, 40)
        loop.trace.operator(second, loop.now + 51, 30, **MM)
        loop.python(100)

    for second, expected in [
        ("aten::mm", [2, 1, 1]),
        ("aten::relu", [1, 1, 0]),
        ("aten::convolution", [None, 1, None]),
    ]:
        recording = Loop(body).recording(tmp_path)
        rows = with_flops(recording, layer_rows(recording))
        assert [row.flops and row.flops / MM_FLOPS for row in rows[:3]] == expected, second
    assert [(row.flops, row.uncounted) for row in utilisation_rows(recording, 1e12)] == [(MM_FLOPS, 0.5)]


def test_on_a_gpu_rates_are_over_device_time_and_the_peak_is_listed(tmp_path):
    recording = Loop(lambda loop: (loop.kernel(20, "gemm", "aten::mm", **MM), loop.python(990))).recording(tmp_path)
    (row,) = roofline_rows(recording)
    assert (row.calls, row.time_us, row.flops_per_second) == (4, 80, pytest.approx(100e12))
    assert row.flops_per_byte == pytest.approx(MM_FLOPS / (2 * 3.5e6))
    (use,) = utilisation_rows(recording, None)
    assert (use.flops, use.utilisation, use.peak_bytes_per_second) == (MM_FLOPS, pytest.approx(2 / 312), 2039e9)
    assert utilisation_rows(recording, 8e12)[0].utilisation == pytest.approx(0.25)


def test_with_no_known_peak_utilisation_is_null_until_it_is_set(tmp_path):
    trace = Loop(lambda loop: loop.operator("aten::mm", 1000, **MM)).trace.read(tmp_path)
    assert utilisation_rows(recording_of(trace), None)[0].utilisation is None
    assert utilisation_rows(recording_of(trace, {"settings": {"peak_flops": 4e12}}), None)[0].utilisation == 0.5


def test_a_cuda_graph_hides_its_arithmetic(tmp_path):
    loop = Loop(lambda loop: (loop.kernel(20, "gemm", "aten::mm", **MM), loop.call("cudaGraphLaunch", 50)))
    assert utilisation_rows(loop.recording(tmp_path), 1e12) == []


@pytest.mark.parametrize("shapes", [None, "x", [], [[], []], [[2, "a"], [3, 4]], [[[2], [2]], [3]], [[2, 3], [-1, 4]]])
def test_odd_shapes_have_no_cost(shapes):
    assert cost_of(roles_of("aten::mm"), {"Input Dims": shapes}, {}, 0) is None


@pytest.mark.parametrize("name", ["NVIDIA RTX A1000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA H200 NVL", None])
def test_a_similar_name_has_no_peak(name):
    assert peak_of(name) is None


def old_convolutions(tmp_path, *results, gradients=("input", "weight")):
    """As torch 1.9 traced them, with no strides."""
    trace, source, weight = TraceBuilder(), [2, 3, 8, 8], [4, 3, 3, 3]
    trace.operator("aten::convolution", 0, 10, shapes=[source, weight])
    for place, result in enumerate(results, 1):
        trace.operator("aten::cudnn_convolution_backward", 100 * place, 50, shapes=[source, result, weight])
        for inner, name in enumerate(gradients):
            trace.operator(f"aten::cudnn_convolution_backward_{name}", 100 * place + 10 * inner + 1, 5)
    return {row.name: row.flops for row in roofline_rows(recording_of(trace.read(tmp_path)))}


def test_an_old_convolution_is_counted_by_the_shape_of_its_gradient(tmp_path):
    each = 2 * 2 * 4 * 4 * (4 * 3 * 3 * 3)
    names = "aten::convolution", "aten::cudnn_convolution_backward"
    assert old_convolutions(tmp_path, [2, 4, 4, 4]) == dict(zip(names, (each, 2 * each), strict=True))
    assert old_convolutions(tmp_path, [2, 4, 4, 4], gradients=["weight"]) == dict.fromkeys(names, each)
    assert names[0] not in old_convolutions(tmp_path, [2, 4, 4, 4], [2, 4, 8, 8])
    assert old_convolutions(tmp_path) == {}
