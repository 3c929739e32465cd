"""The observers of one rank."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from stepscope.errors import StepscopeError
from stepscope.record.observers.observer import Observer, Run

MakeObserver = Callable[[Run], Observer]


class Observers:
    def __init__(self, warn: Callable[..., None]) -> None:
        self._warn = warn
        self._all: list[Observer] = []
        self._by_hook: dict[str, list[Observer]] = {}
        self._standard: set[str] = set()

    def add_standard(self, run: Run) -> None:
        """Those that the settings ask for, and that are not there yet."""
        for name in _standard_for(run):
            if name not in self._standard:
                self._standard.add(name)
                self.add(partial(_make, name), run)

    def add(self, make: MakeObserver, run: Run) -> None:
        try:
            # The first made is the last told, and that is the uploader.
            self._keep([make(run), *self._all])
        except StepscopeError as error:
            self._warn(str(error))
        except Exception as error:
            self._warn("A part of the recorder could not start. The rest goes on.", error)

    def listen_for(self, hook: str) -> bool:
        return bool(self._by_hook.get(hook))

    def tell(self, hook: str, *args: object) -> None:
        self.tell_each(hook, [args])

    def tell_each(self, hook: str, calls: list[tuple[object, ...]]) -> None:
        for observer in self._by_hook.get(hook, ()):
            try:
                method = getattr(observer, hook)
                for args in calls:
                    method(*args)
            except Exception as error:
                self._keep([each for each in self._all if each is not observer])
                self._warn(f"The recorder's {type(observer).__name__} failed. The rest goes on.", error)

    def _keep(self, observers: list[Observer]) -> None:
        self._all = observers
        self._by_hook = {
            hook: [each for each in observers if getattr(type(each), hook) is not default]
            for hook, default in vars(Observer).items()
            if not hook.startswith("_")
        }


def _standard_for(run: Run) -> list[str]:
    settings = run.settings
    wanted = {
        "upload.Uploader": settings.is_remote,
        "watchdog.Watchdog": True,
        "whereabouts.Lookout": run.world_size > 1,
        "speed.SpeedLog": settings.log_speed,
        "capture.CaptureRequests": True,
        "out_of_memory.OutOfMemory": True,
        "slowdown.SlowdownTrigger": settings.auto_trace,
        "memory.MemoryNotes": settings.memory,
        "scalars.Scalars": settings.tensorboard,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def _make(name: str, run: Run) -> Observer:
    module, cls = name.split(".")
    observer: Observer = getattr(import_module(f"{__package__}.{module}"), cls)(run)
    return observer
