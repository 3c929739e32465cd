"""Runs every rule on each stage of a rank."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stepscope.analysis.device.blind_spots import is_device_untraced
from stepscope.analysis.intervals import covered, joined
from stepscope.analysis.recording import Recording
from stepscope.findings.evidence import Stage
from stepscope.findings.finding import Finding, RankFindings
from stepscope.findings.rules.compile.first_compiles import first_compiles
from stepscope.findings.rules.compile.graph_breaks import graph_break
from stepscope.findings.rules.compile.recompiles import recompilation, recompile_limits
from stepscope.findings.rules.device.allocator_churn import allocator_churn
from stepscope.findings.rules.device.blocking_copy import blocking_copy
from stepscope.findings.rules.device.full_precision import full_precision
from stepscope.findings.rules.host import cores, debug_mode, input_bound, needless_work, stops, tiny_operators
from stepscope.findings.rules.host.dense_embedding import dense_embedding
from stepscope.findings.rules.host.loader_restarts import loader_restarts
from stepscope.findings.rules.host.memory_growth import memory_growth
from stepscope.findings.rules.host.python_time import python_time
from stepscope.findings.rules.host.scalar_reads import scalar_reads
from stepscope.findings.rules.host.unfused_optimizer import unfused_optimizer
from stepscope.findings.rules.lines.dear_lines import dear_lines
from stepscope.findings.rules.lines.growth import growth
from stepscope.findings.rules.lines.outside_steps import outside_steps
from stepscope.findings.sentences import MOST_SAVED
from stepscope.findings.timeline import Timeline
from stepscope.findings.traced import Traced
from stepscope.format.notes import Frame
from stepscope.format.step_log import WARMUP
from stepscope.link.roles import Role
from stepscope.tables.catalog import Tables

_STAGE_RULES = (
    *(recompilation, stops.checkpoints, stops.collections, growth),
    *(loader_restarts, input_bound.slow_loader, cores.crowded_cores),
    *(needless_work.padding, needless_work.repeated_results),
    *(debug_mode.untraced_anomaly_detection, debug_mode.launch_blocking, debug_mode.gradients_in_evaluation),
    memory_growth,
)
# A stretch of time goes to the first of these that explains it, so causes come before their symptoms.
_WINDOW_RULES = (
    *(debug_mode.anomaly_detection, input_bound.slow_generator),
    *(needless_work.unused_gradients, needless_work.frozen_layers, needless_work.indexing_in_a_loop),
    *(dense_embedding, unfused_optimizer, allocator_churn),
    *(blocking_copy, scalar_reads, tiny_operators.loops, graph_break),
    *(tiny_operators.whole_model, python_time, full_precision),
)


def rank_findings(recording: Recording, tables: Tables) -> RankFindings:
    """Warm-up steps say nothing of the rest of a run."""
    of_compiling = *first_compiles(recording, tables), *recompile_limits(tables.compilations)
    steps, found = recording.steps, RankFindings({None: [*outside_steps(recording), *of_compiling]})
    for name in steps.stage_names:
        if (steps.kind[steps.baseline(name)] != WARMUP).any() and (stage := Stage(name, recording, tables)).step_us > 0:
            findings = [*(finding for rule in _STAGE_RULES for finding in rule(stage)), *_in_windows(stage)]
            findings += dear_lines(stage, [each for each in findings if each.matters(stage.step_us)])
            found[name] = list(_within_budget(stage, findings))
            if "untimed_device" in recording.about:
                found[name] = [replace(each, remedy=each.remedy._replace(share=None)) for each in found[name]]
    return {name: [replace(each, rank=recording.rank) for each in own] for name, own in found.items()}


def _in_windows(stage: Stage) -> Iterator[Finding]:
    """Each window is judged alone, and counts by its steps."""
    alike: dict[object, list[tuple[float, Finding]]] = defaultdict(list)
    for window in () if is_device_untraced(stage.recording, stage.name) else stage.windows:
        timeline, explained = Timeline(window), covered(window.trace, window.has(Role.COMPILING))
        for rule in _WINDOW_RULES:
            for finding in rule(seen := Traced(stage, timeline, explained)):
                if finding.matters(stage.step_us):
                    if finding.explains:
                        explained = joined(explained, finding.explains)
                        finding = replace(finding, frame=finding.frame or seen.commonest_line(finding.explains))
                    alike[finding.cause, finding.subject].append((window.whole_steps / stage.traced_steps, finding))
    for found in alike.values():
        cost_us = sum(weight * (each.cost_us or 0) for weight, each in found)
        at_stake_us = sum(weight * each.at_stake_us for weight, each in found)
        yield replace(max(found, key=lambda pair: pair[0])[1], cost_us=cost_us, avoidable_us=at_stake_us, explains=None)


def _within_budget(stage: Stage, findings: list[Finding]) -> Iterator[Finding]:
    """Together, findings save less than the step, and those on the host no more than the device stands idle."""
    step_us, idle_us = MOST_SAVED * stage.step_us, stage.step_us if stage.idle_us is None else stage.idle_us
    covered_lines: set[Frame] = set()
    for finding in findings:
        if finding.frame in covered_lines:
            continue
        left_us = (step_us if finding.cause.is_on_device else min(step_us, idle_us)) + finding.missed_us
        if finding.saving_us and finding.saving_us > left_us:
            finding = replace(finding, avoidable_us=finding.at_stake_us * left_us / finding.saving_us)
        if finding.matters(stage.step_us):
            covered_lines |= finding.covers
            spent_us = max((finding.saving_us or 0) - finding.missed_us, 0)
            step_us, idle_us = step_us - spent_us, idle_us - spent_us * (not finding.cause.is_on_device)
            yield finding
