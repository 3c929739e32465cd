"""A finding as a row of the table. Its sentences are made here, last, and nothing reads them back."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from string import Formatter
from typing import Any

from stepscope.findings.assumptions import COST_ERROR
from stepscope.findings.finding import Finding
from stepscope.tables.findings import FindingRow
from stepscope.text import counted, duration, named_ranks, percent, size

MOST_SAVED = 0.98  # Of a step.
_FORMS: dict[str, Callable[[Any], str]] = {"time": duration, "size": size, "percent": percent, "ranks": named_ranks}
_OF_ANY = ("Seen on {seen_on:ranks}.", "Seen on all {seen_on_all:n rank}.", "The figures are rank {shown_rank}'s.")


class _Figures(Formatter):
    """`{x:n step}` counts steps, `{x:if}` only needs x, and the forms above spell a number."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if value is None or value is False:
            raise KeyError
        if format_spec.startswith("n "):
            return counted(value, *format_spec[2:].split("/"))
        if isinstance(value, Finding):
            return _said([value.remedy.text] if format_spec == "fix" else value.cause.evidence, value)
        return "" if format_spec == "if" else _FORMS.get(format_spec, lambda plain: format(plain, format_spec))(value)


def row_of(finding: Finding, stage: str | None, step_us: float, steps: int) -> FindingRow:
    """With no stage, the whole job stands for its one step."""
    layer, frame, share, saving_us = finding.layer, finding.frame, finding.remedy.share, finding.saving_us
    where = (layer.name or layer.model) if layer else frame and str(frame)
    fraction = low = high = None
    if share is not None and saving_us is not None:
        ends = share.expected, share.low * (1 - COST_ERROR), share.high * (1 + COST_ERROR)
        fraction, low, high = (
            float(min(end * finding.at_stake_us / (step_us + finding.missed_us), MOST_SAVED)) for end in ends
        )
    in_a_step, run_us = None if stage is None else 1, (step_us + finding.missed_us) * steps
    return FindingRow(
        id=finding.cause.id,
        stage=stage,
        title=_said([finding.cause.title], finding),
        where=f"rank {finding.rank}" if finding.cause.blames_rank else where,
        evidence=_said(finding.cause.evidence + _OF_ANY, finding),
        fix=_said([finding.remedy.text], finding),
        rank=finding.rank,
        model=layer.model if layer else None,
        layer=layer.name if layer else None,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        cost_us=_times(finding.cost_us, in_a_step),
        saving_us=_times(saving_us, in_a_step),
        saving_fraction=_times(fraction, in_a_step),
        saving_low=_times(low, in_a_step),
        saving_high=_times(high, in_a_step),
        run_saving_us=_times(saving_us, steps),
        run_saving_low_us=_times(low, run_us),
        run_saving_high_us=_times(high, run_us),
        run_cost_us=_times(finding.cost_us, steps),
        part=finding.part,
        evidence_in=finding.exhibit.shown.value,
        evidence_names=json.dumps(finding.exhibit.names),
        trial=finding.remedy.trial,
    )


def _times(figure: float | None, factor: float | None) -> float | None:
    return None if figure is None or factor is None else float(figure * factor)


def _said(templates: Iterable[str], finding: Finding) -> str:
    """A sentence is left out where one of its figures was not measured."""
    figures, sentences = {"cost": finding.cost_us, "rank": finding.rank, **finding.figures}, []
    for template in templates:
        with suppress(KeyError):
            sentences.append(_Figures().vformat(template, (), figures))
    return " ".join(sentences)
