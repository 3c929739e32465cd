"""Four gloo ranks with planted delays and faults. Usage: four_ranks.py NAME [ARGUMENT...]

They are forked, so that torch is imported once, and no launcher ends the others when one dies.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn

RANKS, GUILTY, STEPS, PIPELINE_STEPS = 4, 2, 8, 14
FORWARD_MS, BACKWARD_MS = 40, 60
PACKAGES = {"fsdp": "fsdp", "tensor_parallel": "tensor.parallel", "pipeline": "pipelining"}  # An old torch lacks some.


class _Sleep(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.scale = scale
        time.sleep(FORWARD_MS * scale / 1000)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(BACKWARD_MS * context.scale / 1000)
        return gradient, None


class Block(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.up, self.down, self.scale = nn.Linear(16, 32), nn.Linear(32, 16), scale

    def forward(self, x):
        return self.down(_Sleep.apply(self.up(x), self.scale))


class Net(nn.Module):
    """Rank 2 is late to its first block, so the others wait there."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(1), Block(2))

    def forward(self, x):
        time.sleep(0.1 * (dist.get_rank() == GUILTY))
        return self.blocks(x) * 1


def train(model, during=lambda step: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, foreach=False)
    for step in range(STEPS):
        loss = model(torch.ones(8, 16)).sum()
        during(step)
        loss.backward()  # backward
        optimizer.step()
        optimizer.zero_grad()


def mesh():
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", (RANKS,))


def fsdp(checkpointed=False):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.fsdp import fully_shard

    model, devices = Net(), mesh()
    for index, block in enumerate(model.blocks):
        model.blocks[index] = fully_shard(checkpoint_wrapper(block) if checkpointed else block, mesh=devices)
    train(fully_shard(model, mesh=devices))


def tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model, devices = Net(), mesh()
    for block in model.blocks:
        parallelize_module(block, devices, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    train(model)


def pipeline(kind, micro_batches, longer=None):
    from torch.distributed import pipelining

    rank = dist.get_rank()
    block = Block(1 if str(rank) == longer else 0.4)
    stage = pipelining.PipelineStage(block, rank, RANKS, torch.device("cpu"))
    schedule = getattr(pipelining, kind)(stage, int(micro_batches), loss_fn=nn.functional.mse_loss)
    optimizer, batch = torch.optim.SGD(block.parameters(), lr=1e-3), torch.ones(8, 16)
    inputs, target = [batch] * (rank == 0), {"target": batch} if rank == RANKS - 1 else {}
    for _ in range(PIPELINE_STEPS):
        optimizer.zero_grad()
        schedule.step(*inputs, **target)
        optimizer.step()
    for _ in range(3 * hasattr(schedule, "eval")):
        schedule.eval(*inputs, **target)


def faulty(fault):
    def during(step):
        time.sleep(0.01)
        here = fault if (dist.get_rank(), step) == (GUILTY, 3) else None
        if here == "sleeps":
            time.sleep(1000)  # sleeps
        if here == "raises":
            raise ValueError  # raises
        if here == "dies":
            time.sleep(1.5) or os.kill(os.getpid(), signal.SIGKILL)  # dies
        if here == "broadcasts":
            dist.broadcast(torch.ones(3), 0)  # broadcasts
        elif here == "resizes":
            dist.all_reduce(torch.ones(3000))  # resizes
        elif here != "skips":
            dist.all_reduce(torch.ones(3))  # the metric

    if fault == "is-late-to-start" and dist.get_rank() == GUILTY:
        time.sleep(1000)  # is-late-to-start
    train(nn.parallel.DistributedDataParallel(nn.Linear(16, 16)), during)  # the model


def join_and_run(rank, meeting):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=RANKS)
    globals()[sys.argv[1]](*sys.argv[2:])
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    if package := PACKAGES.get(sys.argv[1]):
        importlib.import_module(f"torch.distributed.{package}")
    with tempfile.TemporaryDirectory() as folder:
        forking = multiprocessing.get_context("fork")
        ranks = [forking.Process(target=join_and_run, args=(rank, f"{folder}/meeting")) for rank in range(RANKS)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
    sys.exit(any(each.exitcode for each in ranks))
