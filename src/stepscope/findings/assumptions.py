"""Each share of a cost that a remedy is assumed to save, and where the figure comes from."""

from typing import NamedTuple


class Share(NamedTuple):
    """None is above 1. A source that is a name is a workload whose fix was timed: see docs/findings.md."""

    expected: float
    low: float
    high: float
    source: str


_UNTRIED = "a judgement: no fix has been timed"
COST_ERROR = 0.1  # How far a cost differs from one run to the next, in those workloads. It widens each range.

REMOVED = Share(1, 0.85, 1, "gc_pauses, anomaly_mode, dense_embedding, checkpoint_stall, item_logging")
RARER_COLLECTIONS = Share(0.85, 0.55, 1, _UNTRIED)
FIXED_SHAPES = Share(0.98, 0.85, 1, "recompiles, where padding adds a little work")
VECTORISED_LOOP = Share(1, 0.85, 1, "python_loop_layer, looped_gate")
FUSED_RECURRENCE = Share(0.3, 0.1, 0.9, "recurrence, on a CPU. A GPU has one kernel for the whole loop")
UNKNOWN_LOOP = Share(0.6, 0.1, 1, "the span of the two above")
COMPILED_MODEL = Share(0.35, 0.05, 0.6, _UNTRIED)
MENDED_BREAK = Share(0.5, 0.1, 1, "checked_blocks")
WARM_CACHE = Share(0.75, 0.5, 0.95, "a small GPT from a warm and an empty cache, in benchmarks/compiled.py")
NO_COMPILING = Share(1, 0.7, 1, "it is simply left out")
MOVED_PYTHON = Share(0.9, 0.65, 1, "python_metric")
FUSED_CALLS = Share(1, 0.75, 1, "optimizer_loop")
FUSED_PASSES = Share(0.9, 0.3, 1, "wide_adamw, where the gain depends on the caches")
BATCHED_UPDATE = Share(0.5, 0.15, 0.9, _UNTRIED)
NO_GRAPH = Share(0.12, 0, 0.3, _UNTRIED)
FEWER_THREADS = Share(0.55, 0.25, 0.9, "many_threads")
FREE_CORE = Share(0.9, 0.6, 1, "busy_core")

DEAR_LINE = Share(0.95, 0.5, 1, "field reports: histograms, a scan at start-up, a list of arrays")
STOPPED_GROWTH = Share(1, 0.75, 1, "field reports: a kept graph, a tensor joined every step")
NEEDLESS_WORK = Share(1, 0.7, 1, "field reports: an unfrozen backbone, padding, indexing by time step")
GROUPED_LENGTHS = Share(0.75, 0.4, 1, _UNTRIED)
RARER = Share(0.9, 0.5, 1, "doing it a tenth as often")

KEPT_WORKERS = Share(1, 0.7, 1, "a field report of short epochs")
WAITING_WORKERS = Share(1, 0.85, 1, "slow_loader, starved_loader")
COMPUTING_WORKERS = Share(0.85, 0.6, 1, "augmentation")
UNKNOWN_WORKERS = Share(0.85, 0.55, 1, "generator, and a public pair of ResNet-50 traces")
CHEAPER_LOADING = Share(0.6, 0.3, 0.95, _UNTRIED)
CHEAPER_HANDOVER = Share(0.4, 0.1, 0.9, _UNTRIED)

CUDA_GRAPHS = Share(0.7, 0.3, 1, _UNTRIED)
DROPPED_WAIT = Share(0.9, 0.5, 1, _UNTRIED)
DEFERRED_WAIT = Share(0.7, 0.2, 1, f"{_UNTRIED}, and the host may truly need what it waits for")
TENSOR_CORES = Share(0.8, 0.35, 1, f"{_UNTRIED}. Peak rates differ by 8 to 16 times, and few kernels come near")
TENSOR_CORE_SPEED_UP = 6  # At best. The share above makes it 3 times.

EVEN_WORK = Share(0.88, 0.65, 1, "straggler, where ranks that idled then compete for caches")
MENDED_RANK = Share(0.96, 0.75, 1, _UNTRIED)
EVEN_STEPS = Share(0.85, 0.35, 1, _UNTRIED)
FEWER_EXCHANGES = Share(0.9, 0.5, 1, _UNTRIED)
SMALLER_EXCHANGES = Share(0.5, 0.2, 0.9, "16-bit gradients are half the bytes")
UNMATCHED_EXCHANGES = Share(0.3, 0, 0.9, f"{_UNTRIED}, and some of the cost may be waiting")
SMALLER_BUBBLE = Share(0.45, 0.2, 0.8, "twice the micro-batches halve it, by a schedule's formula")
EVEN_STAGES = Share(0.6, 0.2, 1, f"{_UNTRIED}, and layers move whole")
