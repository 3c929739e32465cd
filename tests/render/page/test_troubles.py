"""Hung ranks, memory that ran out, stalls, and what torch.compile did."""

from dataclasses import replace

import numpy as np

from stepscope.tables.compiled import CompilationRow
from stepscope.tables.lines import SourceRow
from stepscope.tables.memory import HeldMemoryRow, OutOfMemoryRow
from stepscope.tables.ranks import HangRow, RankRow
from stepscope.tables.stalls import StallRow
from support.browser import card, cells, choose, in_each_browser, settled, view
from support.commands import stepscope
from support.pages import clocked_steps, page_of_steps

FILE = "/home/someone/projects/a/very/long/path/" * 4 + "train.py"
SOURCE = [SourceRow(FILE, 9, "    upload(batch)")]
CRASH = """
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(2)).sum().backward()
raise ValueError
"""


def steps(rank=0):
    own = clocked_steps(np.full((20, 5), 1000.0), rank)
    return replace(own, stage_names=["train", "eval"], stage=np.repeat(np.uint8([0, 1]), 10))


def stall(stage, step, rank=0, ended=True):
    return StallRow(rank, stage, step, 9e6, 5000, "other", f"{FILE}:9 in main", ended, FILE, 9)


def test_hung_ranks_come_first_and_once_with_their_line(opened, tmp_path):
    hangs = [
        HangRow("1", 1, "absent", True, None, None, None, "train", 10, FILE, 9, "main", 9e6),
        HangRow("0", 1, "waiting", False, "all_reduce", None, None, "train", 10, FILE, 30, "main", 9e6),
    ]
    rows = {
        "stalls": [stall("train", 10, rank, ended=False) for rank in (0, 1)],
        "ranks": [RankRow(rank, "running") for rank in (0, 1)],
    }
    with opened(
        page_of_steps(tmp_path / "page.html", [steps(0), steps(1)], hangs=hangs, source=SOURCE, **rows)
    ) as page:
        assert settled(page, "answer").locator("h2").first.text_content() == "The job stopped for rank 1."
        assert page.locator(".live").text_content() == "live"
        main = view(page, "Stalls")
        assert main.locator("dd").all_inner_texts() == [
            "did not arrive, in train step 10, for 9.00 s\n\ntrain.py:9 in main",
            "waiting in all_reduce, in train step 10, for 9.00 s\n\ntrain.py:30 in main",
        ]
        assert "had not ended" not in main.text_content()
        main.get_by_role("button", name="train.py:9").click()
        assert "upload(batch)Rank 1: did not arrive" in settled(page, "source").text_content()


def test_what_was_held_when_memory_ran_out(opened, tmp_path):
    place = "train", 10, "forward", "Net", "body", FILE, 9, "cuda:0"
    error = OutOfMemoryRow(0, 0, *place, 2 * 10**9, 10**10, None, None, 10**9, 10**9, 2 * 10**9, 5 * 10**9, 10**9)
    held = [HeldMemoryRow(0, 0, "Net", "body", 10**9, 10**9, 2 * 10**9, 5 * 10**9)]
    with opened(page_of_steps(tmp_path / "page.html", [steps()], out_of_memory=[error], held_memory=held)) as page:
        for title in ("Answer", "Memory"):
            shown = card(view(page, title), "Out of memory in train step 10, in forward, in layer body of Net.")
            assert shown.locator("[data-part=activations]").text_content() == "activations5.00 GB50%"
            assert (cells(shown)[0]["Held by"], cells(shown)[0]["Optimizer state"]) == ("body", "2.00 GB")


def test_a_crash_in_the_first_step_is_not_blamed_on_the_loop(launched, tmp_path):
    (tmp_path / "train.py").write_text(CRASH)
    stepscope("run", "-o", "runs", "train.py", cwd=tmp_path, status=1)
    (written,) = tmp_path.glob("runs/*/report.html")

    def check(page):
        main = settled(page, "answer")
        assert "cut short before any step was seen to end" in card(main, "Headline").text_content()
        assert "outside any step" in card(main, "Lines").text_content()

    in_each_browser(launched, written.as_uri(), check)


def test_stalls_are_of_the_chosen_stage_and_show_their_whole_line(opened, tmp_path):
    stalls = [stall("train", 3), stall("eval", 12), stall("eval", 15)]
    with opened(
        page_of_steps(tmp_path / "page.html", [steps()], stalls=stalls, source=SOURCE) + "#view=stalls"
    ) as page:
        main = settled(page, "stalls")
        assert [row["Step"] for row in cells(main)] == ["3"]
        assert "2 stalls in eval" in main.text_content()
        assert main.locator("td.name").evaluate("cell => cell.scrollWidth <= cell.clientWidth")
        assert [row["Step"] for row in cells(choose(page, "Stage", "eval"))] == ["12", "15"]


def test_breaks_and_recompiles_are_on_their_lines_and_steps(opened, tmp_path):
    events = [
        CompilationRow(0, "train", 0, "graph_break", FILE, 9, "main", "It calls upload.", None, None, 500),
        CompilationRow(0, "train", 0, "compile", FILE, 2, "main", None, 3e6, "miss", None),
        CompilationRow(0, "train", 7, "recompile", FILE, 2, "main", "size mismatch", 1e6, "hit", None),
    ]
    with opened(page_of_steps(tmp_path / "page.html", [steps()], compilations=events, source=SOURCE)) as page:
        main = view(page, "Compiling")
        assert "1 compile, 1 recompile, 1 graph break, in 4.00 s." in main.text_content()
        assert [(row["Step"], row["Kind"], row["Line and reason"]) for row in cells(main)][::2] == [
            ("0", "graph break", "train.py:9  upload(batch)It calls upload."),
            ("7", "recompile", "train.py:2  mainsize mismatch"),
        ]
        main.get_by_role("button", name="train.py:9").click()
        settled(page, "source").get_by_role("button", name="1 recompile in step 7: size mismatch").click()
        settled(page, "compiling").locator(".marked").get_by_role("button", name="7", exact=True).click()
        assert settled(page, "steps").locator("h3").text_content() == "Step 7: 5.00 ms"
