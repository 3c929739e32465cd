"""How well layers are seen inside torch.compile, and what recording adds to compiling.

layers   how much compiled time is on a layer below the root, how much of it is an estimate, and how much is on the
         layer that Inductor's own record names. That record is kept only while compiling with no graph cache.
         It also holds GPT-2's attention and MLP against the same blocks compiled and timed alone
compile  the first step with stepscope over the first step without, from a warm and from an empty cache
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import compiled_models
import torch
from overhead import estimate

import stepscope
from stepscope.analysis.compiled.kernels import kernel_times
from stepscope.link.compiled.make_up import MakeUp
from stepscope.link.compiled.sharing import shares_by_layer
from stepscope.link.roles import Role
from stepscope.pipeline.reduce import read_window

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provenance import record_provenance, true_shares

PASSES = ("forward", "backward")


def recorded(name, out):
    torch.compiler.reset()
    with stepscope.profile(out, skip=3, auto_trace=False):
        compiled_models.train(name, 9)
    return stepscope.load(out)


def layers(names):
    graphs = record_provenance()
    print("| Model | Pass | Below the root | Estimated | Whole operators right | Fused kernels right |")
    for name in names:
        graphs.clear()
        with tempfile.TemporaryDirectory() as out:
            report = recorded(name, out)
            window = read_window(str(next(Path(out).rglob("*.gz"))), None)
        ns = {id(kernel): figures[1] for kernel, figures in kernel_times(window, window.in_whole_step)}
        for is_backward, code in enumerate(MakeUp(window.notes["compiled"]).notes["codes"]):
            kernels, sums = [each for each in window.compiled.kernels if each.is_backward == is_backward], Counter()
            for kernel, true in zip(kernels, true_shares(graphs, code), strict=True):
                ours = Counter({window.layers[each].name: share for each, share in shares_by_layer(kernel).items()})
                sums["below"] += ns[id(kernel)] * (1 - ours[""]) * bool(kernel.parts)
                sums["estimated"] += ns[id(kernel)] * (len(ours) > 1)
                sums[kernel.is_generated, "known"] += ns[id(kernel)] * bool(true)
                sums[kernel.is_generated] += ns[id(kernel)] * sum(min(ours[each], true[each]) for each in true)
            # All the time of the graph, and of its autograd node, with the guards and wrappers around the kernels.
            is_whole = window.has(Role.NODE) & window.is_backward if is_backward else window.has(Role.LAYER_CALL)
            whole_ns = window.trace.duration[is_whole & window.in_whole_step & (window.layer == 0)].sum()
            shares = [sums["below"] / whole_ns, sums["estimated"] / whole_ns]
            shares += [sums[is_generated] / sums[is_generated, "known"] for is_generated in (False, True)]
            print(f"| {name} | {PASSES[is_backward]} | {' | '.join(f'{each:.1%}' for each in shares)} |", flush=True)
        if name == "gpt2":
            alone(report)


def alone(report):
    block, x = compiled_models.Block(768), torch.randn(1, 256, 768, requires_grad=True)
    parts = {name: torch.compile(getattr(block, name)) for name in ("attn", "mlp")}
    seconds = {(name, each): [] for name in parts for each in PASSES}
    for _ in range(30):
        for name, part in parts.items():
            block.zero_grad()
            began = time.perf_counter()
            result = part(x)
            middle = time.perf_counter()
            result.backward(torch.ones_like(result))
            seconds[name, "forward"].append(middle - began)
            seconds[name, "backward"].append(time.perf_counter() - middle)
    for each in PASSES:
        named = [((row["name"] or "").rpartition(".")[2], row[f"{each}_us"]) for row in report.layers]
        inside = [sum(us for own, us in named if own == name) for name in parts]
        apart = [statistics.median(seconds[name, each]) for name in parts]
        print(f"  {each}: attention is {inside[0] / sum(inside):.1%} of the two, and alone {apart[0] / sum(apart):.1%}")


def first_step_s(recorder, cache):
    command = [*recorder, compiled_models.__file__, "small-gpt", "--steps", "1"]
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True, check=True)
    return float(re.search(r"first_step_s=(\S+)", done.stdout)[1])


def compiling(pairs):
    with tempfile.TemporaryDirectory() as out:
        sides = [], ["-m", "stepscope", "run", "-o", f"{out}/runs"]
        first_step_s([], f"{out}/warm")
        for state, count in (("warm", pairs), ("empty", pairs // 3)):
            ratios = []
            for pair in range(count):
                order = (0, 1) if pair % 2 else (1, 0)
                caches = [f"{out}/{state}" + f"-{pair}-{side}" * (state == "empty") for side in (0, 1)]
                seconds = {side: first_step_s(sides[side], caches[side]) for side in order}
                ratios.append(seconds[1] / seconds[0])
            found = estimate(ratios)
            print(f"{state} cache: {found['mean']:.3f} ± {found['margin']:.3f} of {seconds[0]:.1f} s ({count} pairs)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("layers", "compile"))
    parser.add_argument(
        "--models", nargs="+", choices=compiled_models.MODELS, default=["gpt2", "resnet18", "bert", "llama", "vit"]
    )
    parser.add_argument("--pairs", type=int, default=12)
    arguments = parser.parse_args()
    layers(arguments.models) if arguments.what == "layers" else compiling(arguments.pairs)
