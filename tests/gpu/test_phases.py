"""The step clock. No bound on a time here can be broken by a slow moment of the machine."""

import time

import pytest
import torch
from gpu.loops import BACKWARD_US, FORWARD_US, batches, keep_busy, record, slow_model, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader

FETCH_US = 5000


def slow_fetch(samples):
    time.sleep(FETCH_US / 1e6)
    return torch.stack(samples)


def test_phases_are_those_that_the_device_felt(tmp_path, device):
    loader = DataLoader(torch.ones(40, 8, device=device), 4, collate_fn=slow_fetch)
    report = record(tmp_path, lambda _: train(slow_model(device), loader), steps=0)
    assert (len(report.steps), report.warnings) == (10, [])
    steps = report.steps[1:]  # The first has host times only.
    times = [column for column in steps[0] if column.endswith("_us") and column != "bubble_us"]
    least = {column: min(row[column] for row in steps) for column in times}
    assert least["forward_us"] >= 0.95 * FORWARD_US
    assert least["backward_us"] >= 0.95 * BACKWARD_US
    assert least["host_data_us"] >= 0.95 * FETCH_US
    if device == "cuda":
        # The host only launches, and fetches while the device is still in the step before.
        assert least["host_forward_us"] < FORWARD_US
        assert least["host_backward_us"] < BACKWARD_US
        assert least["data_us"] < FETCH_US / 2
    else:
        assert all(row["duration_us"] == row["host_duration_us"] for row in steps)


def test_a_phase_lasts_until_its_kernels_end(tmp_path, cuda):
    model = nn.Sequential(*(nn.Linear(4096, 4096, device=cuda) for _ in range(8)))
    batch = torch.ones(8192, 4096, device=cuda)
    report = record(tmp_path, lambda _: train(model, [batch] * 8))
    row = report.steps[6]
    assert row["forward_us"] > row["host_forward_us"]
    assert row["backward_us"] > row["forward_us"]
    assert [row["forward_device_us"] > 0 for row in report.layers if row["name"] == "3"] == [True]
    assert report.warnings == []


def test_the_clock_never_waits_for_the_device(tmp_path, cuda):
    model, data = nn.Linear(8, 8, device=cuda), batches(4, cuda)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    long_kernel_ended = torch.cuda.Event()

    def loop(_):
        train(model, data, optimizer)  # To load a kernel for the first time may wait.
        keep_busy(cuda, 2_000_000)
        long_kernel_ended.record()
        train(model, data, optimizer)
        assert not long_kernel_ended.query()

    report = record(tmp_path, loop, steps=0)
    assert (len(report.steps), report.warnings) == (8, [])
    assert report.steps[3]["other_us"] >= 1_900_000


def test_an_update_that_the_scaler_skips_ends_a_step(tmp_path, device):
    model, scaler = slow_model(device), torch.amp.GradScaler(device, init_scale=4.0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def loop(_):
        for number, x in enumerate(batches(6, device)):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss * (torch.inf if number == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()

    report = record(tmp_path, loop)
    assert scaler.get_scale() == 2
    assert (len(report.steps), report.warnings) == (6, [])
    for row in report.steps[1:]:
        assert row["forward_us"] >= 0.95 * FORWARD_US
        assert row["backward_us"] >= 0.95 * BACKWARD_US
        assert row["optimizer_us"] > 0


def test_scalars_hold_their_own_steps_values_and_the_reports_times(tmp_path, device):
    model, total = slow_model(device), torch.zeros((), device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def loop(prof):
        for x in batches(6, device):
            train(model, [x], optimizer)
            prof.step({"total": total.add_(1)})

    report = record(tmp_path, loop, name="run", steps=0, tensorboard=True)
    written = EventAccumulator(str(tmp_path / "run/rank-0")).Reload()
    assert [event.value for event in written.Scalars("total")] == [1, 2, 3, 4, 5, 6]
    backward_ms = [event.value for event in written.Scalars("stepscope/train/backward_ms")]
    assert backward_ms == pytest.approx([row["backward_us"] / 1e3 for row in report.steps], rel=1e-4)
    assert report.warnings == []
