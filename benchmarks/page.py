"""The page of a large trace: its size, how soon it shows its answer, and how long a frame takes.

    python benchmarks/page.py [--events 1000000] [--steps 1000000]

Needs chromium on PATH. Exits with 1 if a figure misses its goal.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright

from stepscope.api.output import content_of, page_of
from stepscope.pipeline.job import Job, analyse
from stepscope.render.page.html import report_page

LAYERS = 400
EVENTS_A_STEP = 2 + LAYERS * 25

# Each frame's time includes a read of the canvas, which makes the browser finish drawing it.
FRAME_TIMES = """async (keys) => {
    const canvas = document.querySelector("canvas");
    const request = requestAnimationFrame.bind(window);
    const times = [];
    let drawings = [];
    window.requestAnimationFrame = (draw) => drawings.push(draw);
    for (const key of keys) {
        await new Promise(request);
        const began = performance.now();
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        for (const draw of drawings.splice(0)) draw();
        await null; // uPlot draws in a microtask.
        canvas.getContext("2d").getImageData(0, 0, 1, 1);
        times.push(performance.now() - began);
    }
    window.requestAnimationFrame = request;
    return times;
}"""
# From the whole trace down to a single span, with pans at each zoom, and back.
EVERY_ZOOM = "wda" * 60 + "s" * 60


def events(count: int) -> Iterator[dict[str, Any]]:
    """Training on a GPU, with times as irregular as real ones, since those decide how well a page packs."""
    chance = random.Random(0)
    now = free_at = 0.0
    launches = 0

    def span(category: str, name: str, start: float, end: float, thread: int, **args: Any) -> dict[str, Any]:
        times = {"ts": round(start, 3), "dur": round(end - start, 3)}
        return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, **times, "args": args}

    def later() -> float:
        nonlocal now
        now += chance.lognormvariate(1, 0.7)
        return now

    def operator(name: str, thread: int, **args: Any) -> Iterator[dict[str, Any]]:
        nonlocal free_at, launches
        launches += 1
        outer, inner, call, returned, kind = later(), later(), later(), later(), chance.randrange(60)
        start = max(free_at, returned) + chance.random()
        free_at = start + chance.lognormvariate(2.4, 0.8)
        yield span("cuda_runtime", "cudaLaunchKernel", call, returned, thread, correlation=launches)
        yield span(
            "kernel", f"void kernel_{kind}<float>()", start, free_at, 7, correlation=launches, device=0, stream=7
        )
        yield span("cpu_op", f"aten::inner_{kind}", inner, later(), thread)
        yield span("cpu_op", name, outer, later(), thread, **{"Input Dims": [[64, 8 * kind]], **args})

    for step in range(-(-count // EVENTS_A_STEP)):
        began, model = later(), later()
        for layer in range(LAYERS):
            entered = later()
            for place in range(3):
                number = (step * LAYERS + layer) * 3 + place
                yield from operator(f"aten::outer_{place}", 1, **{"Sequence number": number})
            yield span("python_function", f"nn.Module: Block_{layer}", entered, later(), 1)
        yield span("python_function", "nn.Module: Net_0", model, later(), 1)
        for number in reversed(range(step * LAYERS * 3, (step + 1) * LAYERS * 3)):
            name = f"autograd::engine::evaluate_function: Outer{number % 3}Backward0"
            yield from operator(name, 2, **{"Sequence number": number, "Fwd thread id": 1})
        yield span("user_annotation", f"ProfilerStep#{step}", began, later(), 1)


def job_of(trace: Path, count: int) -> Job:
    trace.write_text('{"traceEvents": [\n' + ",\n".join(map(json.dumps, events(count))) + "\n]}")
    return analyse(str(trace))


def long_run_page(job: Job, count: int) -> str:
    """The job's page, with that many steps in place of its own."""
    own = job.steps(0)
    columns = {name: np.resize(getattr(own, name), count) for name in ("stage", "kind", "starts_epoch", "start_ns")}
    phases = np.random.default_rng(0).lognormal(8, 0.2, (count, own.phases_us.shape[1]))
    steps = replace(own, step=np.arange(count), traced=np.zeros(count, bool), phases_us=phases, **columns)
    without_windows = replace(job.recording(0), windows=[])
    return report_page(replace(content_of(job), steps=lambda _: steps, recording=lambda _: without_windows))


def seconds_to_show(page: Page, file: Path, view: str, selector: str) -> float:
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(f"{file.as_uri()}#view={view}", wait_until="commit")
    page.wait_for_selector(selector)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    missed = []

    def show(what: str, value: float, unit: str, goal: float | None = None, remark: str = "") -> None:
        missed.append(goal is not None and value > goal)
        print(f"{what:34}{value:8.2f} {unit:3}{f'goal {goal} {unit}' if goal else '':13}{remark}")

    def show_frames(what: str, page: Page) -> None:
        times = page.evaluate(FRAME_TIMES, EVERY_ZOOM)
        show(f"{what}, slowest frame", max(times), "ms", 33, f"median {statistics.median(times):.1f} ms")

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        trace, file, long_file = (Path(scratch, name) for name in ("trace.json", "page.html", "long.html"))
        show("A small trace's page", len(page_of(job_of(trace, EVENTS_A_STEP)).encode()) / 1e3, "kB", 600)
        job = job_of(trace, options.events)
        began = time.perf_counter()
        file.write_text(page_of(job), encoding="utf-8")
        show("Making the page", time.perf_counter() - began, "s")
        size = file.stat().st_size
        show("Its size", size / 1e6, "MB", 25, f"{size / trace.stat().st_size:.0%} of the trace's JSON")
        long_file.write_text(long_run_page(job, options.steps), encoding="utf-8")

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        show("Until the answer shows", seconds_to_show(page, file, "answer", ".headline"), "s", 2)
        show("Until the timeline shows", seconds_to_show(page, file, "timeline", "canvas[data-drawn]"), "s")
        print(*page.get_by_text("A page cannot hold").all_inner_texts() or ["The timeline holds every span."])
        show_frames("Timeline", page)
        page.get_by_label("Critical path").check()
        page.wait_for_timeout(200)
        show_frames("Critical path lit", page)
        seconds_to_show(page, long_file, "steps", ".chart[data-steps]")
        show_frames(f"{options.steps:,} steps", page)
    sys.exit(any(missed))


if __name__ == "__main__":
    main()
