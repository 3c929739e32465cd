"""The rank and stage that a sheet is of, and why a sheet may be empty."""

from dataclasses import dataclass

from msgspec import Struct

from stepscope.render.words.tracing import why_untraced
from stepscope.render.words.view import View, share

Place = dict[str, str | int | None]  # The choices in a page's address.
_IN_TORCH = {"--shapes": "record_shapes=True", "--memory": "profile_memory=True"}


class Absence(Struct):
    """Stands in place of a sheet. What is between backticks is code."""

    absent: str
    why: str
    command: str | None = None


class Part(Struct):
    label: str
    colour: str
    value: float
    share: float | None


@dataclass(frozen=True)
class Scene(View):
    path: str  # Of the job, quoted for a shell.
    elsewhere: frozenset[str]  # The tables that a large job keeps only for other ranks.

    @property
    def is_foreign(self) -> bool:
        return self.about.options is None

    def left_out(self, what: str, table: str) -> Absence | None:
        if table not in self.elsewhere:
            return None
        why = "A large job keeps them for only a few of its ranks. This command reads them for this one."
        return Absence(f"The {what} of rank {self.rank} were left out", why, page_of_rank(self.path, self.rank))

    def untraced(self, what: str) -> Absence | None:
        """None where the stage has a window."""
        if self.summary and self.summary.traced_steps:
            return None
        if "nvtx" in (options := self.about.options or "") or "itt" in options:
            return Absence(f"No {what} here", f"With `{options}`, the trace is in the other profiler's files.")
        if self.summary:
            return Absence(f"No {what} here", why_untraced(self, self.summary.steps))
        if self.is_foreign or self.own(self.tables.operators):
            return None
        return Absence(f"No {what} here", "They come from traced steps, and this rank has finished no step.")

    def unrecorded(self, what: str, flag: str, otherwise: str) -> Absence:
        """Asks for the flag only where it was not given. `otherwise` is the reason where it was."""
        if self.is_foreign:
            return Absence(
                f"No {what} here", f"This trace has none. torch.profiler needs `{_IN_TORCH[flag]}` for them."
            )
        if flag not in (self.about.options or ""):
            return Absence(
                f"No {what} here", f"This run was recorded without `{flag}`.", f"stepscope run {flag} PROGRAM"
            )
        return self.untraced(what) or Absence(f"No {what} here", otherwise)

    def unsampled(self, what: str) -> Absence:
        if self.is_foreign:
            why = "A trace from elsewhere holds a few steps, and neither the rest of its job nor its lines."
        elif self.about.status == "running":
            return Absence(f"No {what} yet", "The run is still going, and has not yet written its first samples.")
        else:
            why = "This run has no samples: it ended before it wrote any, or is from a stepscope that took none."
        return Absence(f"No {what} here", why, "stepscope run PROGRAM")


def page_of_rank(path: str, rank: int | str) -> str:
    return f"stepscope report --html page.html --rank {rank} {path}"


def parts(whole: float, *named: tuple[str, str, float | None]) -> list[Part]:
    """Takes each one's label, colour and value, and leaves out what was not measured."""
    return [Part(label, colour, value, share(value, whole)) for label, colour, value in named if value is not None]
