"""Wrappers on the rest of a loop's calls: fetches, backward passes, updates, saves and generation."""

from functools import partial
from types import ModuleType
from typing import Any

import torch

from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.reporting import followed_by, reported, reporting
from stepscope.record.patches.torch_private import Function, find, hide_from_dynamo, subclasses, wrap
from stepscope.record.system.imports import when_imported

_SAVERS = {
    "torch.serialization": ("save",),
    "safetensors.torch": ("save_file",),
    "torch.distributed.checkpoint": ("save", "async_save"),
}


def patch_fetches() -> bool:
    wrap(torch.utils.data.DataLoader, "__iter__", reporting("epoch"))
    return wrap(find("utils.data.dataloader._BaseDataLoaderIter"), "__next__", reporting("fetch"))


def patch_backward() -> bool:
    """Puts a subclass in the engine's place, as some libraries call that without `torch.autograd.backward`."""
    engine = find("autograd.Variable._execution_engine")
    if not hasattr(engine, "run_backward"):
        return False
    run = engine.run_backward

    def run_backward(_: object, /, *args: Any, **keywords: Any) -> Any:
        accumulates = keywords.get("accumulate_grad", args[6] if len(args) > 6 else False)
        roots = args[0] if args else keywords.get("tensors", ())
        return reported("backward" if accumulates else "gradient", roots, run, args, keywords)

    hide_from_dynamo(run_backward, with_callees=False)
    reporting_engine = type(type(engine).__name__, (type(engine),), {"run_backward": run_backward})
    torch.autograd.Variable._execution_engine = reporting_engine()
    return True


def patch_updates() -> bool:
    """Wraps each optimizer's `step` inside torch's own wrapper, which LR schedulers and bound methods hold on to."""

    def around_torchs(profile_hook_step: Function) -> Any:
        def hook(step: Function) -> Any:
            hook_state.has_optimizer = True
            return profile_hook_step(reporting("update")(step))

        return staticmethod(hook)

    for cls in set(subclasses(torch.optim.Optimizer)):
        step: Any = vars(cls).get("step")
        if getattr(step, "hooked", False):
            hook_state.has_optimizer = True
            if getattr(step, "__closure__", None) and step.__code__.co_freevars == ("func",):
                step.__closure__[0].cell_contents = reporting("update")(step.__closure__[0].cell_contents)
    # GradScaler may skip the update, and the step is over all the same.
    scaled = reporting("update", lambda args, keywords: args[1] if len(args) > 1 else keywords.get("optimizer"))
    wrap(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler, "step", scaled)
    return wrap(torch.optim.Optimizer, "profile_hook_step", around_torchs)


def patch_constructors() -> None:
    """Advice about a loader, an optimizer or a debugging switch belongs on the line that made it."""

    def tell(made: object) -> None:
        if (listener := hook_state.listener) is not None:
            listener.made(made)

    switches = torch.autograd.detect_anomaly, torch.autograd.set_detect_anomaly
    for cls in (torch.utils.data.DataLoader, torch.optim.Optimizer, *switches):
        wrap(cls, "__init__", followed_by(tell))


def patch_saves() -> None:
    def wrap_savers(names: tuple[str, ...], module: ModuleType) -> None:
        for name in names:
            wrap(module, name, reporting("save"))

    for module, names in _SAVERS.items():
        when_imported(module, partial(wrap_savers, names))
    if getattr(torch.serialization.save, "__wrapped__", None) is torch.save:
        torch.save = torch.serialization.save


def patch_generation() -> None:
    def wrap_generate(module: ModuleType) -> None:
        wrap(module.GenerationMixin, "generate", reporting("generate"))

    when_imported("transformers.generation.utils", wrap_generate)
