"""The page that `stepscope run` writes."""

import re

import pytest
from playwright.sync_api import expect

from stepscope.text import duration, size
from support.browser import card, cells, choose, painted, settled, view
from support.commands import report_json, stepscope
from support.pages import MARKUP

SCRIPT = f"""
import time, torch, stepscope
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x):
        time.sleep(0.004)
        wide = self.up(x).relu()
        return self.down(wide)

password = "hunter2"  # Nor this.
model = nn.Sequential()
model.add_module({MARKUP!r}, nn.Sequential(Block(), Block(), Block()))
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(torch.ones(256 * 12, 64), batch_size=256)
for batch in loader:
    with stepscope.span('scale "é"'):
        batch = batch * 2
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
model.eval()
with torch.no_grad():
    for batch in loader:
        model(batch)
"""
SLEEP, UP = 11, 12  # Lines of the script.


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "train.py").write_text(SCRIPT, encoding="utf-8")
    done = stepscope("run", "--name", "own", "--skip", 2, "--steps", 3, "--memory", "--shapes", "train.py", cwd=folder)
    run = folder / "stepscope-runs/own"
    assert (run / "report.html").stat().st_size < 600_000
    return (run / "report.html").as_uri(), report_json(run), " ".join(done.stderr.split())


def test_the_answer_is_the_terminals_and_each_stage_has_its_own(opened, run):
    address, report, printed = run
    assert {row["stage"] for row in report["stages"]} == {"train", "eval"}
    with opened(address) as page:
        main = settled(page, "answer")
        for said in main.locator(".headline, .whole-job p > span, .evidence-text, .saving .note").all_text_contents()[
            :4
        ]:
            assert said in printed
        for row in report["stages"]:
            headline = choose(page, "Stage", row["stage"]).locator(".headline")
            expect(headline).to_contain_text(f"A step takes {duration(row['median_us'])}")
        assert "--memory --shapes" in view(page, "Run").inner_text()


def test_the_job_by_part_and_over_time(opened, run):
    address, report, _ = run
    with opened(address + "#view=job") as page:
        main = settled(page, "job")
        assert main.locator("[data-part] b").all_text_contents() == [duration(row["total_us"]) for row in report["job"]]
        assert "import time, torch" in card(main, "What each part was doing").text_content()
        start_up = [count > 0 for count, _ in painted(main.locator(".chart"), "#b9c6f2")]
        share = report["job"][0]["total_us"] / sum(row["total_us"] for row in report["job"])
        plot = main.locator(".u-over").bounding_box()
        assert sum(start_up) / plot["width"] == pytest.approx(share, abs=0.02)
        assert start_up.index(True) == pytest.approx(plot["x"] - main.locator(".chart").bounding_box()["x"], abs=2)


def test_source_has_times_in_its_margin_and_leads_to_layers_and_back(opened, run):
    address, report, _ = run
    with opened(address + "#view=source") as page:
        main = settled(page, "source")
        for stage in ("eval", "train"):
            (row,) = [
                each
                for each in report["lines"]
                if (each["line"], each["stage"], each["phase"]) == (SLEEP, stage, "forward")
            ]
            line = choose(page, "Stage", stage).locator(f"[data-line='{SLEEP}']")
            expect(line).to_contain_text(f"{duration(row['total_us'])}")
            assert line.locator(".text").text_content() == "        time.sleep(0.004)"
        assert "hunter2" not in main.text_content()
        assert "Nor this" not in main.text_content()

        main.locator(f"[data-line='{UP}']").click()
        main.locator("[data-panel]").get_by_role("button", name=f"{MARKUP}.1.up", exact=True).click()
        panel = settled(page, "layers").locator("[data-panel]")
        assert panel.locator("h2").text_content() == f"{MARKUP}.1.up"
        assert panel.locator(".one-line").all_text_contents() == [f"train.py:{UP}  wide = self.up(x).relu()"]
        panel.locator(".one-line button").click()
        assert settled(page, "source").locator("[aria-selected=true]").get_attribute("data-line") == str(UP)


