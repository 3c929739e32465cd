import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from stepscope import StepscopeError, load, profile
from support.commands import STEPSCOPE, stepscope
from support.gpu import Loop
from support.own_traces import Training
from support.shared import REAL, needs_shared
from support.traces import TraceBuilder

ALEXNET = Path(__file__).parents[2] / "examples/alexnet.py"


@pytest.fixture
def trace_file(tmp_path):
    trace = TraceBuilder()
    trace.step(1, 0, 900)
    trace.operator("aten::mm", 100, 300, sequence=0)
    trace.backward("MmBackward0", 400, 500, 0)
    return trace.write(tmp_path / "trace.json")


def test_a_pipe_gets_plain_text_even_in_ascii(trace_file):
    environment = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    done = stepscope("report", trace_file, env=environment | {"PYTHONIOENCODING": "ascii"})
    assert "A step takes 900 ?s" in done.stdout
    assert ("\x1b" in done.stdout, done.stderr) == (False, "")


def test_json_and_the_page_can_be_had_at_once(trace_file, tmp_path):
    done = stepscope("report", trace_file, "--json", "--html", tmp_path / "page.html")
    assert [step["backward_us"] for step in json.loads(done.stdout)["steps"]] == [500]
    assert "<html" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", [("--json", "--stage", "train"), ("--peak-flops", "0"), ("--stage", "other")])
def test_a_wrong_call_gets_one_message(trace_file, flags):
    done = stepscope("report", trace_file, *flags, status=2)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)


def is_running(folder):
    with suppress(StepscopeError):
        return [row["status"] for row in load(folder).ranks] == ["running"]
    return False


def test_following_ends_with_the_run(tmp_path):
    model = torch.nn.Linear(2, 2)
    with profile(tmp_path, steps=0) as prof:
        model(torch.ones(2)).sum().backward()
        prof.step()
        while not is_running(tmp_path):
            time.sleep(0.1)
        follower = subprocess.Popen(
            [STEPSCOPE, "report", "--follow", tmp_path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        follower.stderr.readline()  # It has found the run.
        with pytest.raises(subprocess.TimeoutExpired):
            follower.wait(1)
        for _ in range(6):
            model(torch.ones(2)).sum().backward()
            prof.step()
    assert b"7 steps" in follower.communicate(timeout=200)[0]


def test_the_alexnet_example_prints_each_layer_in_each_iteration(tmp_path, quick_start):
    command = [sys.executable, ALEXNET, "--batch", "1", "--iterations", "2", "--out", tmp_path]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    lines = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout.splitlines()
    rows = [line.split() for line in lines if line.startswith("features.1 ")]
    assert [(kind, float(forward) > 0, float(backward) > 0) for _, kind, forward, backward in rows] == [
        ("ReLU", True, True)
    ] * 2


def report_on_one_screen(path):
    done = stepscope("report", path, env=os.environ | {"COLUMNS": "80"})
    lines = done.stdout.splitlines()
    assert (len(lines) <= 50, max(map(len, lines))) == (True, 80)
    return done.stdout


@needs_shared
def test_a_real_gpu_trace_fits_a_screen():
    assert "bound by communication" in report_on_one_screen(REAL / "mi300-ddp-checkpointing")


def test_a_simulated_gpu_trace_fits_a_screen(tmp_path):
    loop = Loop(Training(all_reduce_us=20_000))
    text = report_on_one_screen(loop.trace.write(tmp_path / "trace.json"))
    assert f"A step takes {loop.last_step_us / 1000:.1f} ms" in text
    assert "bound by communication" in text
    assert {"Phases", "Layers", "Kernels", "GPU", "Comms"} <= {line.partition(" ")[0] for line in text.splitlines()}
