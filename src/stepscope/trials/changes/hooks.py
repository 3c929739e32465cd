"""The ways in which trials reach into a program. Each imports torch only once it is used there."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around, Call


def change_arguments(cls: type, change: Callable[[dict[str, Any]], None]) -> None:
    """`change` edits the constructor's arguments, by name."""
    initialise = cls.__init__  # type: ignore[misc]
    signature = inspect.signature(initialise)

    @functools.wraps(initialise)
    def changed(*args: Any, **keywords: Any) -> None:
        bound = signature.bind(*args, **keywords)
        change(bound.arguments)
        initialise(*bound.args, **bound.kwargs)

    cls.__init__ = changed  # type: ignore[misc]


def change_loaders(site: str | None, **arguments: Any) -> None:
    """Those that this line makes."""
    from torch.utils.data import DataLoader

    from stepscope.record.sampling.stacks import users_site

    change_arguments(DataLoader, lambda given: given.update(arguments if users_site() == site else {}))


def change_models(change: Callable[[Any], object]) -> "Around":
    """Each outermost model with weights, as it is first called."""
    from torch.nn.parallel import DistributedDataParallel

    from stepscope.record.patches.torch_private import hide_from_dynamo

    met: dict[int, object] = {}

    def meet(model: Any) -> None:
        met[id(model)] = model
        if next(model.parameters(), None) is not None:
            change(model.module if isinstance(model, DistributedDataParallel) else model)

    def around(call: "Call", work: Callable[[], Any]) -> Any:
        if call.kind == "call" and id(call.who) not in met:
            meet(call.who)
        return work()

    hide_from_dynamo(meet, with_callees=True)
    return around
