"""Keeps the evidence of an out-of-memory error before the process dies: where it was, and what held the memory."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from traceback import walk_tb
from typing import Any

import torch

from stepscope.format.layout import ALLOCATOR_FILE
from stepscope.format.memory import HOST, ROLE_NAMES
from stepscope.format.notes import HeldByLayer, OutOfMemoryNote, line_of
from stepscope.record.observers.holders import Path, held_now
from stepscope.record.observers.observer import Observer, OpenStep, Run
from stepscope.record.output.run_folder import write_json
from stepscope.record.patches.cuda import allocator_bytes
from stepscope.record.patches.torch_private import can_see_saved_tensors
from stepscope.record.sampling.stacks import stack_of_error
from stepscope.text import size

_ON_HOST = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")
_ON_DEVICE = re.compile(r"\b(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED")
_ASKED = re.compile(r"(?i)(?:tried|unable) to allocate ([0-9.]+) (bytes|[KMGTPE])")
_MOST_EXPLAINED = 3  # A search for the largest batch runs out of memory on purpose, again and again.
_MOST_LAYERS = 500
_ROLES = [role for role in ROLE_NAMES if role != "activation" or can_see_saved_tensors]


class OutOfMemory(Observer):
    """The error's traceback keeps the failed step's tensors alive, so they can still be counted."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._explained = 0

    def exception(self, error: BaseException, step: OpenStep | None) -> None:
        message = str(error) if isinstance(error, RuntimeError | MemoryError) else ""
        on_host = isinstance(error, MemoryError) or bool(_ON_HOST.search(message))
        if not (on_host or _ON_DEVICE.search(message)) or self._explained >= _MOST_EXPLAINED:
            return
        self._explained += 1
        on_its_side = {name: held for name, held in held_now(self.run).items() if (name == HOST) == on_host}
        device = max(on_its_side, key=lambda name: on_its_side[name].total(), default=None)
        held, asked = on_its_side.get(device or "", Counter()), _ASKED.search(message)
        model, layer = self._running_layer(error) or (None, None)
        note = OutOfMemoryNote(
            note="out_of_memory",
            stage=step.stage if step else None,
            step=step.number if step else None,
            phase=step.phase if step else None,
            model=model,
            layer=layer,
            frame=line_of(stack_of_error(error)),
            device=device,
            asked_bytes=round(float(asked[1]) * 1024 ** "BKMGTPE".index(asked[2][0].upper())) if asked else None,
            reserved_bytes=None,
            largest_free_bytes=None,
            held={role: sum(count for (own, _), count in held.items() if own == role) for role in _ROLES},
            layers=_by_layer(held),
        )
        if device is not None and device.startswith("cuda"):
            self._ask_allocator(note, torch.device(device))
        self.run.note(note)
        self.run.say(_sentences(note))

    def _running_layer(self, error: BaseException) -> tuple[str, str] | None:
        # A layer's hooks, such as those that gather its shards, run in its call but outside its `forward`.
        telling = "forward", torch.nn.Module.__call__.__code__.co_name
        for frame, _ in reversed(list(walk_tb(error.__traceback__))):
            # Reading a frame's locals copies them, so only those that may tell something are read.
            owner = frame.f_locals.get("self") if frame.f_code.co_name in telling else None
            if isinstance(owner, torch.nn.Module):
                return self.run.layer_name(owner) or (type(owner).__name__, "")
        return None

    def _ask_allocator(self, note: OutOfMemoryNote, device: torch.device) -> None:
        note["held"]["other"] += max(0, (allocator_bytes("memory_allocated", device) or 0) - sum(note["held"].values()))
        note["reserved_bytes"] = allocator_bytes("memory_reserved", device)
        with suppress(RuntimeError, OSError):
            segments: list[Any] = [each for each in torch.cuda.memory_snapshot() if each["device"] == device.index]
            free = (block["size"] for each in segments for block in each["blocks"] if block["state"] == "inactive")
            note["largest_free_bytes"] = max(free, default=0)
            write_json(self.run.folder / ALLOCATOR_FILE, {"segments": segments})


def _by_layer(held: Counter[tuple[str, Path]]) -> list[HeldByLayer]:
    sums: dict[Path, Counter[str]] = defaultdict(Counter)
    for (role, path), count in held.items():
        for depth in range(len(path)):
            sums[path[: depth + 1]][role] += count
    largest = sorted(sums, key=lambda path: -sums[path].total())[:_MOST_LAYERS]
    return [HeldByLayer(model=path[0], name=".".join(path[1:]), held=dict(sums[path])) for path in largest]


def _sentences(note: OutOfMemoryNote) -> str:
    places = [
        note["stage"] and f"in {note['stage']} step {note['step']}",
        note["phase"] and f"in {note['phase']}",
        note["layer"] and f"in layer {note['layer']}",
        note["frame"] and f"at {note['frame']}",
    ]
    held = Counter(note["held"])
    parts = ", ".join(f"{ROLE_NAMES[role]} {size(count)}" for role, count in held.most_common() if count)
    holders = f" Tensors held {size(held.total())} on {note['device']}: {parts}." * bool(parts)
    return f"Out of memory {', '.join(map(str, filter(None, places)))}.{holders}"
