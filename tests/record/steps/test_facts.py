"""What the clock counts beside phases, and what it notes of the loop."""

import gc
import io
import time

import pytest
import torch

from stepscope.api.report import job_of
from stepscope.record import recording
from stepscope.record.recorder import current
from support.planted import loader, mlp
from support.training import about, counts, learn, record, sgd, train


class SlowToSave:
    def __reduce__(self):
        time.sleep(0.01)
        return int, ()


class Busy(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, _):
        began = time.thread_time()
        while time.thread_time() - began < 0.01:
            pass
        return torch.ones(8)


def counters(report):
    return job_of(report).steps(0).counters


def test_checkpoints_and_collections_count_in_their_step(tmp_path):
    model = mlp()
    optimizer = sgd(model)

    def loop(_):
        for index, x in enumerate(loader(5)):
            learn(model, optimizer, x)
            if index == 1:
                torch.save(SlowToSave(), io.BytesIO())
            if index == 3:
                gc.collect()
        torch.save(SlowToSave(), io.BytesIO())

    found = counters(record(tmp_path, loop, steps=0))
    assert [us >= 10_000 for us in found["checkpoint_us"]] == [False, True, False, False, False]
    assert found["gc_us"][3] > 0
    assert (found["host_memory_bytes"] > 1e7).all()
    facts = about(tmp_path)["stage_facts"]["train"]
    assert facts["checkpoint_site"].startswith(__file__)
    assert facts["collect_site"].endswith("in loop")


def test_a_late_recompilation_is_counted_and_not_steady(tmp_path):
    torch.compiler.reset()
    model = torch.compile(torch.nn.Linear(8, 8), backend="eager", dynamic=False)
    report = record(tmp_path, lambda _: train(model, [torch.ones(4 + (step == 6), 8) for step in range(8)]), steps=0)
    torch.compiler.reset()
    found = counters(report)
    assert [step for step in range(8) if found["compiles"][step]] == [0, 6]
    assert 0 < found["compile_us"][6] <= report.steps[6]["forward_us"]
    assert report.steps[6]["kind"] == "compiling"


@pytest.mark.parametrize("workers", [0, 1])
def test_the_cpu_time_of_loading(tmp_path, workers):
    batches = torch.utils.data.DataLoader(Busy(), 2, num_workers=workers)
    report = record(tmp_path, lambda _: train(mlp(), batches), steps=0)
    facts = about(tmp_path)["stage_facts"]["train"]
    assert (facts["loader"]["workers"], facts["loader"]["batch_size"]) == (workers, 2)
    assert facts["batch_shape"] == "float32[2, 8]"
    if workers:
        assert facts["loader"]["worker_cpu_us"] >= 5000
    else:
        assert (counters(report)["data_cpu_us"] >= 20_000).all()
    assert [run.name for run in tmp_path.glob("*/rank-*")] == ["rank-0"]


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_debugging_modes_and_optimizers(tmp_path):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)

    def loop(_):
        for x in loader(3):
            with torch.autograd.detect_anomaly():
                learn(model, optimizer, x)
        for x in loader(3):
            model.eval()(x)

    record(tmp_path, loop, steps=0)
    facts = about(tmp_path)["stage_facts"]
    assert (facts["train"]["anomaly_detection"], facts["eval"]["anomaly_detection"]) == (True, False)
    assert facts["eval"]["records_gradients"]
    described = {"type": "Adam", "tensors": 4, "elements": 144, "foreach": False, "fused": None}
    described["can_fuse"] = torch.__version__ >= "2.4"
    assert facts["train"]["optimizers"] == [described | {"can_foreach": True, "is_torchs": True, "site": None}]


def test_only_harmless_variables_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    monkeypatch.setenv("MY_PASSWORD", "swordfish")
    record(tmp_path, lambda _: train(mlp(), loader(1)), steps=0)
    assert about(tmp_path)["environment"]["CUDA_LAUNCH_BLOCKING"] == "1"
    assert "swordfish" not in str(about(tmp_path))


def test_steps_that_outrun_the_log_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_UNLOGGED", 50)

    def loop(prof):
        for _ in range(2000):
            prof.step()
            assert len(current()._recording._unlogged) <= 50

    assert counts(record(tmp_path, loop, steps=0)) == {"train": 2000}
