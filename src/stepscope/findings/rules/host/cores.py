"""Threads that are ready to run, and have to queue for a core."""

from collections.abc import Iterator

from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.format.notes import Frame

_LEAST_QUEUED = 0.15
_SPARE_CORE = 0.25  # A core that workers use less of than this still counts as free.

OWN_CROWD = Cause(
    "thread-contention",
    "Threads compete for cores",
    (
        "The process has {cores:n core} for {threads:n compute thread}.",
        "Its loader's workers keep {workers:n core} busy.",
        "Its threads are queued for a core {queued:percent} of the time that they could run.",
    ),
)
OTHERS = Cause(
    "busy-core",
    "Something else takes the job's cores",
    ("The training thread is queued for a core for {cost:time} of a step, though the job has {cores:n core} for it.",),
)
FEWER_THREADS = Remedy(
    "Call `torch.set_num_threads({fitting})`, or set `OMP_NUM_THREADS={fitting}`.", assumptions.FEWER_THREADS, "threads"
)
MORE_CORES = Remedy("Give the job more cores, or run fewer ranks and workers on these.", assumptions.FEWER_THREADS)
FREE_A_CORE = Remedy("Stop what else runs on this machine, or give the job cores of its own.", assumptions.FREE_CORE)


def crowded_cores(stage: Stage) -> Iterator[Finding]:
    about, loader, queued_us = stage.about, stage.facts.get("loader", {}), stage.counter("queued_us") or 0
    if "cores" not in about or "threads" not in about:
        return
    cores, threads, queued = (
        about["cores"] / about.get("local_world_size", 1),
        about["threads"],
        about.get("waiting_for_core", 0),
    )
    # Workers that wait for their files take no core.
    workers = min((loader.get("worker_cpu_us") or 0) / stage.step_us, loader.get("workers", 0))
    fitting = int(cores - workers + _SPARE_CORE)
    figures = {"cores": cores, "threads": threads, "queued": queued, "fitting": max(fitting, 1)}
    figures |= {"workers": workers} if workers > _SPARE_CORE else {}
    if threads > max(fitting, 1) and queued >= _LEAST_QUEUED:
        # Queued threads would not run sooner on the same cores. What is saved is their waiting for each other.
        yield Finding(OWN_CROWD, FEWER_THREADS, Exhibit(Shown.RANKS), stage.step_us * queued, figures)
    elif queued_us >= _LEAST_QUEUED * stage.step_us:
        cause, remedy = (OWN_CROWD, MORE_CORES) if threads > fitting else (OTHERS, FREE_A_CORE)
        frame = Frame.from_site(loader.get("site")) if workers > _SPARE_CORE else None
        yield Finding(cause, remedy, Exhibit(Shown.STEPS, ("queued",)), queued_us, figures, frame=frame)
