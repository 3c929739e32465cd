"""The compiling that every start of the job pays for."""

from collections.abc import Iterator

from stepscope.analysis.recording import Recording
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.rules.compile.recompiles import frame_of
from stepscope.tables.catalog import Tables

_SMALLEST_SHARE = 0.05  # Of the job.
_COMPILES = Exhibit(Shown.COMPILATIONS, ("compile",))

COLD = Cause(
    "cold-compile-cache",
    "Every start compiles from nothing",
    (
        "That is {cost:time} of the job's {job:time}.",
        "{is_off:if}The compiler's cache is turned off, or cannot hold these graphs.",
        "{is_lost:if}The compiler's cache does not outlast a job, or did not hold what an earlier run had compiled.",
    ),
)
TOO_SHORT = Cause(
    "compile-not-repaid",
    "The run is too short to pay its compiling back",
    (
        "Compiling took {spent:time}, and all {steps:n step} took {running:time} without it.",
        "Even if compiled steps are 2.5 times as fast, and the cache is warm, that takes {needed:n step} to win back.",
    ),
)
KEEP_THE_CACHE = Remedy(
    "Put the cache on a disk that lasts, with `TORCHINDUCTOR_CACHE_DIR=folder`, and leave it turned on.",
    assumptions.WARM_CACHE,
)
RUN_EAGERLY = Remedy("Run eagerly when a run is this short, with `TORCHDYNAMO_DISABLE=1`.", assumptions.NO_COMPILING)


def first_compiles(recording: Recording, tables: Tables) -> Iterator[Finding]:
    """Only Inductor's count, as no other backend is meant to be faster. Recompiles have their own rule."""
    rows = [row for row in tables.compilations if row.kind == "compile" and row.cache]
    job_us, spent_us = sum(row.total_us or 0 for row in tables.job), sum(row.duration_us or 0 for row in rows)
    if not spent_us > _SMALLEST_SHARE * job_us > 0:
        return
    frame, cold = frame_of(rows[0]), [row for row in rows if row.cache in ("lost", "off")]
    if (cold_us := sum(row.duration_us or 0 for row in cold)) > _SMALLEST_SHARE * job_us:
        figures = {"job": job_us, "is_off": (is_off := cold[0].cache == "off"), "is_lost": not is_off}
        yield Finding(COLD, KEEP_THE_CACHE, _COMPILES, cold_us, figures, frame=frame)
    # The next run may find in the cache what this one missed, and still not gain.
    missed_us = sum(row.duration_us or 0 for row in rows if row.cache != "hit")
    lasting_us = spent_us - assumptions.WARM_CACHE.expected * missed_us
    running_us = sum(stage.steps * stage.mean_us for stage in tables.stages)
    gained_us, at_best_us = (running_us * share / (1 - share) for share in assumptions.COMPILED_MODEL[:3:2])
    if recording.about.get("ended") == "finished" and lasting_us > at_best_us > 0:
        steps = sum(stage.steps for stage in tables.stages)
        sizes = {
            "spent": spent_us,
            "steps": steps,
            "running": running_us,
            "needed": round(steps * lasting_us / at_best_us),
        }
        yield Finding(
            TOO_SHORT,
            RUN_EAGERLY,
            _COMPILES,
            spent_us,
            sizes,
            spent_us - gained_us - cold_us * assumptions.WARM_CACHE.expected,
            frame=frame,
        )
