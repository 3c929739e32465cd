"""Every piece of code in a remedy is pasted into a training, which must still learn from each sample once."""

import gc
import os
import re
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import IterableDataset

from stepscope.findings import assumptions
from stepscope.findings.finding import Remedy
from support.evidence import defined

SAMPLES = torch.linspace(-1, 1, 16 * 4).view(16, 4)
IN_STEP = "def step(batch):\n    {}\n    return loss_of(batch)"
AROUND_STEP = "def step(batch):\n    {}\n        return loss_of(batch)"
OF_LOADER = "loader = DataLoader(SAMPLES, 4, {})"
OF_OPTIMIZER = "optimizer = torch.optim.Adam(model.parameters(), 0.02, {})"
DDP = "model = nn.parallel.DistributedDataParallel(model{})\n"

# Where each piece goes. `{}` stands for it.
PLACES = {
    "gc.collect()": IN_STEP,
    "gc.freeze()": "{}",
    "gc.set_threshold(50_000)": "{}",
    "torch.distributed.checkpoint.async_save(state, checkpoint_id=folder)": "import torch.distributed.checkpoint\n"
    "state = model.state_dict()\n{}.result()\nassert list(folder.iterdir())",
    "torch.compile(model)": "model = {}",
    "torch.compile(model, dynamic=True)": "model = {}",
    'torch.compile(model, mode="reduce-overhead")': "model = {}",
    "torch.compile(model, fullgraph=True)": "model = {}",
    "torch._dynamo.mark_dynamic(batch, 0)": IN_STEP,
    "torch.tensor(value)": "value = 2\nassert {} == 2",
    "torch.where(condition, a, b)": "condition, a, b = SAMPLES > 0, SAMPLES, -SAMPLES\nassert {}.min() >= 0",
    "torch.set_num_threads(2)": "{}",
    "torch.autograd.set_detect_anomaly(True)": "with {}:\n    assert torch.is_anomaly_enabled()",
    "with torch.no_grad():": "{}\n    assert not loss_of(SAMPLES).requires_grad",
    "sparse=True": "embedding = nn.Embedding(9, 4, {})\nembedding(torch.tensor([1])).sum().backward()\n"
    "assert embedding.weight.grad.is_sparse",
    "torch.optim.SparseAdam(embedding.parameters())": "embedding = nn.Embedding(9, 1, sparse=True)\noptimizer = {}\n"
    "def step(batch):\n    return embedding(torch.tensor([1])).square().mean()\nenough = 0.999",
    "num_workers=2, persistent_workers=True": OF_LOADER,
    "persistent_workers=True": OF_LOADER.replace("4,", "4, num_workers=1,"),
    "num_workers=2": OF_LOADER,
    "for batch in loader:": "{}\n    assert len(batch) == 4",
    "DataLoader(dataset, batch_size=None, sampler=BatchSampler(RandomSampler(dataset), batch_size, False))": (
        "from torch.utils.data import BatchSampler, RandomSampler\ndataset, batch_size = SAMPLES, 4\nloader = {}"
    ),
    "hidden = hidden.detach()": "hidden = model(SAMPLES)\n{}\nassert hidden.grad_fn is None",
    "torch.cat(parts)": "parts = list(loader)\nassert torch.equal({}, SAMPLES)",
    "backbone.requires_grad_(False)": "backbone, enough = model[0], 0.9\n{}",
    "for step in batch.unbind(1):": "def learn(batch):\n    columns = []\n    {}\n        columns.append(step)\n"
    "    return loss_of(torch.stack(columns, 1))\nstep = learn",
    "nn.utils.rnn.pad_sequence(sequences, batch_first=True)": OF_LOADER.format("collate_fn=lambda sequences: {}"),
    "pin_memory=True": OF_LOADER,
    "batch.to(device, non_blocking=True)": IN_STEP.replace("{}", "batch = {}"),
    "torch.utils.data.get_worker_info()": "loader = DataLoader(Shards(lambda: {}), batch_size=None, num_workers=2)",
    "DataLoader(dataset, batch_size=None, num_workers=2)": "dataset = Shards(torch.utils.data.get_worker_info)\n"
    "loader = {}",
    "loss.item()": "loss = loss_of(SAMPLES)\nassert isinstance({}, float)",
    "loss.detach()": "loss = loss_of(SAMPLES)\nassert {}.grad_fn is None",
    "total += (a - b).abs().sum().detach()": "total, a, b = 0, model(SAMPLES), 1\n{}\nassert total.grad_fn is None",
    "nn.GRU(inputs, hidden, batch_first=True)": "inputs, hidden = 4, 8\nrecurrence, head = {}, nn.Linear(8, 1)\n"
    "model = lambda batch: head(recurrence(batch[:, None])[0][:, -1])\n"
    "optimizer = torch.optim.Adam([*recurrence.parameters(), *head.parameters()], 0.02)",
    "fused=True": OF_OPTIMIZER,
    "foreach=True": OF_OPTIMIZER,
    "torch.cuda.empty_cache()": IN_STEP,
    'with torch.autocast("cuda", torch.bfloat16):': AROUND_STEP,
    'with torch.autocast("cuda", torch.float16):': AROUND_STEP,
    'torch.set_float32_matmul_precision("high")': "{}",
    "torch.amp.GradScaler()": "scaler = {}\nscaler.scale(loss_of(SAMPLES)).backward()\nscaler.step(optimizer)",
    "with model.no_sync():": DDP.format("") + "{}\n    loss_of(SAMPLES).backward()",
    "broadcast_buffers=False": DDP.format(", {}"),
    "torch.distributed.algorithms.ddp_comm_hooks": "from {} import default_hooks",
    "default_hooks": "from torch.distributed.algorithms.ddp_comm_hooks import {}",
    "model.register_comm_hook(None, default_hooks.fp16_compress_hook)": DDP.format("")
    + "from torch.distributed.algorithms.ddp_comm_hooks import default_hooks\n{}",
    "fully_shard(layer, reshard_after_forward=False)": "from torch.distributed.fsdp import fully_shard\n"
    "for layer in (model[0], model):\n    {}\n" + OF_OPTIMIZER.format(""),
    "async_op=True": IN_STEP.replace("{}", "dist.all_reduce(torch.ones(1), {}).wait()"),
}
SETTINGS = [
    "OMP_NUM_THREADS=2",
    "TORCHDYNAMO_DISABLE=1",
    "TORCHINDUCTOR_CACHE_DIR=folder",
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
]


