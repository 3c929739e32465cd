"""Findings for a whole job: one for each cause, with what it saves a step that waits for its slowest rank."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepscope.analysis.distributed.balance import Balance
from stepscope.findings.evidence import Job
from stepscope.findings.finding import Finding, RankFindings
from stepscope.findings.rules.job.exposed_communication import exposed_communication
from stepscope.findings.rules.job.pipeline import pipeline
from stepscope.findings.rules.job.straggler import lasting_lag, straggler
from stepscope.findings.sentences import row_of
from stepscope.tables.catalog import Tables
from stepscope.tables.findings import FindingRow
from stepscope.tables.steps import Mask

# A cause on this share of the ranks is taken to be on all, and only under a rule's threshold on the rest.
_NEARLY_ALL = 0.9
_SMALLEST_OF_THE_RUN = 0.01  # Of its longest stage.


def job_findings(tables: Tables, balances: dict[str, Balance], of_ranks: dict[int, RankFindings]) -> list[FindingRow]:
    """They are ranked by their saving over the whole run, so that those of different stages compare."""
    rows = []
    for stage, balance in balances.items():
        job = Job(stage, balance, tables, {rank: of_ranks[rank].get(stage, []) for rank in balance.ranks})
        is_pipeline = any(row.bubble_us is not None for row in tables.stages if row.stage == stage)
        late = [] if is_pipeline else [finding for finding in straggler(job) if finding.matters(balance.step_us)]
        waits = pipeline(job) if is_pipeline else exposed_communication(job)
        found = [*late, *waits, *_shared_causes(job, bool(late), len(of_ranks))]
        steps = max(pace.settled_steps for pace in balance.paces)
        rows += [
            row_of(one, stage, balance.step_us, steps)
            for one in found
            if balance.step_us and one.matters(balance.step_us)
        ]
    # A stage of a few steps, such as a sanity check, has nothing to give.
    steps_us = max((row.total_us for row in tables.stages), default=0)
    rows = [row for row in rows if row.run_saving_us is None or row.run_saving_us >= _SMALLEST_OF_THE_RUN * steps_us]
    return sorted([*rows, *_outside_steps(tables, of_ranks)], key=lambda row: -(row.run_saving_us or 0))


def _outside_steps(tables: Tables, of_ranks: dict[int, RankFindings]) -> Iterator[FindingRow]:
    """The other ranks wait for the one that has most of a cost."""
    causes: dict[object, list[Finding]] = defaultdict(list)
    for findings in of_ranks.values():
        for finding in findings.get(None, ()):
            causes[finding.cause, finding.part, finding.subject].append(finding)
    for alike in causes.values():
        shown = max(alike, key=lambda finding: finding.at_stake_us)
        seen = (
            {"seen_on_all": len(alike)} if len(alike) == len(of_ranks) else {"seen_on": [each.rank for each in alike]}
        )
        shown = replace(shown, figures={**shown.figures, **seen}) if len(of_ranks) > 1 else shown
        yield row_of(shown, None, sum(row.total_us or 0 for row in tables.job if row.rank == shown.rank), 1)


def _shared_causes(job: Job, beside_straggler: bool, ranks: int) -> Iterator[Finding]:
    balance = job.balance
    # A straggler's lead is claimed already, so other fixes are judged by the ranks that set the pace once it is mended.
    sets_pace = np.ones(len(balance.ranks), dtype=np.bool_)
    if beside_straggler and (lag := lasting_lag(job)):
        sets_pace[lag.slow] = False
    causes: dict[object, dict[int, Finding]] = defaultdict(dict)
    for rank, findings in job.findings.items():
        for finding in findings:
            causes[finding.cause, finding.subject][rank] = finding
    for by_rank in causes.values():
        has_it = np.isin(balance.ranks, list(by_rank))
        about_time = any(finding.saving_us is not None for finding in by_rank.values())
        if len(candidates := np.flatnonzero(has_it & sets_pace if about_time else has_it)):
            shown = by_rank[balance.ranks[candidates[balance.own_us[candidates].argmax()]]]
            seen: dict[str, object] = {"seen_on_all": ranks} if len(by_rank) == ranks else {"seen_on": list(by_rank)}
            figures = {**shown.figures, **seen, "shown_rank": shown.rank if len(by_rank) > 1 else None}
            yield (
                replace(shown, figures=figures, avoidable_us=_sooner_us(balance, by_rank, sets_pace))
                if ranks > 1
                else shown
            )


def _sooner_us(balance: Balance, by_rank: dict[int, Finding], sets_pace: Mask) -> float:
    """How much sooner the slowest rank is done, once every rank is rid of the cost."""
    saved = np.array([by_rank[rank].at_stake_us if rank in by_rank else 0 for rank in balance.ranks], dtype=float)
    has_it = saved > 0
    if balance.is_traced[has_it].all() and (sets_pace & balance.is_traced).any():
        sets_pace = sets_pace & balance.is_traced  # A rank with no window cannot show most causes.
    if has_it[sets_pace].mean() >= _NEARLY_ALL:
        sets_pace = sets_pace & has_it
    own, saved = balance.own_us[sets_pace], saved[sets_pace]
    if not balance.traced:
        own = np.maximum(own, own.min() + saved - saved.min())  # The clock alone takes a rank's own stops for waiting.
    # No rank saves more than its own work, whatever it counted while it waited.
    return float(own.max() - np.maximum(own - saved, 0).max())
