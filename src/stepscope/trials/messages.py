"""What passes between stepscope and a program that takes turns. Each is one line of JSON."""

from typing import Any, Literal, TypedDict

from stepscope.format.about import Loader, Optimizer

BRIEFING = "STEPSCOPE_BRIEFING"
CHECKED_STEPS = 8  # Those whose batches and losses are compared.
Framework = Literal["lightning", "transformers"]
Options = dict[str, Any]


class Briefing(TypedDict):
    """In the program's environment."""

    socket: str
    stage: str
    changes: dict[str, Options]  # By the trial's name.
    audition: int | None  # The seed of the models' own random numbers, in a start that is there to be compared.


class Order(TypedDict, total=False):
    steps: int
    core: int  # To begin on, counted round those that the program may use.
    samples: bool  # From now on.
    traces: bool  # A window, from the step after the next.
    finishes: bool  # Write the run folder, and take no more steps.


class Lap(TypedDict):
    """One step."""

    number: int
    phases_us: list[float]
    samples: float | None
    compiles: bool
    data_cpu_us: float


class Model(TypedDict):
    type: str
    site: str | None  # The user's line that made it, and the one that calls it.
    call_site: str | None
    device: str
    dtype: str
    is_torchs: bool  # Its `forward` is.
    has_convolutions: bool
    is_compiled: bool
    is_autocast: bool


class Survey(TypedDict):
    """What the program is made of, for the choice of trials."""

    framework: Framework | None
    loader: Loader | None
    optimizers: list[Optimizer]
    models: list[Model]
    threads: int
    threads_site: str | None
    capability: int | None  # The GPU's major version.
    uses_tf32: bool
    uses_cudnn_benchmark: bool


class Conduct(TypedDict):
    """What the first steps were given, and what they made of it."""

    batches: list[int]
    losses: list[float]


class Arrival(TypedDict):
    """A rank has taken its turn, and waits."""

    rank: int
    world_size: int
    laps: list[Lap]
    workers: int
    backlog: int  # How many batches its loader may hold ready.
    peak_host_bytes: int
    host_bytes: int
    peak_device_bytes: int | None
    free_device_bytes: int | None
    survey: Survey | None
    conduct: Conduct | None
