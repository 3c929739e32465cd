"""Which line a sampled stack belongs to, and what it was doing. Nothing later matches a function's name."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, lru_cache

from stepscope.format.notes import Frame

_PACKAGED = re.compile(r".*-packages[/\\](.*?)(?:[/\\]__init__)?\.py")
_STANDARD = re.compile(r"<frozen (.*)>|.*[/\\](?:python3[.\dt]*|Lib)[/\\](.*?)(?:[/\\]__init__)?\.py")
# They only pass a call on.
_GO_BETWEEN = re.compile(r"\.(_wrapped_call_impl|_call_impl|decorate_\w+|_?wrap\w*|inner|_fn|<\w+>|_find_and_load\w*)$")


class Activity(Enum):
    """Each value is a name for users, and a pattern in a library's `module.function`. The first that fits counts."""

    IMPORTS = "imports", r"^importlib\._bootstrap"
    COMPILING = "compiling", r"^torch\._(dynamo\.convert_frame|inductor\.(compile_fx|codecache|async_compile))\."
    CHECKPOINTS = (
        "checkpoints",
        r"^(torch\.serialization|safetensors\.\w+|torch\.distributed\.checkpoint\..*)\.(async_)?save"
        r"|\._?(save_checkpoint|save_pretrained|save_model)$",
    )
    MODEL_SET_UP = (
        "model set-up",
        r"^torch\.(serialization\.load$|nn\.init\.|(nn|optim)\..*\.(__init__|_apply|__setstate__)$|cuda\._lazy_init)"
        r"|^safetensors\.\w+\.load|\.(from_pretrained|from_config|post_init|load_state_dict|init_process_group)$",
    )
    WORKERS = (
        "starting and stopping workers",
        r"^torch\.utils\.data\.dataloader\._(get_iterator|reset|shutdown_workers)$",
    )
    LOADING = "loading data", r"^torch\.utils\.data\.(dataloader\.__next__|_utils\.fetch\.)"
    # A whole program can run inside one of these libraries, so for them only the innermost call counts.
    LOGGING = (
        "logging",
        r"^(logging|tqdm|rich|wandb|mlflow|tensorboardX?|matplotlib|torch\.utils\.tensorboard)\.|\.loggers\.|\.progress\.",
    )
    OTHER_RANKS = "waiting for other ranks", r"^torch\.distributed\."
    TRAINING = "training", r"^torch\.(optim|nn|amp|autograd|cuda)\.|^torch\._tensor\.backward$"


_OF_THE_INNERMOST = (Activity.LOGGING, Activity.OTHER_RANKS, Activity.TRAINING)


class Stack:
    def __init__(self, frames: Iterable[Frame]) -> None:
        self.frames = tuple(frames)  # Outermost first.
        users = [index for index, frame in enumerate(self.frames) if frame.is_users]
        # A program that is all installed packages has those for its own code.
        self._own = users or [at for at, frame in enumerate(self.frames) if _package(frame) not in (None, "torch")]
        self.own = tuple(self.frames[index] for index in self._own)
        self.line = self.own[-1] if self.own else None
        self._below = self.frames[self._own[-1] + 1 if self._own else 0 :]

    @cached_property
    def activity(self) -> Activity | None:
        found = {each for frame in self.frames for each in _activities(frame) if each not in _OF_THE_INNERMOST}
        innermost = max((index for index, frame in enumerate(self._below) if _package(frame)), default=0)
        found.update(each for frame in self._below[innermost:] for each in _activities(frame))
        return next((each for each in Activity if each in found), None)

    @cached_property
    def callee(self) -> str | None:
        if self.activity is Activity.IMPORTS:
            return f"import {_module(self.frames[-1].file)}" if self.frames[-1].function == "<module>" else "import"
        return next((name for frame in self._below if not _GO_BETWEEN.search(name := function_name(frame))), None)

    @cached_property
    def library(self) -> tuple[Frame, ...]:
        """The frames of the library that the line called, unless that is torch."""
        package = next((each for frame in self._below if (each := _package(frame)) not in (None, "torch")), None)
        return tuple(frame for frame in self._below if package and _package(frame) == package)

    @cached_property
    def in_fetch(self) -> tuple[Frame, ...]:
        """The own frames that a loader has called."""
        fetch = self._first(lambda frame: Activity.LOADING in _activities(frame))
        return tuple(self.frames[index] for index in self._own if index > fetch)

    @cached_property
    def outside_model(self) -> tuple[Frame, ...]:
        model = self._first(lambda frame: frame.function == "_call_impl")
        return tuple(self.frames[index] for index in self._own if index < model)

    @property
    def is_in_dataset(self) -> bool:
        """The rest of a fetch, such as its sampler, is work that no worker takes over."""
        return any(_module(frame.file) == "torch.utils.data._utils.fetch" for frame in self.frames)

    @property
    def is_in_generated_code(self) -> bool:
        return any(function_name(frame) == "torch._inductor.output_code.__call__" for frame in self._below)

    @property
    def is_in_torch(self) -> bool:
        return any(_package(frame) == "torch" for frame in self._below[-1:])

    def _first(self, fits: Callable[[Frame], bool]) -> int:
        return next((index for index, frame in enumerate(self.frames) if fits(frame)), len(self.frames))


@lru_cache(maxsize=1 << 16)
def function_name(frame: Frame) -> str:
    """Of a library's frame, such as `transformers.trainer.save_model`."""
    return f"{_module(frame.file)}.{frame.function}"


@lru_cache(maxsize=1 << 16)
def _activities(frame: Frame) -> frozenset[Activity]:
    return frozenset(each for each in Activity if not frame.is_users and re.search(each.value[1], function_name(frame)))


def _package(frame: Frame) -> str | None:
    return _module(frame.file).partition(".")[0] if "-packages" in frame.file and not frame.is_users else None


@lru_cache(maxsize=1 << 14)
def _module(file: str) -> str:
    found = _PACKAGED.fullmatch(file) or _STANDARD.fullmatch(file)
    path = found[found.lastindex or 0] if found else re.split(r"[/\\]", file)[-1].removesuffix(".py")
    return re.sub(r"[/\\]", ".", path)
