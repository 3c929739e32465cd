"""What only a GPU can show of the stacks that large jobs use."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import stepscope
from support.commands import stepscope as command


def train(device, fetch=lambda batches: next(batches), after=lambda loss: None, steps=30):
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8))).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batches = iter(torch.utils.data.DataLoader(range(steps)))
    for _ in range(steps):
        fetch(batches)
        (loss := model(torch.ones(4096, 2048, device=device)).mean()).backward()
        optimizer.step()
        after(loss)


def test_a_fetch_on_a_side_stream_leaves_the_step_as_long(tmp_path, cuda):
    def aside(batches):
        with torch.cuda.stream(side):
            next(batches)

    side, means = torch.cuda.Stream(), []
    for options in ({}, {"fetch": aside}):
        with stepscope.profile(tmp_path, steps=0) as profile:
            train(cuda, **options)
        means.append(stepscope.load(profile.path).stages[0]["mean_us"])
    assert means[1] == pytest.approx(means[0], rel=0.1)


def test_a_second_window_has_kernels_after_the_first_has_detached(tmp_path, cuda):
    with stepscope.profile(tmp_path, skip=3, steps=2, every=10):
        train(cuda)
    found = stepscope.load(tmp_path).sql("select step from layer_steps where name = '0' and forward_device_us > 0")
    assert sorted(row["step"] for row in found) == [3, 4, 13, 14, 23, 24]


def test_running_out_of_memory_keeps_the_allocators_snapshot(tmp_path, cuda):
    with pytest.raises(torch.cuda.OutOfMemoryError), stepscope.profile(tmp_path, steps=0) as profile:
        train(cuda, after=lambda _: torch.empty(1 << 40, device=cuda))
    (row,) = stepscope.load(tmp_path).out_of_memory
    assert row["asked_bytes"] == 4 << 40
    assert row["reserved_bytes"] >= row["allocated_bytes"] >= row["parameter_bytes"] >= 8 * 4 * 2048 * 2048
    assert json.loads((profile.path / "rank-0/allocator.json").read_text())["segments"]


def test_scalars_and_windows_make_no_context_on_another_device(tmp_path, cuda):
    last = torch.cuda.device_count() - 1
    code = f"""
import runpy, stepscope, torch
with stepscope.profile({str(tmp_path)!r}, tensorboard=True) as profile:
    runpy.run_path({__file__!r})["train"]("cuda:{last}", after=lambda loss: profile.step({{"loss": loss}}))
print([index for index in range({last + 1}) if torch._C._cuda_hasPrimaryContext(index)])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=__file__.rpartition("gpu")[0], capture_output=True, text=True
    )
    assert done.stdout.strip() == str([last]), done.stderr


def test_tune_tries_what_a_gpu_has(tmp_path, cuda):
    program = tmp_path / "train.py"
    program.write_text("""
import torch
model = torch.nn.Linear(4096, 4096).cuda()
while True:
    model(torch.ones(4096, 4096, device="cuda")).square().mean().backward()
    model.zero_grad()
""")
    found = json.loads(command("tune", "--no-shield", "--json", "--only", "tf32", "--seconds", 60, program).stdout)
    assert found["best"] == ["tf32"] * (torch.cuda.get_device_capability()[0] >= 8)
