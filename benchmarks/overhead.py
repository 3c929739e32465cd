"""What recording costs on its worst case: a 12-layer encoder of tiny operators, on one thread.

The two sides of a row are processes that take turns of a few steps, on one core, so both see the same machine. The
side that waits is stopped, so its background threads work only in its own turns. Their timers run on meanwhile, which
adds a little work to each turn. Each process has its own luck with memory, so a figure is a mean over pairs, with a 95%
interval.

A pair's step time is the mean of the middle half of its turns' ratios. That drops the machine's hiccups, and with them
any rare pause of ours. CPU time drops nothing, and counts every thread.

    control  no profiler against itself, to show the noise
    clock    clock and sampler, once the first window has run and closed, against no profiler
    aged     the same in a job that is 100 s old, where the sampler has slowed to its lasting rate
    by-hand  the same with `prof.step()`, so that no step takes the short way of one that repeats the last
    compiled the clock on a compiled GPT of two narrow blocks, where all of a pass is one call
    traced   a step in a window, against one under bare torch.profiler

It exits with 1 if a step time is over its limit.
"""

import argparse
import gc
import json
import math
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

STEPS_BEFORE_TURNS = 12  # A default window is steps 5 to 9, and step 10 feels its closing.
STEPS_IN_A_TURN = 4
WARM_UP_TURNS = 1
Forks = multiprocessing.get_context("forkserver")


class Row(NamedTuple):
    ours: str
    peer: str
    turns: int
    limit: float | None


ROWS = {
    "control": Row("no profiler", "no profiler", 24, None),
    "clock": Row("step clock", "no profiler", 24, 1.015),
    "aged": Row("step clock, aged", "no profiler", 24, 1.015),
    "by-hand": Row("step clock by hand", "no profiler", 24, None),
    "compiled": Row("step clock, compiled", "no profiler, compiled", 24, 1.01),
    "traced": Row("traced step", "torch.profiler", 8, 1.05),  # Few enough for one window's budget.
}


def profiler_of(side: str, out: str) -> AbstractContextManager:
    if side.startswith("no profiler"):
        return nullcontext()
    if side == "torch.profiler":
        import torch

        return torch.profiler.profile()
    import stepscope

    # Turns on a busy machine can look like a slowdown, which must not open a window.
    return stepscope.profile(out, auto_trace=False, **({"steps": 1000} if side == "traced step" else {}))


def serve(side: str, device: str, out: str, turns: Connection) -> None:
    """Trains a turn each time that it is asked, and answers with the CPU seconds that it has used so far."""
    import torch

    # With no second thread, malloc skips its locks, which is worth 1%. A real job has threads before stepscope's.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = (torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True) for _ in range(12))
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(2, 8, 32, device=device)
    if side.endswith("compiled"):
        from compiled_models import MODELS

        model, x = (each.to(device) for each in MODELS["small-gpt"]())
        model.compile()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        if side == "step clock by hand":
            profiler.step()
        if device == "cuda":
            torch.cuda.synchronize()

    with profiler_of(side, out) as profiler:
        if side.endswith("aged"):
            profiler._recorder._recording.job._began_ns -= 100 * 10**9
        for _ in range(STEPS_BEFORE_TURNS):
            step()
        if side.startswith("step clock") and not any(Path(out).rglob("*.trace.json.gz")):
            sys.exit("The step clock's side has written no window.")
        gc.collect()  # The first one after a fork copies most of the heap.
        # Recording gives up with only a warning, and would then look cheap.
        while torch.autograd._profiler_enabled() == (side in ("traced step", "torch.profiler")):
            turns.send(time.process_time())
            turns.recv()
            for _ in range(STEPS_IN_A_TURN):
                step()
        sys.exit(f"The side {side!r} has its tracer in the wrong state.")


class Side:
    def __init__(self, side: str, device: str, cleanup: ExitStack) -> None:
        out = cleanup.enter_context(tempfile.TemporaryDirectory())
        self._pipe, theirs = Forks.Pipe()
        self._process = Forks.Process(target=serve, args=(side, device, out, theirs))
        self._process.start()
        theirs.close()
        cleanup.callback(self._process.join)
        cleanup.callback(self._process.kill)  # To write its trace would take longer than to measure it.

    def wait(self) -> None:
        self.cpu_s = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)

    def turn(self) -> float:
        began = time.perf_counter()
        self._pipe.send(None)
        os.kill(self._process.pid, signal.SIGCONT)
        self.wait()
        return time.perf_counter() - began


