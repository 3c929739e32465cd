"""Where in the program a call was made: its whole chain of call sites, and the loops around them."""

from functools import lru_cache
from types import CodeType, FrameType

from stepscope.record.system.bytecode import ControlFlow

_MOST_SITES = 20_000  # A program that writes new code as it runs would have no end of them.

Path = tuple[tuple[ControlFlow, int], ...]  # For each frame, outermost first, its function and its instruction.


class Loop:
    """A `for` or a `while`, as reached through one chain of calls. The root stands for being in none."""

    def __init__(self, parent: "Loop | None" = None) -> None:
        self.parent = parent or self
        self.chain: tuple[Loop, ...] = (self, *parent.chain) if parent else (self,)  # Innermost first.
        self.is_root = parent is None

    def shared_with(self, other: "Loop") -> "Loop":
        """The innermost loop that holds both."""
        return self if self in other.chain else self.parent.shared_with(other)


class Site:
    def __init__(self, path: Path, loop: Loop, drawing: tuple[Loop, ...]) -> None:
        self.loop = loop
        self.drawing = drawing  # The `for` loops that are asking for their next item, which made this call.
        self._path = path
        self._ways: dict[Site, tuple[Loop, bool]] = {}

    def way_to(self, later: "Site") -> tuple[Loop, bool]:
        """The innermost loop that holds both sites, and whether it began a new pass between them."""
        way = self._ways.get(later)
        if way is None:
            way = self.loop.shared_with(later.loop), not self._leads_to(later)
            if self is not NOWHERE:
                self._ways[later] = way
        return way

    def _leads_to(self, later: "Site") -> bool:
        for (flow, instruction), (later_flow, later_instruction) in zip(self._path, later._path, strict=False):
            if (flow, instruction) != (later_flow, later_instruction):
                return flow is later_flow and flow.leads_to(instruction, later_instruction)
        return len(later._path) > len(self._path)


NOWHERE = Site((), Loop(), ())  # Before the program's first line.


@lru_cache(maxsize=256)
def _flow_of(_identity: int, code: CodeType) -> ControlFlow:
    """A process may make many recordings from the same functions. The identity keeps equal code objects apart."""
    return ControlFlow(code)


class Sites:
    """Gives the same `Site` for the same chain of calls. It keeps no frame, and so no tensor, alive."""

    def __init__(self) -> None:
        self._by_frames: dict[tuple[int, ...], Site] = {}
        self._by_path: dict[Path, Site] = {}
        self._loops: dict[tuple[Path, ControlFlow, int], Loop] = {}
        self._flows: dict[int, ControlFlow] = {}

    def known(self, frame: FrameType | None) -> Site | None:
        """Is quick, and gives None for a chain of calls that `learn` has not seen."""
        key: list[int] = []
        while frame is not None:
            key += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        return self._by_frames.get(tuple(key))

    def learn(self, frame: FrameType | None) -> Site:
        if len(self._by_frames) >= _MOST_SITES:
            for memory in (self._by_frames, self._by_path, self._loops, self._flows):
                memory.clear()
        places: list[tuple[CodeType, int]] = []
        while frame is not None:
            places.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        path: Path = ()
        loop, drawing = NOWHERE.loop, []
        for code, lasti in reversed(places):
            flow = self._flows.get(id(code)) or self._flows.setdefault(id(code), _flow_of(id(code), code))
            instruction = flow.instruction(lasti)
            for header in flow.headers_around(instruction):
                loop = self._loops.setdefault((path, flow, header), Loop(loop))
                if flow.draws_item(instruction, header):
                    drawing.append(loop)
            path += ((flow, instruction),)
        site = self._by_path.setdefault(path, Site(path, loop, tuple(drawing)))
        self._by_frames[tuple(part for code, lasti in places for part in (id(code), lasti))] = site
        return site
