"""Recording leaves a program as it was. Each runs in a process of its own, since neither stepscope's wrappers, nor a
context, nor a spoiled capture can be undone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from gpu.loops import traced

import stepscope

SEEDED = Path(__file__).with_name("programs") / "seeded_training.py"
GRAPHED = SEEDED.with_name("graphed_training.py")


def printed_by(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_weights_and_random_numbers_are_the_same_and_the_cpu_gets_no_cuda_context(tmp_path, device, quick_start):
    recorded = printed_by("-m", "stepscope", "run", "-o", tmp_path, "--memory", "--shapes", SEEDED, device)
    assert traced(stepscope.load(tmp_path)) == [5, 6, 7, 8, 9]
    assert recorded == printed_by(SEEDED, device)
    assert recorded["has_context"] == (device == "cuda")


@pytest.mark.parametrize("skip", [1, 2, 3], ids=["window-due-to-close", "window-open", "window-due-to-open"])
def test_a_graph_is_captured_unharmed(tmp_path, cuda, skip):
    """The capture follows step 2."""
    weights = printed_by(GRAPHED, tmp_path, skip, "found")
    assert weights["recorded"] == weights["plain"]
    assert len(stepscope.load(tmp_path).steps) == 3


def test_replays_that_are_ended_by_hand_are_steps_with_kernels(tmp_path, cuda):
    weights = printed_by(GRAPHED, tmp_path, 5, "by-hand")
    assert weights["recorded"] == weights["plain"]
    report = stepscope.load(tmp_path)
    assert (len(report.steps), traced(report), report.warnings) == (10, [5, 6], [])
    assert len(report.kernels) > 0
