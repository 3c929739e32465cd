"""The step clock's log: a binary log with one record for each step."""

from stepscope.format.binary_log import header, record_of

PHASES = ("data", "forward", "backward", "optimizer", "other")
DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER = range(len(PHASES))

KINDS = ("steady", "warmup", "disturbed", "compiling")
STEADY, WARMUP, DISTURBED, COMPILING = range(len(KINDS))

# Bits of `flags`.
TRACED = 1
EPOCH_START = 2

# Name and `struct` code. A float that was not measured, or a phase not seen, is NaN. Our pauses are in no figure.
FIELDS = (
    ("start_ns", "q"),  # Since 1970, by this host's clock.
    ("step", "I"),
    ("stage", "B"),  # An index into `About["stages"]`.
    ("kind", "B"),
    ("flags", "B"),
    ("compiles", "B"),  # How many frames torch.compile began in the step, up to 255.
    ("samples", "f"),
    *((f"host_{phase}_us", "f") for phase in PHASES),
    *((f"device_{phase}_us", "f") for phase in PHASES),
    ("gc_us", "f"),
    ("checkpoint_us", "f"),
    ("compile_us", "f"),
    ("data_cpu_us", "f"),  # The training thread's CPU time inside the data phase.
    ("host_memory_bytes", "f"),
    ("device_memory_bytes", "f"),
    ("queued_us", "f"),  # The training thread's time in the queue for a core, spread over the steps logged together.
    ("tokens", "f"),
    ("bubble_us", "f"),  # In a pipeline's schedule, and in neither pass. As the device felt it, where there is one.
)
FORMAT_1_FIELDS = FIELDS[:23]  # New columns go after these.
HEADER = header(FIELDS)
RECORD = record_of(FIELDS)
