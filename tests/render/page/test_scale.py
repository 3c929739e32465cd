"""Long runs and many ranks."""

import shlex

import numpy as np
from playwright.sync_api import expect

from stepscope.api.output import page_of
from stepscope.format.step_log import BACKWARD, DATA, FORWARD, WARMUP
from stepscope.pipeline import job as pipeline
from stepscope.render.colours import PHASE_COLOURS
from stepscope.render.page import content
from stepscope.render.page.sheets.heat_map import heat_map_sections
from stepscope.render.page.sheets.steps import step_columns
from stepscope.tables.ranks import CollectiveRow
from stepscope.tables.stalls import SlowdownRow, StallRow
from support.browser import card, cells, choose, painted, settled, view
from support.commands import stepscope
from support.jobs import SimulatedJob, slower
from support.pages import MARKUP, clocked_steps, page_of_steps, stages_of, written

PHASES_US = [1000.0, 4000, 4000, 900, 100]


def test_thinning_keeps_spikes_and_traced_steps():
    phases = np.tile(PHASES_US, (10_007, 1))
    phases[[0, 4321, 10_006], DATA] = 1001
    section = step_columns(clocked_steps(phases, traced=[17, 18]), "train", most=100)
    assert {0, 17, 18, 4321, 10_006} <= set(section["step"])
    assert (len(section["step"]), section["stride"], section["total"]) == (102, 101, 10_007)


def test_the_heat_map_lines_up_steps_and_leaves_out_warm_up():
    whole, died = clocked_steps(np.tile(PHASES_US, (4, 1))), clocked_steps(np.tile(PHASES_US, (3, 1)) * 2, rank=1)
    whole.kind[0] = died.kind[0] = WARMUP
    (section,) = heat_map_sections(stages_of([whole, died]), [whole, died].__getitem__)
    assert section["steps"] == [1, 2, 3]
    np.testing.assert_equal(section["phases"][:, :, DATA], [[1000, 1000, 1000], [2000, 2000, np.nan]])


def test_one_spike_in_a_million_steps_shows_and_its_stall_leads_to_it(opened, tmp_path):
    phases = np.tile(PHASES_US, (1_000_000, 1))
    phases[750_001, DATA] = 21_000
    stalls = [
        StallRow(0, "train", 750_001, 30_000, 10_000, "data", MARKUP, ended=True),
        StallRow(0, "train", 1_000_000, 9e6, None, "backward", "train.py:9 in main", ended=False),
    ]
    slowdowns = [
        SlowdownRow(0, "train", 900, "step", None, None, 10_000, 15_000, 5000),
        SlowdownRow(0, "train", 900, "layer", "Net", "head", 1000, 5900, 4900),
    ]
    address = page_of_steps(tmp_path / "page.html", [clocked_steps(phases)], stalls=stalls, slowdowns=slowdowns)
    with opened(address) as page:
        answer = settled(page, "answer").inner_text()
        assert answer.index("step 1000000 had not ended") < answer.index("step 750001 took 30.0 ms")
        assert "layer head +4.90 ms" in answer
        main = view(page, "Steps")
        heights = np.array([count for count, _ in painted(main.locator(".chart"), PHASE_COLOURS["data"])])
        assert heights.max() > 15 * np.median(heights) > 0
        assert 0.73 < heights.argmax() / len(heights) < 0.77
        assert "the slowest of each 5" in main.inner_text()

        main = view(page, "Stalls")
        assert main.inner_text().count("train.py:9 in main") == 1
        assert [(row["Where"], row["Took"]) for row in cells(main)] == [(MARKUP, "30.0 ms")]
        main.get_by_role("button", name="750,001").click()
        expect(settled(page, "steps").locator("h3")).to_have_text("Step 750,001: 30.0 ms")


def test_a_straggler_stands_out_among_1024_ranks(opened, tmp_path):
    all_steps = []
    for rank in range(1024):
        phases = np.tile(PHASES_US, (20, 1))
        phases[:, FORWARD if rank == 617 else BACKWARD] += 3000
        all_steps.append(clocked_steps(phases, rank))
    with opened(page_of_steps(tmp_path / "page.html", all_steps) + "#view=ranks") as page:
        for _ in ("its band", "the rank itself"):
            chart = settled(page, "ranks").locator(".chart")
            height, top = painted(chart, "#c2490a")[325]
            assert 5 <= height < 30
            chart.click(position={"x": 325, "y": top + height / 2})
        expect(settled(page, "steps")).to_contain_text("holds this view of ranks 0\N{EN DASH}63")
        assert page.get_by_label("Rank", exact=True).input_value() == "617"


def test_own_work_stands_beside_waiting_and_a_missing_rank_is_named(opened, tmp_path):
    run = SimulatedJob(3, extra=slower([1], backward=20_000)).write_run(tmp_path / "run", world_size=4)
    job = pipeline.analyse(str(run))
    rare, frequent = (
        CollectiveRow("train", name, "0", 3, calls, 8, us, 1, 1, 1, 1)
        for name, calls, us in (("barrier", 1, 900), ("all_gather", 50, 100))
    )
    job.tables.collectives += [rare, frequent]
    with opened(written(tmp_path / "page.html", page_of(job)) + "#view=ranks") as page:
        main = settled(page, "ranks")
        assert "Rank 3 left no files." in main.text_content()
        assert [(row["Rank"], row["Own work"], row["Waiting"]) for row in cells(main)] == [
            ("rank 1", "50.6 ms", "400 µs"),
            ("rank 0", "30.6 ms", "20.4 ms"),
            ("rank 2", "30.6 ms", "20.4 ms"),
            ("rank 3", "\N{EN DASH}", "\N{EN DASH}"),
        ]
        totals = [(row["Collective"], row["In all"]) for row in cells(card(main, "Collectives"))]
        assert totals[1:] == [("all_gather", "5.00 ms"), ("barrier", "900 µs")]
        # In backward the late rank is no slower than those that wait for it.
        assert card(main, "Ranks by steps").locator("[aria-pressed=true]").text_content() != "backward"


def test_the_hint_for_a_rank_that_was_left_out_works(opened, tmp_path, monkeypatch):
    traces = SimulatedJob(3).write_traces(tmp_path / "my traces")
    monkeypatch.setattr(content, "_MOST_DETAILED_RANKS", 1)
    with opened(written(tmp_path / "first.html", page_of(pipeline.analyse(str(traces))))) as page:
        command = choose(page, "Rank", "2").locator(".empty pre").text_content()
    stepscope(*shlex.split(command)[1:], cwd=tmp_path)
    with opened((tmp_path / "page.html").as_uri() + "#view=timeline") as page:
        assert settled(page, "timeline").locator("canvas").count() == 1
        assert page.get_by_label("Rank", exact=True).input_value() == "2"


def test_a_rank_that_is_asked_for_has_its_details_however_large_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_DETAILED_RANKS", 1)
    job = pipeline.analyse(str(SimulatedJob(3).write_run(tmp_path)), rank=2)
    assert {row.rank for row in job.tables.layer_steps} == {0, 2}
