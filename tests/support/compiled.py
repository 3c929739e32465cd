"""Layers that take a known time inside a compiled graph, with little for a C++ compiler to do."""

import time

import pytest
import torch
from torch import nn

from support.planted import rows

SEES_LAYERS = "inductor_post_grad_graph_str" in getattr(
    getattr(__import__("torch._inductor.compile_fx", fromlist=["_"]), "CompiledFxGraph", None), "__annotations__", ()
)
needs_layers = pytest.mark.skipif(not SEES_LAYERS, reason="this torch keeps no graph beside its generated code")

if hasattr(torch.library, "custom_op"):

    @torch.library.custom_op("stepscope_tests::wait", mutates_args=())
    def wait(x: torch.Tensor, forward_ms: int, backward_ms: int) -> torch.Tensor:
        time.sleep(forward_ms / 1000)
        return x.clone()

    wait.register_fake(lambda x, *_: torch.empty_like(x))
    wait.register_autograd(
        lambda ctx, gradient: (wait(gradient, ctx.backward_ms, 0), None, None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "backward_ms", inputs[2]),
    )


class Wait(nn.Module):
    def __init__(self, forward_ms, backward_ms):
        super().__init__()
        self.times = forward_ms, backward_ms

    def forward(self, x):
        return wait(x, *self.times)


def block(forward_ms, backward_ms):
    return nn.Sequential(nn.Linear(8, 8, bias=False), Wait(forward_ms, backward_ms))


def two_blocks():
    model = nn.Sequential()
    model.encoder, model.decoder = block(4, 12), block(8, 4)
    return model


def assert_waits(report, calls=1, **expected_ms):
    """Each keyword is a layer, with `_` for its dots. Time that went to another layer leaves this one short."""
    for name, (forward_ms, backward_ms) in expected_ms.items():
        (row,) = rows(report.layers, name=name.strip("_").replace("_", "."), stage="train")
        assert row["calls"] == calls
        assert row["forward_us"] >= 1000 * forward_ms
        assert row["backward_us"] >= 1000 * backward_ms