class Shards(IterableDataset):
    def __init__(self, worker):
        self.worker = worker

    def __iter__(self):
        return iter(SAMPLES.split(4)[self.worker().id :: self.worker().num_workers])


def test_every_piece_of_code_has_a_place():
    texts = (re.sub("{wanted}|{fitting}", "2", remedy.text).replace("{dimension}", "0") for remedy in defined(Remedy))
    assert {code for text in texts for code in re.findall("`(.*?)`", text)} == {*PLACES, *SETTINGS}


def test_no_remedy_is_assumed_to_save_more_than_its_cost():
    shares = [share for share in vars(assumptions).values() if isinstance(share, assumptions.Share)]
    assert all(0 <= share.low <= share.expected <= share.high <= 1 and share.source for share in shares)
    assert {remedy.share for remedy in defined(Remedy)} <= {*shares, None}


@pytest.fixture
def process(tmp_path, monkeypatch):
    """A group of one rank, and settings that are put back."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    threads, thresholds = torch.get_num_threads(), gc.get_threshold()
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    dist.destroy_process_group()
    gc.unfreeze()
    gc.set_threshold(*thresholds)
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    torch._dynamo.reset()


@pytest.mark.filterwarnings("ignore::UserWarning")  # With no GPU, torch says that it passes over what is for one.
@pytest.mark.parametrize("code", PLACES)
def test_pasted_code_trains(code, process, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    program = globals() | {"model": model, "folder": tmp_path / "saved", "device": "cpu", "enough": 0.5}
    program["DataLoader"] = torch.utils.data.DataLoader
    program |= {"loader": SAMPLES.split(4), "optimizer": torch.optim.Adam(model.parameters(), 0.02)}
    program["step"] = program["loss_of"] = lambda batch: (program["model"](batch) - batch[:, :1]).square().mean()
    exec(PLACES[code].replace("{}", code), program)
    losses = []
    for _ in range(4):
        batches = list(program["loader"])
        assert torch.equal(torch.cat(batches).sort(dim=0).values, SAMPLES)
        for batch in batches:
            program["optimizer"].zero_grad()
            (loss := program["step"](batch)).backward()
            program["optimizer"].step()
            losses.append(loss.item())
    assert sum(losses[-4:]) < program["enough"] * sum(losses[:4])


def test_torch_trains_under_the_settings():
    code = "import torch; x = torch.ones(1, requires_grad=True); (2 * x).backward(); print(x.grad.item())"
    environment = os.environ | dict(setting.split("=") for setting in SETTINGS)
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "2.0\n"
