"""Waiting for batches, from a DataLoader or a hand-written generator."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepscope.analysis.host import in_phases
from stepscope.analysis.lines.samples import total_us
from stepscope.analysis.replay.replay import Change, saved_us
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import in_phase, on_line
from stepscope.findings.finding import SMALLEST_SAVING, Cause, Finding, Remedy
from stepscope.findings.rules.host.loader_restarts import restarting_us
from stepscope.findings.spots import Spot, spots
from stepscope.findings.traced import Traced
from stepscope.format.notes import Frame
from stepscope.format.step_log import DATA, OTHER
from stepscope.link.roles import Role
from stepscope.text import duration

_HANDOVER_US = 700  # To take a batch from a worker.
_STARVED = 0.1  # Of the step, spent idle for want of a batch.
_WORTH_WORKERS = 0.25  # The share of the wait that the free cores must be able to hide.
_MOSTLY = 0.5
_FEWEST_SAMPLES = 3
_MOST_WORKERS = 16
_CHEAP_ITEM_US = 40  # Fetching such an item costs little more than the calls do.

WAIT = Cause(
    "input-bound",
    "The loop waits for data",
    (
        "A step waits {cost:time} ({share:percent}) for its batches.",
        "They come from {workers:n worker}.",
        "{in_process:if}Its own process loads them.",
        "{from_generator:if}They come from a generator.",
        "Making them takes {cpu:time} of CPU time.",
        "They spend {queued:time} more in the queue for a core.",
        "For {blocked:time} the loading neither computes nor queues, as when it reads a disk or a network.",
        "This line is {line_share:percent} of the loading: {batch:time} a batch{item}.",
        "Most of that is inside {callee}.",
        "It is called from {caller}.",
        "{repeats:if}Each epoch makes the same samples again.",
    ),
)
_MORE = "Give the DataLoader `num_workers={wanted}, persistent_workers=True`."
_SHARD = "have each worker read only its own share, by `torch.utils.data.get_worker_info()`"
WORKERS_THAT_WAIT = Remedy(_MORE, assumptions.WAITING_WORKERS, "workers")
WORKERS_THAT_COMPUTE = Remedy(_MORE, assumptions.COMPUTING_WORKERS, "workers")
SHARDED_WORKERS = Remedy(f"{_MORE} As the data set is iterable, {_SHARD}.", assumptions.COMPUTING_WORKERS)
ANY_WORKERS = Remedy(
    "Give the DataLoader more workers, or make loading cheaper.", assumptions.UNKNOWN_WORKERS, "workers"
)
WORKERS_FOR_GENERATOR = Remedy(
    f"Make it an IterableDataset, {_SHARD}, and load it with "
    "`DataLoader(dataset, batch_size=None, num_workers={wanted})`.",
    assumptions.UNKNOWN_WORKERS,
)
PREPARE_ONCE = Remedy("Do this once for each sample, before training, and keep the result.", assumptions.NEEDLESS_WORK)
_CHEAPER = "Make this line cheaper: work on whole arrays, or prepare the data ahead of training."
CHEAPER_LINE = Remedy(f"More workers will not help. {_CHEAPER}", assumptions.DEAR_LINE)
CHEAPER_LINE_OR_WORKERS = Remedy(
    f"{_CHEAPER} Failing that, there are cores for `num_workers={{wanted}}`.", assumptions.DEAR_LINE, "workers"
)
SLICES = Remedy(
    "Items are fetched one by one and then stacked. Have the data set take a list of indices, as a TensorDataset "
    "does, and fetch each batch as one slice: "
    "`DataLoader(dataset, batch_size=None, sampler=BatchSampler(RandomSampler(dataset), batch_size, False))`.",
    assumptions.DEAR_LINE,
)
LIGHTER_BATCHES = Remedy(
    "Make batches cheaper to hand over, with fewer and larger tensors.", assumptions.CHEAPER_HANDOVER
)
WHOLE_BATCHES = Remedy(
    "Taking a batch from a worker would cost as much. Slice whole batches out of tensors instead.",
    assumptions.CHEAPER_LOADING,
)
CHEAPER_LOADING = Remedy(
    "More workers will not help, as no core is free for them. Cache decoded samples, work on whole batches, "
    "or add cores.",
    assumptions.CHEAPER_LOADING,
)


def slow_loader(stage: Stage) -> Iterator[Finding]:
    """Of the loading, a dear line comes before more workers, which only hide it."""
    waited_us = (stage.phases_us[DATA] or 0) - restarting_us(stage)
    if waited_us < SMALLEST_SAVING * stage.step_us:
        return
    finding, loader = _by_the_clock(stage, waited_us), stage.facts.get("loader", {})
    making = stage.in_workers or stage.sampled(DATA)
    spot = next((each for each in spots(making, lambda stack: stack.in_fetch) if each.is_sure), None)
    finding = replace(finding, frame=Frame.from_site(loader.get("site")) or stage.samples.dearest(making))
    items = float(stage.steps.samples[stage.baseline].mean())
    batches = items / size if (size := loader.get("batch_size")) and items > 0 else 1
    spot = spot if spot and spot.us >= _MOSTLY * total_us(making) else None
    is_by_item = loader.get("workers") == 0 and not loader.get("is_iterable") and waited_us < _CHEAP_ITEM_US * items
    if is_by_item and not (spot and _is_collation(stage, spot)):
        frame = spot.frame if spot else finding.frame
        yield replace(finding, remedy=SLICES, avoidable_us=_exposed_us(stage, waited_us), frame=frame)
    elif spot is None or finding.remedy is LIGHTER_BATCHES:
        yield finding
    else:
        yield _of_a_line(stage, finding, spot, spot.us / total_us(making), items / batches, batches)


def _of_a_line(stage: Stage, finding: Finding, spot: Spot, share: float, batch_size: float, batches: float) -> Finding:
    line_us = spot.us / stage.steps.in_stage(stage.name).sum() if stage.in_workers else spot.us
    repeats = stage.epochs > 1 and stage.facts.get("loader", {}).get("repeats") and not _is_collation(stage, spot)
    item = f", or {duration(line_us / batches / batch_size)} an item" if batch_size > 1 else ""
    figures = {**finding.figures, **spot.figures, "line_share": share, "batch": line_us / batches, "item": item}
    finding = replace(
        finding, figures=figures | {"repeats": bool(repeats)}, frame=spot.frame, exhibit=on_line(spot.frame)
    )
    is_in_dataset = total_us(row for row in spot.rows if row.stack.is_in_dataset) > _MOSTLY * spot.us
    has_cores = is_in_dataset and finding.remedy not in (CHEAPER_LOADING, WHOLE_BATCHES)
    if spot.waits and has_cores:  # Nothing makes a wait cheaper, but workers can wait side by side.
        return finding
    # Workers that starve a loop set its pace.
    saved_us = min(_exposed_us(stage, finding.cost_us or 0), share * stage.step_us if stage.in_workers else line_us)
    if stage.in_workers and stage.idle_us is None:  # They also take the loop's core.
        queued_us = stage.counter("queued_us") or 0
        finding, saved_us = replace(finding, cost_us=(finding.cost_us or 0) + queued_us), saved_us + share * queued_us
    first_us = line_us * spot.cpu_share / max(stage.epochs, 1)
    if repeats and is_in_dataset and (once_us := saved_us - first_us) > _MOSTLY * saved_us:
        return replace(finding, remedy=PREPARE_ONCE, avoidable_us=once_us)
    return replace(finding, remedy=CHEAPER_LINE_OR_WORKERS if has_cores else CHEAPER_LINE, avoidable_us=saved_us)


def _is_collation(stage: Stage, spot: Spot) -> bool:
    collation = Frame.from_site(stage.facts["loader"].get("collate_site"))
    return collation is not None and (collation.file, collation.function) == (spot.call.file, spot.call.function)


def _by_the_clock(stage: Stage, waited_us: float) -> Finding:
    loader = stage.facts.get("loader", {})
    workers, exposed_us = loader.get("workers", _traced_workers(stage)), _exposed_us(stage, waited_us)
    making_us, cpu_us, queued_us = _loading_us(stage, workers, waited_us)
    figures: dict[str, object] = {"share": waited_us / stage.step_us, "workers": workers or None}
    figures |= {"in_process": workers == 0, "cpu": cpu_us}
    # Taking a batch from a worker costs the loop some time even when the batch is ready.
    keeps_up = waited_us - (stage.counter("data_cpu_us") or 0) < _STARVED * stage.step_us
    if workers and keeps_up:
        return Finding(WAIT, LIGHTER_BATCHES, in_phase(DATA), waited_us, figures, exposed_us)
    if cpu_us is not None and queued_us is not None:
        blocked_us = making_us - cpu_us - queued_us
        figures |= {"queued": queued_us} if workers and queued_us > _STARVED * making_us else {}
        figures |= {"blocked": blocked_us} if blocked_us > _MOSTLY * making_us else {}
    wanted = _workers_wanted(stage, making_us, exposed_us)
    hidden_us = exposed_us - _HANDOVER_US * (stage.idle_us is None)  # A device works on meanwhile.
    remedy = ANY_WORKERS
    if hidden_us < _WORTH_WORKERS * exposed_us:
        remedy, hidden_us = WHOLE_BATCHES, exposed_us
    elif cpu_us is not None and "cores" in stage.about:
        cores = stage.about["cores"] / stage.about.get("local_world_size", 1)
        loop_cores = min(stage.about.get("threads", 1), cores) if stage.idle_us is None else 1
        # However many workers there are, the cores must get through all the work.
        hidden_us = min(hidden_us, stage.step_us - ((stage.step_us - exposed_us) * loop_cores + cpu_us) / cores)
        wanted = min(wanted, math.ceil(cores * making_us / max(cpu_us, 1)))
        remedy = WORKERS_THAT_COMPUTE if cpu_us > _MOSTLY * making_us else WORKERS_THAT_WAIT
        remedy = SHARDED_WORKERS if loader.get("is_iterable") else remedy
        if hidden_us < _WORTH_WORKERS * exposed_us or (workers and (queued_us or 0) > _MOSTLY * making_us):
            remedy, hidden_us = CHEAPER_LOADING, exposed_us
    return Finding(
        WAIT, remedy, in_phase(DATA), waited_us, figures | {"wanted": max(wanted, (workers or 0) + 1)}, hidden_us
    )


def slow_generator(seen: Traced) -> Iterator[Finding]:
    """No hook sees a plain generator, but the stack sampler does."""
    stage, stacks = seen.stage, seen.stacks(stretches := seen.during(OTHER))
    lines = Counter(filter(None, (next(filter(makes_batches, stack), None) for stack in stacks)))
    if lines.total() >= max(_FEWEST_SAMPLES, _MOSTLY * len(stacks)):
        waited_us = (stage.phases_us[OTHER] or 0) * lines.total() / len(stacks)
        exposed_us, frame = seen.exposed_us(stretches, waited_us), lines.most_common(1)[0][0]
        figures = {
            "share": waited_us / stage.step_us,
            "from_generator": True,
            "wanted": _workers_wanted(stage, waited_us, exposed_us),
        }
        yield Finding(
            WAIT,
            WORKERS_FOR_GENERATOR,
            on_line(frame) if stage.samples.rows else in_phase(OTHER),
            waited_us,
            figures,
            exposed_us - _HANDOVER_US,
            frame=frame,
            subject="generator",
            explains=stretches,
        )


def makes_batches(frame: Frame) -> bool:
    return frame.is_users and (frame.is_generator or frame.function == "__next__") and frame.function != "<genexpr>"


def _traced_workers(stage: Stage) -> int | None:
    """A trace from elsewhere can show that there are none, but not how many there are."""
    roles = {role for window in stage.windows for roles in window.has.sets for role in roles}
    return 0 if Role.FETCH_IN_PROCESS in roles and Role.FETCH_FROM_WORKERS not in roles else None


def _exposed_us(stage: Stage, waited_us: float) -> float:
    """The clock has the wait that a device felt, and windows are too short to overrule most of that."""
    if stage.idle_us is None:
        return waited_us
    saved = sum(saved_us(window, Change(*in_phases(window, DATA))) * window.whole_steps for window in stage.windows)
    return float(np.clip(saved / stage.traced_steps, _MOSTLY * waited_us, waited_us))


def _loading_us(stage: Stage, workers: int | None, waited_us: float) -> tuple[float, float | None, float | None]:
    """The wall time, CPU time and queued time of making a step's batches. Workers that starve a loop never idle."""
    if not workers:
        making_us = max(waited_us, (stage.host_phases_us[DATA] or 0) - restarting_us(stage))
        cpu_us = stage.counter("data_cpu_us") if workers == 0 else None
        return making_us, cpu_us and min(cpu_us, making_us), stage.counter("queued_us")
    loader, samples = stage.facts["loader"], stage.steps.samples[stage.baseline].mean()
    batches = samples / size if (size := loader.get("batch_size")) and samples > 0 else 1
    cpu_us, queued_us = loader.get("worker_cpu_us"), loader.get("worker_queued_us")
    return workers * stage.step_us, cpu_us and cpu_us * batches, queued_us and queued_us * batches


def _workers_wanted(stage: Stage, making_us: float, exposed_us: float) -> int:
    return min(math.ceil(making_us / max(stage.step_us - exposed_us, 1)) + 1, _MOST_WORKERS)
