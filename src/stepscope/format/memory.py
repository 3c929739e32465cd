"""What the blocks of memory in a window were for. The allocator's events give only addresses and sizes."""

from typing import Literal, TypedDict

HOST = "cpu"

# A block that is seen in several roles counts for the first of them.
Role = Literal["parameter", "optimizer", "gradient", "activation", "other"]


class _Sighting(TypedDict):
    time_ns: int  # Since 1970, like the trace's own times.
    role: Role
    device: str  # cpu, or such as cuda:0
    addresses: list[int]
    sizes: list[int]


class Sighting(_Sighting, total=False):
    """The storages that had one role on one device at one moment."""

    # Of activations, which are listed once for each autograd node that keeps them: that node's sequence number.
    sequences: list[int]


class MemorySightings(TypedDict):
    sightings: list[Sighting]
    sees_activations: bool  # An old torch cannot show what a node keeps without running the user's hooks.


ROLE_NAMES = {
    "parameter": "parameters",
    "gradient": "gradients",
    "optimizer": "optimizer state",
    "activation": "activations",
    "other": "other tensors",
}