class Pair(NamedTuple):
    step_time: float  # Ours over the peer's, as is the next.
    cpu_time: float
    peer_step_ms: float


def measure_pair(row: Row, device: str, ours_first: bool) -> Pair:
    order = 1 if ours_first else -1
    with ExitStack() as cleanup:
        sides = [Side(side, device, cleanup) for side in (row.ours, row.peer)[::order]]
        for side in sides:
            side.wait()
        for side in sides * WARM_UP_TURNS:
            side.turn()
        before = [side.cpu_s for side in sides]
        turns = [[side.turn() for side in sides][::order] for _ in range(row.turns)]
        our_cpu_s, peer_cpu_s = [side.cpu_s - cpu_s for side, cpu_s in zip(sides, before, strict=True)][::order]
    ratios, quarter = sorted(ours / peer for ours, peer in turns), len(turns) // 4
    peer_step_ms = 1000 * statistics.median(peer for _, peer in turns) / STEPS_IN_A_TURN
    return Pair(statistics.geometric_mean(ratios[quarter:-quarter]), our_cpu_s / peer_cpu_s, peer_step_ms)


def measure_row(row: Row, device: str, most_pairs: int, deadline: float) -> dict:
    pairs, last_s = [], 0.0
    while not pairs or (len(pairs) < most_pairs and time.monotonic() + last_s < deadline):
        began = time.monotonic()
        pairs.append(measure_pair(row, device, ours_first=len(pairs) % 2 == 0))
        last_s = time.monotonic() - began
    step_times, cpu_times, peer_steps_ms = zip(*pairs, strict=True)
    return row._asdict() | {
        "device": device,
        "pairs": len(pairs),
        "peer_step_ms": statistics.median(peer_steps_ms),
        "step_time": estimate(step_times),
        "cpu_time": estimate(cpu_times),
    }


def estimate(ratios: tuple[float, ...]) -> dict:
    freedom, margin = len(ratios) - 1, None
    if freedom:
        # Student's t, since a short run has few pairs. The series is right to 1% from 4 on.
        t = {1: 12.71, 2: 4.30, 3: 3.18}.get(freedom, 1.96 + 2.4 / freedom + 3.2 / freedom**2)
        margin = t * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return {"mean": statistics.mean(ratios), "margin": margin, "of_each_pair": ratios}


def describe(figures: dict) -> str:
    step_time, cpu_time = (
        f"{each['mean']:.3f} ± " + ("?" if each["margin"] is None else f"{each['margin']:.3f}")
        for each in (figures["step_time"], figures["cpu_time"])
    )
    limit = f", {'OVER' if is_over(figures) else 'within'} its limit of {figures['limit']}" if figures["limit"] else ""
    return (
        f"{figures['ours']} over {figures['peer']}: step time {step_time}{limit}; CPU time {cpu_time} "
        f"(pairs: {figures['pairs']}, a step: {figures['peer_step_ms']:.1f} ms on {figures['device']})"
    )


def is_over(figures: dict) -> bool:
    return figures["limit"] is not None and figures["step_time"]["mean"] > figures["limit"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--pairs", type=int, default=40, help="of processes, for each row")
    parser.add_argument("--seconds", type=float, default=math.inf, help="for all rows; each gets at least one pair")
    parser.add_argument("--json", type=Path, help="a file for the figures, written after each row")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    on_cpu = arguments.device == "cpu"
    # With a GPU, backward and CUDA have threads of their own, which need cores of their own.
    if on_cpu and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Imports would take most of a pair's time. Any optimizer imports dynamo, but only torch itself promises to leave
    # CUDA fit for a fork.
    Forks.set_forkserver_preload(["torch", "torch._dynamo"] if on_cpu else ["torch"])
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Else it prints a line for each start.
    figures = {}
    for done, name in enumerate(arguments.rows):
        now = time.monotonic()
        share_s = (deadline - now) / (len(arguments.rows) - done)
        try:
            figures[name] = measure_row(ROWS[name], arguments.device, arguments.pairs, now + share_s)
        except (EOFError, ConnectionError, ProcessLookupError):
            print(f"{name}: a side ended early, so there is no figure", flush=True)
            continue
        print(describe(figures[name]), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=1))
    return int(len(figures) < len(set(arguments.rows)) or any(map(is_over, figures.values())))


if __name__ == "__main__":
    sys.exit(main())
