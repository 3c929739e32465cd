"""Inputs for tests of the page, and what every page is held to."""

import io
import json

import numpy as np
from playwright.sync_api import expect

from stepscope.analysis.recording import Recording
from stepscope.analysis.time.stages import stage_rows
from stepscope.api.output import page_of, write_json
from stepscope.format.step_log import PHASES
from stepscope.pipeline.job import Job
from stepscope.pipeline.merge import Merger
from stepscope.pipeline.reduce import Request, reduce_rank
from stepscope.read.locate.source import RankSource, Source
from stepscope.render.page.content import ReportContent
from stepscope.render.page.html import report_page
from stepscope.tables.catalog import Tables
from stepscope.tables.steps import Steps
from stepscope.text import duration
from support.browser import PROGRAMS, card, in_each_browser, settled
from support.traces import TraceBuilder

MARKUP = "</script><img src=x onerror=alert(1)><!--<script><b>&amp;"


def gpu_trace(steps=3, slowed_us=0, name="aten::relu", **header):
    """Steps of 10 ms: a wait for data, two layers forward, their backward, and an update."""
    trace = TraceBuilder(**header)
    for step in range(steps):
        at, sequence = step * (10_000 + slowed_us), step * 2
        trace.step(step, at, 10_000 + slowed_us)
        trace.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at + 10, 4000)
        trace.python("nn.Module: Net_0", at + 4100, 2400 + slowed_us)
        trace.python("nn.Module: Linear_0", at + 4150, 1300 + slowed_us)
        shapes = {"shapes": [[64, 512], [512, 256]], "types": ["float", "float"]}
        trace.operator("aten::mm", at + 4200, 1200 + slowed_us, sequence=sequence, **shapes)
        trace.launch("volta_sgemm_128x64_nn", at + 4300, at + 4800, 900, call_duration=300)
        at += slowed_us
        trace.python("nn.Module: ReLU_0", at + 5550, 800)
        trace.operator(name, at + 5600, 700, sequence=sequence + 1, shapes=[[64, 256]])
        trace.launch(f"kernel of {name}", at + 5700, at + 5900, 200)
        trace.backward("ReluBackward0", at + 6600, 500, sequence + 1)
        trace.backward("MmBackward0", at + 7200, 1500, sequence)
        trace.launch("volta_sgemm_128x64_nt", at + 7300, at + 7400, 1250, tid=101)
        trace.annotation("Optimizer.step#SGD.step", at + 9000, 900)
    return trace


def clocked_steps(phases_us, rank=0, traced=()):
    count = len(phases_us)
    flags = {
        "stage": np.zeros(count, np.uint8),
        "kind": np.zeros(count, np.uint8),
        "starts_epoch": np.zeros(count, bool),
    }
    return Steps(
        rank=rank,
        stage_names=["train"],
        step=np.arange(count),
        traced=np.isin(np.arange(count), traced),
        start_ns=np.arange(count),
        samples=np.full(count, np.nan),
        phases_us=phases_us,
        host_phases_us=phases_us,
        counters={},
        **flags,
    )


def _recording(steps):
    return Recording(steps.rank, {}, [], steps, [])


def stages_of(all_steps):
    return [row for steps in all_steps for row in stage_rows(_recording(steps))]


def page_of_steps(path, all_steps, **rows):
    """Writes the page of a job with no window and these rows, and returns its address."""
    tables = Tables(stages=stages_of(all_steps), **rows)
    steps, recording = all_steps.__getitem__, lambda rank: _recording(all_steps[rank])
    return written(path, report_page(ReportContent("made up", "/runs/made up", tables, steps, recording)))


def written(path, page):
    path.write_text(page, encoding="utf-8")
    return path.as_uri()


def job_of(recording):
    """A recording that has no files, taken through the rest of the pipeline."""
    source, merger = RankSource(0, None, [], 0), Merger()
    merger.add(0, reduce_rank(Request(None, {}, 0, detailed=True), source, recording))
    return Job(
        Source("made up", "made up", [source], []),
        merger.merged(),
        {0: source},
        {},
        {0: recording.steps},
        {0: recording},
    )


def page_and_json(path, job):
    write_json(job, out := io.BytesIO())
    return written(path, page_of(job)), json.loads(out.getvalue())


def assert_same_story(page, report):
    """The headline and the findings are the JSON's, and each finding leads to a row. Returns those rows' texts."""
    main = settled(page, "answer")
    if report["stages"]:
        rank = min((not row["traced_steps"], row["rank"]) for row in report["stages"])[1]
        stages = [row for row in report["stages"] if row["rank"] == rank]
        stage = max(stages, key=lambda row: (row["stage"] == "train", row["total_us"]))
        headline = main.locator(".headline").first.text_content()
        assert headline.startswith(f"A step takes {duration(stage['median_us'])}")
        assert headline.endswith(f"{stage['bound_by'] or ''}.")
        assert card(main, "Headline").locator("[data-part] b").all_text_contents() == [
            duration(stage[f"{phase}_us"]) for phase in PHASES if stage[f"{phase}_us"] is not None
        ]
    else:
        assert "marks no steps" in main.text_content()
    for finding, shown in zip(report["findings"], main.locator(".finding").all_text_contents(), strict=True):
        saving = f"saves {duration(finding['run_saving_us'])} of the run" * (finding["run_saving_us"] is not None)
        for words in (
            finding["title"],
            finding["where"] or "",
            saving,
            finding["evidence"],
            finding["fix"].replace("`", ""),
        ):
            assert words in shown
    return [_evidence_of(page, place, finding) for place, finding in enumerate(report["findings"])]


def assert_evidence_is_marked(launched, address, report, finding, words, browsers=PROGRAMS):
    def check(page):
        marked = _evidence_of(page, report["findings"].index(finding), finding)
        assert any(words in text for text in marked), marked

    in_each_browser(launched, address, check, browsers)


def _evidence_of(page, place, finding):
    page.locator(".to-evidence").nth(place).click()
    expect(page.locator("main > .evidence")).to_contain_text(finding["title"])
    main = settled(page)
    expect(main.locator(".marked").first).to_be_in_viewport()
    if finding["rank"] is not None and (picker := page.get_by_label("Rank", exact=True)).count():
        assert picker.input_value() == str(finding["rank"])
    texts = main.locator(".marked, .selection h3").all_text_contents()
    main.get_by_role("button", name="The finding").dispatch_event("click")
    assert settled(page, "answer").locator(".finding.marked").get_attribute("data-finding") == finding["id"]
    return texts
