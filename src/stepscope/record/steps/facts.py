"""What findings need to know of each stage. The loop is looked at in steps 0, 1, 2, 4, 8 and so on."""

import inspect
import weakref
from collections.abc import Container, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from stepscope.format.about import Optimizer, StageFacts
from stepscope.format.notes import Frame
from stepscope.record.marks import TRAIN, Step
from stepscope.record.models.registry import Callee
from stepscope.record.steps.loaders import KnownLoader, LoaderIterator
from stepscope.record.steps.tokens import TokenCounter

_FUSED_ON_CPU_SINCE = "2.4"


class Facts:
    def __init__(self) -> None:
        self.by_stage: dict[str, StageFacts] = {}
        self.updaters: dict[int, weakref.ref[Any]] = {}  # By id.
        self._made: dict[int, tuple[weakref.ref[Any], Any]] = {}  # By id: a loader's `KnownLoader`, or a site.
        self.untimed_device: str | None = None
        self._counters: weakref.WeakKeyDictionary[Callee, TokenCounter] = weakref.WeakKeyDictionary()
        self._sets_of_workers = 0
        self._anomaly_site: str | None = None

    def made(self, thing: object, site: str | None, collate_site: str | None = None) -> None:
        """Takes a new loader, optimizer or switch of anomaly detection, with the line that made it."""
        if isinstance(thing, torch.autograd.detect_anomaly | torch.autograd.set_detect_anomaly):
            # torch makes one itself now and then, to put back what it found.
            if self._anomaly_site is None and (
                torch.is_anomaly_enabled() or isinstance(thing, torch.autograd.detect_anomaly)
            ):
                self._anomaly_site = site
            return
        known = KnownLoader(site, collate_site) if isinstance(thing, DataLoader) else site
        self._made[id(thing)] = weakref.ref(thing, partial(self._made.pop, id(thing))), known

    def iterator_of(self, loader: "DataLoader[Any]") -> LoaderIterator:
        if id(loader) not in self._made:
            self.made(loader, None)
        known = self._made[id(loader)][1]
        if loader.num_workers and not (loader.persistent_workers and known.workers):
            known.workers = self._sets_of_workers = self._sets_of_workers + 1
        return LoaderIterator(loader, known)

    def tokens(self, stage: str, callee: Callee, args: tuple[Any, ...], keywords: dict[str, Any]) -> int:
        """Of one model for each stage, as a teacher or a reference is given the same tokens again."""
        if not callee.has_parameters:
            return 0
        if (counter := self._counters.get(callee)) is None and (model := callee.module()) is not None:
            counter = self._counters[callee] = TokenCounter(model, args, keywords)
        if counter is None or counter.facts is None or (stage == TRAIN and not torch.is_grad_enabled()):
            return 0
        is_counted = self.of(stage).setdefault("tokens", counter.facts) is counter.facts
        return (counter.count(args, keywords) or 0) if is_counted else 0

    def most_workers(self) -> int:
        made = (reference() for reference, _ in self._made.copy().values())
        return max((each.num_workers for each in made if isinstance(each, DataLoader)), default=0)

    def holders(self) -> dict[int, int]:
        """By the id of a parameter, that of its optimizer, whether or not that has been at work yet."""
        made = (reference() for reference, _ in self._made.copy().values())
        optimizers = [*(each for each in made if isinstance(each, torch.optim.Optimizer)), *self.optimizers()]
        groups = ((each, group) for each in optimizers for group in getattr(each, "param_groups", ()))
        return {id(tensor): id(each) for each, group in groups for tensor in group["params"]}

    def sites(self) -> Iterator[Frame]:
        """Every line that a fact names."""
        for facts in self.by_stage.copy().values():
            sites = [each.get("site") for each in (facts.get("loader", {}), *facts.get("optimizers", ()))]
            sites += (
                facts.get("checkpoint_site"),
                facts.get("collect_site"),
                facts.get("anomaly_site"),
                facts.get("loader", {}).get("collate_site"),
            )
            yield from filter(None, map(Frame.from_site, sites))

    def meet(self, optimizer: object) -> None:
        self.updaters[id(optimizer)] = weakref.ref(optimizer, partial(self.updaters.pop, id(optimizer)))

    def optimizers(self, ids: Container[object] | None = None) -> list[Any]:
        found = (reference() for key, reference in self.updaters.copy().items() if ids is None or key in ids)
        # Lightning and accelerate hand GradScaler a wrapper.
        return [getattr(each, "optimizer", each) for each in found if each is not None]

    def of(self, stage: str) -> StageFacts:
        return self.by_stage.setdefault(stage, {})

    def look_at(self, step: Step) -> None:
        facts = self.of(step.stage)
        facts["anomaly_detection"] = torch.is_anomaly_enabled() or any(mark.detects_anomalies for mark in step.marks)
        if self._anomaly_site is not None:
            facts["anomaly_site"] = self._anomaly_site
        if graphs := [mark.records_gradients for mark in step.marks if mark.records_gradients is not None]:
            facts["records_gradients"] = any(graphs)
        loader = next((mark.who for mark in step.marks if isinstance(mark.who, LoaderIterator)), None)
        if loader is not None and loader.facts is not None:
            facts["loader"] = loader.facts
            if loader.batch_shape is not None:
                facts.setdefault("batch_shape", loader.batch_shape)
        if step.number in (0, 8) and (updated := {mark.who for mark in step.marks if mark.kind == "update"}):
            facts["optimizers"] = [
                _describe(each, self._made.get(id(each), (None, None))[1]) for each in self.optimizers(updated)
            ]


def _describe(optimizer: Any, site: str | None) -> Optimizer:
    groups = getattr(optimizer, "param_groups", [])
    tensors = [tensor for group in groups for tensor in group["params"] if tensor.requires_grad]
    devices = {"cuda", "xpu", "mps", *(["cpu"] if torch.__version__ >= _FUSED_ON_CPU_SINCE else [])}
    if isinstance(optimizer, torch.optim.Adagrad):  # Most versions of torch fuse it on the CPU alone.
        devices &= {"cpu"}
    can_fuse = all(tensor.is_floating_point() and tensor.device.type in devices for tensor in tensors)
    options = inspect.signature(type(optimizer).__init__).parameters
    return Optimizer(
        type=type(optimizer).__name__,
        tensors=len(tensors),
        elements=sum(tensor.numel() for tensor in tensors),
        foreach=_flag(groups, "foreach"),
        fused=_flag(groups, "fused"),
        can_fuse=can_fuse and "fused" in options,
        can_foreach="foreach" in options,
        is_torchs=type(optimizer).__module__.startswith("torch."),
        site=site,
    )


def _flag(groups: list[dict[str, Any]], key: str) -> bool | None:
    value = groups[0].get(key) if groups else None
    return None if value is None else bool(value)
