"""What ran and on what. Each rank keeps this in a JSON file, and replaces the file as it learns more."""

from typing import Any, Literal, TypedDict

Ending = Literal["finished", "stopped", "exception", "signal"]


class Padding(TypedDict):
    """Lengths of the sequences in a loader's first batches, as means over those."""

    width: float
    longest: float
    mean: float


class Loader(TypedDict, total=False):
    """The DataLoader that fed a stage last."""

    workers: int
    batch_size: int | None
    batches: int | None  # In an epoch, where that is known without asking the user's code.
    pin_memory: bool
    persistent_workers: bool
    is_iterable: bool  # Each worker then reads all of the data set, unless that shards itself.
    # For each batch, in the worker that made it: the time on a core, and the time queued for one.
    worker_cpu_us: float | None
    worker_queued_us: float | None
    site: str | None  # The user's line that made it, as "file:line in function".
    collate_site: str | None  # The first line of its `collate_fn`, where that is the user's.
    padding: Padding | None
    repeats: bool | None  # Its second epoch held the same samples as its first, value for value.


class Optimizer(TypedDict, total=False):
    type: str
    tensors: int
    elements: int
    foreach: bool | None
    fused: bool | None
    can_fuse: bool  # It takes `fused=True` on its parameters' device.
    can_foreach: bool
    is_torchs: bool  # Its class is one of torch's own.
    site: str | None


class Tokens(TypedDict):
    counted: str  # Which argument of which model.
    weights: int | None  # Of the products that each token goes through. None where that is unsure.
    trained_weights: int


class StageFacts(TypedDict, total=False):
    loader: Loader
    optimizers: list[Optimizer]
    anomaly_detection: bool
    records_gradients: bool  # A model's output carried an autograd graph.
    tokens: Tokens
    batch_shape: str  # Of the first batch, such as "float32[16, 3, 224, 224]".
    # The user's line that last did each, as "file:line in function".
    checkpoint_site: str
    collect_site: str
    anomaly_site: str  # That first turned anomaly detection on.


class Device(TypedDict):
    index: int
    name: str
    memory_bytes: int | None


class About(TypedDict, total=False):
    """Any key may be missing, as a job can die at any time."""

    rank: int
    world_size: int
    local_world_size: int
    host: str
    pid: int
    command: list[str]
    versions: dict[str, str]  # python, torch, stepscope, and frameworks in use
    cpu: str
    cores: float  # That this process may use, by its affinity and its cgroup.
    threads: int  # torch.get_num_threads()
    waiting_for_core: float  # The share of its runnable time that the process's threads spent queued for a core.
    memory_limit_bytes: int
    devices: list[Device]
    untimed_device: str  # The kind of accelerator, where the clock has only the host's times.
    environment: dict[str, str]  # Only a fixed list of harmless variables, such as CUDA_LAUNCH_BLOCKING.
    settings: dict[str, Any]
    stages: list[str]  # Written before any record that refers to it.
    stage_facts: dict[str, StageFacts]
    started_ns: int
    owner: str  # A random word. A later process that has it goes on from this folder, as under `ddp_spawn`.
    ended: Ending
    log_bytes: int  # The size of the step log at the end, which shows whether a copy is whole.