def test_layers_are_summed_and_sorted_and_have_their_spread_and_calls(opened, run):
    address, report, _ = run
    ups = [row for row in report["layers"] if row["stage"] == "train" and (row["name"] or "").endswith(".up")]
    with opened(address + "#view=layers") as page:
        main = settled(page, "layers")
        (summed,) = [row for row in cells(main) if row["Layer"].startswith("up ")]
        assert (summed["Layer"], summed["Calls"]) == ("up \N{MULTIPLICATION SIGN}3 Linear", "3")
        assert summed["Backward"] == duration(sum(row["backward_us"] for row in ups))
        assert re.fullmatch(r"[\d.]+( .s)?\N{EN DASH}[\d.]+ .s", summed["Spread"])
        main.locator("[data-layer$='.up']").click()
        assert {
            row["Calls"] for row in cells(main.locator("[data-panel]")) if row["Operator"].startswith("aten::addmm")
        } == {"3"}

        main.get_by_label("Sum repeated blocks").uncheck()
        settled(page).get_by_role("button", name="Backward", exact=True).click()
        blocks = [row for row in report["layers"] if (row["stage"], row["type"]) == ("train", "Block")]
        expected = [row["name"] for row in sorted(blocks, key=lambda row: -row["backward_us"])]
        assert main.locator("[aria-level='3']").evaluate_all("rows => rows.map((row) => row.dataset.layer)") == expected


def test_spans_go_by_their_real_names(opened, run):
    with opened(run[0] + "#view=timeline") as page:
        main = settled(page, "timeline")
        for query, name, count in ((" ;.0.up ", f"{MARKUP}.0.up", "6 spans"), ("é", 'scale "é"', "3 spans")):
            main.get_by_role("searchbox").fill(query)
            page.keyboard.press("Enter")
            assert main.locator(".selection h3").text_content() == name
            assert main.locator(".toolbar [aria-live]").inner_text() == count
        assert page.locator("img").count() == 0


def test_memory_is_the_json(opened, run):
    address, report, _ = run
    (peak,) = report["memory"]
    with opened(address + "#view=memory") as page:
        main = settled(page, "memory")
        assert main.locator("[data-figure^=Peak] strong").inner_text() == size(peak["peak_bytes"])
        for label, column in (("parameters", "parameter_bytes"), ("activations", "activation_bytes")):
            assert main.locator(f"[data-part={label}] b").inner_text() == size(peak[column])
        assert {"forward", "backward", "optimizer"} <= set(main.locator(".legend span").all_text_contents())
        kept = cells(card(main, "Kept for backward"))[0]["Activations"]
        assert kept == size(max(row["activation_bytes"] or 0 for row in report["layers"]))


def test_a_cpu_has_a_measured_roof_and_no_view_asks_for_a_flag_that_was_given(opened, run):
    with opened(run[0]) as page:
        assert "(the best in this run)" in view(page, "FLOPs").text_content()
        assert "This run used no GPU." in view(page, "Device").text_content()
        assert "Nothing was compiled" in view(page, "Compiling").text_content()


def test_the_place_survives_a_reload_back_and_a_switch_of_stage(opened, run):
    with opened(run[0] + "#view=operators") as page:
        main = settled(page, "operators")
        main.get_by_role("button", name="By shape").click()
        settled(page).get_by_role("button", name="Calls").click()
        main.get_by_role("searchbox").fill("ATEN::ADDMM ")
        operators = cells(main)
        assert {row["Operator"] for row in operators} == {"aten::addmm"}
        assert {row["Operator"] for row in cells(choose(page, "Stage", "eval"))} == {"aten::addmm"}
        assert main.locator("[aria-sort=descending]").text_content() == "Calls"
        assert cells(choose(page, "Stage", "train")) == operators

        main = view(page, "Steps")
        main.locator("tbody .link").first.click()
        step = main.locator("h3").text_content()
        for key in "ww":
            page.keyboard.press(key)
        chart = page.locator(".chart")
        expect(chart).not_to_have_attribute("data-steps", "0\N{EN DASH}11")
        page.evaluate("new Promise(requestAnimationFrame)")
        zoom = chart.get_attribute("data-steps")

        def assert_steps_are_as_they_were():
            expect(settled(page, "steps").locator("h3")).to_have_text(step)
            expect(chart).to_have_attribute("data-steps", zoom)

        page.reload()
        assert_steps_are_as_they_were()
        expect(choose(page, "Stage", "eval").locator(".chart")).to_have_attribute("data-steps", "0\N{EN DASH}11")
        choose(page, "Stage", "train")
        assert_steps_are_as_they_were()
        view(page, "Run")
        page.evaluate("history.back()")
        assert_steps_are_as_they_were()
        page.evaluate("history.go(-3)")
        assert cells(settled(page, "operators")) == operators
        view(page, "Answer")
        assert cells(view(page, "Operators")) == operators


def test_the_answer_fits_a_phone(opened, run):
    with opened(run[0], viewport={"width": 375, "height": 700}) as page:
        assert settled(page, "answer").locator(".finding").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        for box in (each.bounding_box() for each in page.locator(".headline, .evidence-text, .fix, .saving").all()):
            assert box["width"] > 250
            assert box["x"] + box["width"] <= 375
