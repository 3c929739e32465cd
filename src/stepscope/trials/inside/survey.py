"""Finds out what a program is made of, and on which of its lines each part is made."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from stepscope.format.about import Loader, StageFacts
from stepscope.record.patches.hook_state import Call
from stepscope.record.patches.reporting import followed_by
from stepscope.record.patches.torch_private import has_compiled_code, hide_from_dynamo, is_compiled, wrap
from stepscope.record.sampling.stacks import describe, frames_from, users_site
from stepscope.record.system.variables import variables_of
from stepscope.record.system.whose import is_users
from stepscope.trials.messages import Framework, Model, Survey

_FRAMEWORKS: dict[str, Framework] = {
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "transformers",
}


class Surveyor:
    def __init__(self) -> None:
        self._models: dict[int, Model] = {}
        self._module_sites: dict[int, str | None] = {}
        self._dataset_sites: dict[int, tuple[object, str | None]] = {}
        self._first_sites: dict[str | None, str | None] = {}  # A framework makes a loader anew, on another line.
        self._threads_site: str | None = None
        self._framework: Framework | None = None
        wrap(nn.Module, "__init__", followed_by(self._module_made))
        wrap(DataLoader, "__init__", followed_by(self._loader_made))
        wrap(torch, "set_num_threads", followed_by(self._threads_set))

    def around(self, call: Call, work: Callable[[], Any]) -> Any:
        if call.kind == "call" and id(call.who) not in self._models:
            self._meet(call.who)
        return work()

    def survey(self, facts: StageFacts) -> Survey:
        loader, models = facts.get("loader"), list(self._models.values())
        is_on_gpu = any(model["device"] == "cuda" for model in models)
        return Survey(
            framework=self._framework,
            loader=loader and loader | Loader(site=self._first_sites.get(loader.get("site"))),
            optimizers=facts.get("optimizers", []),
            models=[model | {"is_compiled": model["is_compiled"] or has_compiled_code()} for model in models],
            threads=torch.get_num_threads(),
            threads_site=self._threads_site,
            capability=torch.cuda.get_device_capability()[0] if is_on_gpu else None,
            uses_tf32=is_on_gpu and _uses_tf32(),
            uses_cudnn_benchmark=bool(torch.backends.cudnn.benchmark),
        )

    def _meet(self, module: nn.Module) -> None:
        if (weight := next(module.parameters(), None)) is None:
            return
        callers = [frame.f_globals.get("__name__", "") for frame in frames_from(sys._getframe())]
        used = (name for prefix, name in _FRAMEWORKS.items() if any(each.startswith(prefix) for each in callers))
        self._framework = next(used, None)
        inner = module.module if isinstance(module, nn.parallel.DistributedDataParallel) else module
        self._models[id(module)] = Model(
            type=type(inner).__name__,
            site=self._module_sites.get(id(inner)),
            call_site=users_site(),
            device=weight.device.type,
            dtype=str(weight.dtype).removeprefix("torch."),
            is_torchs=type(inner).forward.__module__.startswith("torch."),
            has_convolutions=any(isinstance(each, nn.Conv2d | nn.ConvTranspose2d) for each in module.modules()),
            is_compiled=any(map(is_compiled, module.modules())),
            # accelerate puts autocast inside `forward`.
            is_autocast=torch._C._is_any_autocast_enabled() or hasattr(inner, "_original_forward"),
        )

    def _module_made(self, module: nn.Module) -> None:
        """Its line is the first of the user's outside its own constructors."""
        frames = (frame for frame in frames_from(sys._getframe()) if is_users(frame.f_code.co_filename))
        frame = next((each for each in frames if not _is_constructing(each, module)), None)
        self._module_sites[id(module)] = frame and str(describe(frame.f_code, frame.f_lineno))

    def _loader_made(self, loader: "DataLoader[Any]") -> None:
        site = users_site()
        self._first_sites[site] = self._dataset_sites.setdefault(id(loader.dataset), (loader.dataset, site))[1]

    def _threads_set(self, _: int) -> None:
        self._threads_site = users_site()


hide_from_dynamo(Surveyor._meet, with_callees=True)


def _is_constructing(frame: FrameType, module: nn.Module) -> bool:
    if frame.f_code.co_name != "__init__" or not frame.f_code.co_argcount:
        return False
    with variables_of(frame) as variables:
        return variables.get(frame.f_code.co_varnames[0]) is module


def _uses_tf32() -> bool:
    """torch raises where a program has used its newer switch and the older is read."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)
