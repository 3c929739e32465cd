"""What ran and on what, with nothing secret in it."""

import os
import platform
import sys
from typing import Any

import torch

from stepscope import machine
from stepscope.format.about import About, Device
from stepscope.format.privacy import safe_command, safe_urls
from stepscope.record.patches.cuda import allocator_bytes, devices_in_use
from stepscope.record.system import launcher

_PACKAGES = ("stepscope", "lightning", "pytorch_lightning", "transformers", "accelerate", "deepspeed", "deepmd")
_HARMLESS_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "HIP_LAUNCH_BLOCKING",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_DISTRIBUTED_DEBUG",
)


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_and_size() -> tuple[int, int, int | None]:
    """The rank, the world size, and the ranks on this host."""
    rank, world_size, local = launcher.rank_by_launcher()
    if is_distributed():
        return torch.distributed.get_rank(), torch.distributed.get_world_size(), local
    return rank, world_size, local


def describe_process(settings: dict[str, Any]) -> About:
    rank, world_size, local_world_size = rank_and_size()
    about = describe_choices(settings) | About(
        rank=rank,
        world_size=world_size,
        host=platform.node(),
        pid=os.getpid(),
        command=safe_command([*map(str, sys.argv)]),
        cpu=machine.cpu_name(),
        cores=machine.usable_cores(),
        environment={name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ},
    )
    if local_world_size or world_size == 1:
        about["local_world_size"] = local_world_size or 1
    if limit := machine.memory_limit_bytes():
        about["memory_limit_bytes"] = limit
    return about


def describe_choices(settings: dict[str, Any]) -> About:
    """What the program may still change."""
    versions = {name: vars(sys.modules[name]).get("__version__") for name in _PACKAGES if name in sys.modules}
    versions |= {"python": platform.python_version(), "torch": torch.__version__}
    return About(
        versions={name: str(version) for name, version in versions.items() if version},
        threads=torch.get_num_threads(),
        devices=_devices(),
        settings=settings | {"out": safe_urls(settings["out"])},
    )


def _devices() -> list[Device]:
    """Those in use. Asking about one that is not makes no context, but would blur which one this rank has."""
    properties = {index: torch.cuda.get_device_properties(index) for index in _holding_tensors()}
    return [Device(index=index, name=each.name, memory_bytes=each.total_memory) for index, each in properties.items()]


def _holding_tensors() -> list[int]:
    return [index for index in devices_in_use() if allocator_bytes("memory_reserved", index) != 0]
