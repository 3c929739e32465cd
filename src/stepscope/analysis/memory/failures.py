"""What was held when an allocation failed."""

from stepscope.analysis.recording import Recording
from stepscope.format.notes import OutOfMemoryNote
from stepscope.tables.memory import HeldMemoryRow, OutOfMemoryRow

_ROLES = ("parameter", "gradient", "optimizer")


def out_of_memory_rows(recording: Recording) -> list[OutOfMemoryRow]:
    return [
        OutOfMemoryRow(
            rank=recording.rank,
            error=number,
            stage=note["stage"],
            step=note["step"],
            phase=note["phase"],
            model=note["model"],
            layer=note["layer"],
            file=note["frame"].file if note["frame"] else None,
            line=note["frame"].line if note["frame"] else None,
            device=note["device"],
            asked_bytes=note["asked_bytes"],
            allocated_bytes=sum(note["held"].values()),
            reserved_bytes=note["reserved_bytes"],
            largest_free_bytes=note["largest_free_bytes"],
            **{f"{role}_bytes": note["held"].get(role, 0) for role in (*_ROLES, "other")},
            activation_bytes=note["held"].get("activation"),
        )
        for number, note in enumerate(_notes(recording))
    ]


def held_memory_rows(recording: Recording) -> list[HeldMemoryRow]:
    return [
        HeldMemoryRow(
            recording.rank,
            number,
            layer["model"],
            layer["name"],
            **{f"{role}_bytes": layer["held"].get(role, 0) for role in _ROLES},
            activation_bytes=layer["held"].get("activation", 0) if "activation" in note["held"] else None,
        )
        for number, note in enumerate(_notes(recording))
        for layer in note["layers"]
    ]


def _notes(recording: Recording) -> list[OutOfMemoryNote]:
    return [note for note in recording.notes if note["note"] == "out_of_memory"]
