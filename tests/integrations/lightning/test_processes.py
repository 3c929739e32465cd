"""Whole programs: two ranks, and an unchanged script under `stepscope run`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stepscope
from support import commands
from support.planted import assert_training, numbers


@pytest.fixture(autouse=True)
def environment(monkeypatch, quick_start):
    monkeypatch.setenv("PYTHONPATH", str(Path(commands.__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


TWO_RANKS = """
import sys
from torch.profiler import schedule
from stepscope.integrations.lightning import PyTorchProfiler
from support.planted import loader
from support.tasks import Task, trainer

if __name__ == "__main__":
    profiler = PyTorchProfiler("out", "perf", schedule=schedule(wait=1, warmup=1, active=2, repeat=1))
    run, task = trainer(profiler, strategy=sys.argv[1], devices=2, num_sanity_val_steps=0), Task()
    run.fit(task, loader(12), loader(4))
    run.validate(task, loader(10))
"""

UNCHANGED = """
import pytorch_lightning as pl  # Before torch, which it imports.
import torch
from support.planted import loader, mlp

class Task(pl.LightningModule):
    def forward(self, x, index=None):
        return self.net(x).sum()

    training_step = validation_step = test_step = forward

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

task = Task()
task.net, task.example_input_array = mlp(), torch.ones(1, 8)
run = pl.Trainer(profiler="simple", accumulate_grad_batches=2, max_epochs=1, accelerator="cpu")
run.fit(task, loader(14), loader(3))
run.test(task, loader(2))
assert len(run.profiler.recorded_durations["run_training_batch"]) == 14
"""


@pytest.mark.timeout(900)  # Up to five processes import Lightning.
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_ranks_write_one_run_through_two_calls(tmp_path, strategy):
    (tmp_path / "train.py").write_text(TWO_RANKS)
    command = [sys.executable, "train.py", strategy]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    (run,) = (path for path in (tmp_path / "out").iterdir() if path.is_dir())
    report = stepscope.load(run)
    for rank in (0, 1):
        assert_training(report, 6, rank=rank)
        assert numbers(report, "train", rank=rank, traced=True) == [2, 3]
        assert numbers(report, "validate", rank=rank) == list(range(7))
        assert numbers(report, "validate", rank=rank, traced=True) == [0, 1, 4, 5]
        assert "aten::addmm" in (tmp_path / f"out/fit-perf-{rank}.txt").read_text()


def test_an_unchanged_script_gets_the_same_stages_and_steps(tmp_path):
    (tmp_path / "train.py").write_text(UNCHANGED)
    commands.stepscope("run", "-o", "out", "train.py", cwd=tmp_path)
    report = stepscope.load(tmp_path / "out")
    assert [row["stage"] for row in report.steps] == ["sanity_check"] * 2 + ["train"] * 7 + ["validate"] * 3 + [
        "test"
    ] * 2
    assert_training(report, 7, batches=2)
