"""Layers inside `torch.compile`: Triton's kernels on a GPU, and C++ on a CPU."""

import torch
from gpu.loops import record, rows
from torch import nn


def compiled_run(tmp_path, device, **options):
    torch.compiler.reset()
    model = nn.Sequential(nn.Linear(64, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, 8)).to(device)
    optimizer, forward = torch.optim.SGD(model.parameters(), lr=1e-3), torch.compile(model, **options)

    def loop(_):
        for _ in range(8):
            optimizer.zero_grad()
            forward(torch.ones(4096, 64, device=device)).sum().backward()
            optimizer.step()

    try:
        return record(tmp_path, loop, skip=5)
    finally:
        torch.compiler.reset()


def test_generated_kernels_go_to_their_layers(tmp_path, device):
    report = compiled_run(tmp_path, device)
    assert report.warnings == []
    for name in "0123":
        (layer,) = rows(report.layers, name=name)
        side = "device_us" if device == "cuda" else "us"
        assert min(layer[f"forward_{side}"], layer[f"backward_{side}"]) > 0
    fused = rows(report.compiled_kernels, is_generated=True, is_backward=False)
    assert {"1", "2"} <= {name for row in fused for name in row["layers"].split(", ")}
    if device == "cuda":
        assert {row["name"] for row in fused} <= {row["name"] for row in report.kernels}


def test_cuda_graphs_are_one_unit_with_the_reason(tmp_path, cuda):
    report = compiled_run(tmp_path, cuda, mode="reduce-overhead")
    assert [row["name"] for row in report.layers if row["name"] is not None] == [""]
    assert any("CUDA graph" in warning for warning in report.warnings)
