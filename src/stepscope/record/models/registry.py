"""Which model each module belongs to. Nothing here keeps a module alive."""

import gc
import sys
import weakref
from collections import Counter
from functools import partial
from types import FrameType

from torch import nn

from stepscope.record.models.names import named_layers, type_name, unwrapped
from stepscope.record.patches import torch_private
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.system.variables import variables_of

_MOST_STRAYS = 8  # Of one type. A loss that is made anew in each step is then not worth a search for its owner.


class Model:
    """An outermost module, with its wrappers taken off."""

    def __init__(self, module: weakref.ref[nn.Module], name: str) -> None:
        self.module = module
        self.name = name
        self.callees: weakref.WeakSet[Callee] = weakref.WeakSet()


class Callee:
    """A module that the loop itself calls. It may be a part of its model, or a wrapper around it."""

    def __init__(self, module: nn.Module, reference: weakref.ref[nn.Module], model: Model, is_direct: bool) -> None:
        self.module = reference
        self.model = model
        self.is_entered_directly = is_direct  # By a method of its model other than `__call__`.
        self.is_loss = torch_private.is_loss(module)
        self.has_parameters = _has_parameters(module) and not self.is_loss
        model.callees.add(self)

    def weights_version(self) -> tuple[int, int]:
        """Which tensor its first trainable weight is, and how often that has been changed in place."""
        module = self.module()
        weights = (each for each in (module.parameters() if module is not None else ()) if each.requires_grad)
        return next(((id(each), torch_private.version_of(each)) for each in weights), (0, 0))


class Models:
    """Each module is walked once, so thousands of models cost no more than one of that size."""

    def __init__(self) -> None:
        self.callees: dict[int, Callee] = {}  # Like the next two, by the id of a module, until that dies.
        self._roots: dict[int, Model] = {}
        self._holders: dict[int, tuple[Model, weakref.ref[nn.Module]]] = {}
        self.any_has_parameters = False
        self._instances: Counter[str] = Counter()
        self._strays: Counter[type] = Counter()
        self._searched: set[int] = set()

    def meet(self, module: nn.Module) -> Callee:
        """Notes a module that the loop calls for the first time."""
        inner = unwrapped(module)
        is_stray = self._strays[type(module)] > _MOST_STRAYS and not _has_parameters(module)
        running = [] if is_stray else _running_modules(module)
        # The outermost module that holds this one and has a method running, as in `model.forward(x)`.
        owner = next((each for each in running if self._holds(each, inner)), None)
        root = inner if owner is None else owner
        self._strays[type(module)] += owner is None
        model = self._holder_of(root) or self._add(root)
        reference = weakref.ref(module, partial(self.callees.pop, id(module)))
        callee = self.callees[id(module)] = Callee(module, reference, model, owner is not None)
        self.any_has_parameters |= callee.has_parameters
        hook_state.has_replicas |= isinstance(module, nn.DataParallel) and len(module.device_ids) > 1
        return callee

    def alive(self) -> list[nn.Module]:
        modules = (model.module() for model in list(self._roots.values()))
        return [module for module in modules if module is not None]

    def name_of(self, layer: nn.Module) -> tuple[str, str] | None:
        model = self._holder_of(inner := unwrapped(layer))
        if model is None or (root := model.module()) is None:
            return None
        return next(((model.name, name) for name, module, _ in named_layers(root) if module is inner), None)

    def join_siblings(self) -> None:
        """Where the loop calls `net.encoder` and `net.decoder`, and never `net`, the model is still `net`."""
        roots = {id(root) for root in self.alive() if _has_parameters(root)}
        if len(roots) < 2 or roots <= self._searched:
            return
        self._searched = roots
        kinds = {nn.Module, *torch_private.subclasses(nn.Module)}
        modules = [each for each in gc.get_objects() if type(each) in kinds]
        children = {id(child) for module in modules for child in torch_private.children_of(module).values()}
        for top in modules:
            if id(top) not in children and sum(id(module) in roots for _, module, _ in named_layers(top)) > 1:
                inner = unwrapped(top)
                self._take_in(self._roots.get(id(inner)) or self._add(inner), inner)

    def _holder_of(self, module: nn.Module) -> Model | None:
        model, _ = self._holders.get(id(module), (None, None))
        return model if model is not None and model.module() is not None else None

    def _holds(self, outer: nn.Module, module: nn.Module) -> bool:
        if (model := self._holder_of(module)) is not None and model.module() is outer:
            return True
        return any(layer is module for _, layer, _ in named_layers(outer))

    def _add(self, module: nn.Module) -> Model:
        name = type_name(module)
        if _has_parameters(module):
            self._instances[name] += 1
            name += f"#{self._instances[name]}" if self._instances[name] > 1 else ""
        model = self._roots[id(module)] = Model(weakref.ref(module, partial(self._roots.pop, id(module))), name)
        self._take_in(model, module)
        return model

    def _take_in(self, model: Model, root: nn.Module) -> None:
        """Parts of it that were met first are models no more."""
        for _, layer, _ in named_layers(root):
            self._holders[id(layer)] = model, weakref.ref(layer, partial(self._holders.pop, id(layer)))
            if layer is not root and (part := self._roots.pop(id(layer), None)) is not None:
                for callee in part.callees:
                    callee.model = model
                    model.callees.add(callee)


def _has_parameters(module: nn.Module) -> bool:
    return next(nn.Module.parameters(module), None) is not None


def _running_modules(called: nn.Module) -> list[nn.Module]:
    """The other modules that have a method running on this thread, outermost first."""
    running = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_varnames[:1] == ("self",) and code.co_argcount and code.co_name != "__init__":
            with variables_of(frame) as variables:
                candidate = variables.get("self")
            if isinstance(candidate, nn.Module) and unwrapped(candidate) is not unwrapped(called):
                running.append(unwrapped(candidate))
        frame = frame.f_back
    return running[::-1]
