"""Layers inside `torch.compile`, with the real Inductor."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepscope
from support import compiled
from support.commands import report_json
from support.commands import stepscope as command
from support.compiled import SEES_LAYERS, Wait, assert_waits, block, needs_layers, two_blocks
from support.planted import rows
from support.training import counts, record, script, sgd, tensors, train

TWO_BLOCKS = {"encoder_1": (4, 12), "decoder_1": (8, 4), "decoder": (8, 4)}


def learning(model, forward, steps=5):
    return lambda _: train(forward, tensors(steps), sgd(model))


@needs_layers
@pytest.mark.parametrize("way", ["module", "in place", "function", "method", "dynamic"])
def test_each_way_to_compile_shows_the_same_layers(tmp_path, way):
    model = forward = two_blocks()
    if way == "in place":
        model.compile(fullgraph=True)
    else:
        whole = {"function": lambda x: model(x), "method": model.forward}.get(way, model)
        forward = torch.compile(whole, fullgraph=True, dynamic=way == "dynamic")
    report = record(tmp_path, learning(model, forward))
    assert (counts(report), report.warnings) == ({"train": 5}, [])
    assert_waits(report, **TWO_BLOCKS, _=(12, 16))
    assert all(row["forward_us"] >= 12_000 for row in report.steps)
    assert [row["step"] for row in rows(report.layer_steps, name="encoder.1")] == [2, 3]
    assert {row["name"] for row in rows(report.layer_work, layer="encoder.0")} >= {"aten::mm"}
    waits = {(row["layers"], row["is_backward"]): row for row in rows(report.compiled_kernels, name="wait")}
    assert sorted(waits) == [(name, backward) for name in ("decoder.1", "encoder.1") for backward in (False, True)]
    line = Wait.forward.__code__.co_firstlineno + 1
    assert {row["lines"] for row in waits.values()} == {f"{compiled.__file__}:{line}"}
    assert rows(report.lines, file=compiled.__file__, line=line, phase="backward")


@needs_layers
def test_blocks_that_share_a_graph_keep_their_own_names(tmp_path):
    model = nn.Sequential(block(3, 6), block(3, 6), block(3, 6))
    for part in model:
        part.compile(fullgraph=True)
    report = record(tmp_path, learning(model, model))
    assert_waits(report, _0_1=(3, 6), _1_1=(3, 6), _2_1=(3, 6), _1=(3, 6))


@needs_layers
def test_neighbours_with_no_parameters_and_one_line(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), Wait(2, 9), Wait(9, 2), Wait(5, 5))
    assert_waits(record(tmp_path, learning(model, torch.compile(model))), _1=(2, 9), _2=(9, 2), _3=(5, 5))


@needs_layers
def test_two_models_in_one_function(tmp_path):
    first, second = block(3, 6), nn.ModuleDict({"a b": block(6, 3)})
    both = torch.compile(lambda x: second["a b"](first(x)), fullgraph=True)
    report = record(tmp_path, learning(nn.ModuleList([first]), both))
    times = {row["name"]: (row["forward_us"], row["backward_us"]) for row in report.layers}
    assert min(times["1"][1], times["a b.1"][0]) >= 6000


@needs_layers
def test_layers_on_both_sides_of_a_graph_break_are_called_once(tmp_path):
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.after = block(3, 6), block(6, 3)

        def forward(self, x):
            x = self.before(x)
            torch._dynamo.graph_break()
            return self.after(x)

    model = nn.Sequential(Broken())
    report = record(tmp_path, learning(model, torch.compile(model)))
    assert_waits(report, _0_before_1=(3, 6), _0_after_1=(6, 3), _0=(9, 9), _=(9, 9))


@needs_layers
@pytest.mark.parametrize("where", ["inside", "outside"])
def test_recomputation_is_backward_time(tmp_path, where):
    class Squared(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = block(6, 0), nn.Linear(8, 8, bias=False)

        def forward(self, x):
            return self.second(self.first(x))

    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.part = Squared()

        def forward(self, x):
            return checkpoint(self.part, x, use_reentrant=False)

    model = Checkpointed()
    (model if where == "inside" else model.part).compile(fullgraph=True)
    assert_waits(record(tmp_path, learning(model, model)), part_first_1=(6, 6))


@needs_layers
def test_ddp_cuts_the_graph_into_pieces_that_are_alike(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = nn.Sequential(*(block(3, 6) for _ in range(4)))
        for part in model:  # Each then fills a bucket.
            part[0] = nn.Sequential(nn.Linear(8, 1 << 14, bias=False), nn.Linear(1 << 14, 8, bias=False))
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
        report = record(tmp_path / "out", learning(model, wrapped))
    finally:
        dist.destroy_process_group()
    assert_waits(report, _0_1=(3, 6), _1_1=(3, 6), _2_1=(3, 6), _3_1=(3, 6))
    assert rows(report.operators, name="CompiledFunction")[0]["calls"] > 2


@needs_layers
def test_a_whole_step_in_one_compiled_function(tmp_path):
    model = two_blocks()
    optimizer = sgd(model)

    @torch.compile
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    report = record(tmp_path, lambda _: [step(x) for x in tensors(6)], skip=3)
    assert counts(report) == {"train": 6}
    assert_waits(report, **TWO_BLOCKS)
    assert "graph-break" not in [row["id"] for row in report.findings]


@needs_layers
def test_a_fused_kernel_is_shared_out_as_an_estimate(tmp_path):
    class Waves(nn.Module):
        def forward(self, x):
            return torch.sin(x).exp().cos()

    model = nn.Sequential(nn.Linear(8, 64, bias=False), nn.ReLU(), Waves(), nn.Linear(64, 8, bias=False))
    report = record(tmp_path, lambda _: train(torch.compile(model), [torch.ones(512, 8)] * 5))
    layers = {row["name"]: row for row in report.layers}
    assert [layers[name]["estimated"] for name in ("", "0", "1", "2", "3")] == pytest.approx([0, 0, 1, 1, 0])
    assert layers["2"]["forward_us"] > 5 * layers["1"]["forward_us"] > 0
    (fused,) = rows(report.compiled_kernels, is_generated=True, is_backward=False)
    assert (fused["layers"], fused["is_estimate"]) == ("2, 1", True)
    assert set(fused["operators"].split(", ")) == {"sin", "exp", "cos", "relu"}
    assert layers["1"]["forward_us"] + layers["2"]["forward_us"] == pytest.approx(fused["per_step_us"], abs=0.01)
    shares = [row["self_us"] for row in rows(report.layer_work, name=fused["name"])]
    assert len(shares) == 2
    assert sum(shares) == pytest.approx(rows(report.operators, name=fused["name"])[0]["self_us"])
    assert "~" in command("report", tmp_path, "--layers").stdout
    assert "2, 1" in command("report", tmp_path, "--view", "compile").stdout


@needs_layers
def test_eager_and_compiled_compare_by_layer(tmp_path):
    model = two_blocks()
    slower = copy.deepcopy(model)
    slower.decoder[1].times = 60, 4
    record(tmp_path / "a", learning(model, model, 12))
    record(tmp_path / "b", learning(slower, torch.compile(slower), 12))
    assert "decoder.1" in command("diff", tmp_path / "a", tmp_path / "b").stdout


@needs_layers
def test_a_step_that_compiles_inside_a_window_is_left_out_of_it(tmp_path):
    model = two_blocks()
    batches = [torch.ones(4 + (step > 2), 8) for step in range(6)]
    report = record(tmp_path, lambda _: train(torch.compile(model, dynamic=False), batches), steps=3)
    assert [row["step"] for row in rows(report.layer_steps, name="encoder.1")] == [2, 4]
    assert_waits(report, **TWO_BLOCKS)


@needs_layers
def test_generated_code_is_as_it_was_after_a_window(tmp_path):
    from stepscope.record.patches.compiler.graphs import generated

    model = two_blocks()
    record(tmp_path, learning(model, torch.compile(model)))
    assert generated
    assert not any("_stepscope_span" in name for function in generated for name in function.__code__.co_names)


@needs_layers
def test_a_cache_that_another_program_filled_without_us(tmp_path, quick_start):
    """Its lines and its names are not ours, and nothing is compiled again."""
    body = """
        from support.compiled import Wait, block
        class {name}(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.{a}, self.{b} = block(4, 12), block(8, 4)
            def forward(self, x):
                {a} = self.{a}(x)
                return self.{b}({a})
        torch.manual_seed(0)
        inner = {name}()
        model, optimizer = torch.compile(inner), torch.optim.SGD(inner.parameters(), lr=0.01)
        for x in loader(12):
            learn(x)
        counts = torch._dynamo.utils.counters
        print([p.sum().item() for p in inner.parameters()], counts["stats"]["unique_graphs"])
        print(counts["inductor"]["fxgraph_cache_miss"])
    """
    options = {"env": os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}, "cwd": tmp_path}
    path = script(tmp_path, body.format(name="First", a="decoder", b="encoder"))
    plain = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True, **options)
    path = script(tmp_path, "\n\n" + body.format(name="Second", a="encoder", b="decoder"))
    recorded = command("run", "--name", "second", path, **options)
    assert recorded.stdout.splitlines()[:2] == [plain.stdout.splitlines()[0], "0"]
    report = stepscope.load(tmp_path / "stepscope-runs/second")
    assert_waits(report, **TWO_BLOCKS)
    assert {row["cache"] for row in report.compilations} == {"hit"}
    assert str(tmp_path / "cache") not in json.dumps(report_json(tmp_path / "stepscope-runs")["lines"])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_what_cannot_be_seen_into_is_one_unit_with_the_reason(tmp_path, backend, monkeypatch):
    if SEES_LAYERS:
        from torch._inductor.output_code import CompiledFxGraph

        lacking = property(lambda _: None, lambda *_: None)
        monkeypatch.setattr(CompiledFxGraph, "inductor_post_grad_graph_str", lacking, raising=False)
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    report = record(tmp_path, learning(model, torch.compile(model, backend=backend)))
    assert counts(report) == {"train": 5}
    assert [(row["name"], row["calls"]) for row in report.layers if row["name"] is not None] == [("", 1)]
    (warning,) = (each for each in report.warnings if "one unit" in each)
    assert ("does not keep the graph" if backend == "inductor" else "not Inductor") in warning
