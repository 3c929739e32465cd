"""The page of a trace."""

import nh3
from playwright.sync_api import expect

import stepscope
from stepscope.render.colours import PHASE_COLOURS
from stepscope.text import duration, flops, how_many, percent, size
from support.browser import cells, settled, view
from support.pages import MARKUP, assert_same_story, gpu_trace, written


def figure(scope, label):
    return scope.locator(f"[data-figure='{label}'] strong")


def test_the_answer_is_the_json(opened, gpu):
    address, report = gpu
    with opened(address) as page:
        assert assert_same_story(page, report)
        for phase, colour in PHASE_COLOURS.items():
            swatch = page.locator(f"[data-part={phase}] i")
            expect(swatch).to_have_css("background-color", f"rgb{tuple(bytes.fromhex(colour[1:]))}")

        page.locator("[data-finding=input-bound] .to-evidence").click()
        rows = cells(settled(page, "steps"))
        assert {row["Step"]: (row["whole step"], row["data"]) for row in rows} == {
            str(step["step"]): (duration(step["duration_us"]), duration(step["data_us"])) for step in report["steps"]
        }
        page.evaluate("history.back()")
        settled(page, "answer")


def test_operators_sort_search_and_group_by_shape(opened, gpu):
    address, report = gpu
    with opened(address + "#view=operators") as page:
        main = settled(page, "operators")
        by_self = sorted(report["operators"], key=lambda row: -row["self_us"])
        assert [(row["Calls"], row["Self time"], row["Share"], row["In all"]) for row in cells(main)] == [
            ("1", duration(row["per_step_us"]), percent(row["per_step_us"] / 10_000), duration(row["total_us"]))
            for row in by_self
        ]
        main.get_by_role("button", name="Self time").click()
        assert cells(main)[0]["Self time"] == duration(by_self[-1]["per_step_us"])

        page.keyboard.press("/")
        page.keyboard.type("ATEN::MM")
        assert [row["Operator"] for row in cells(main)] == ["aten::mm"]
        main.get_by_role("button", name="By shape").click()
        expect(main.get_by_role("button", name="By shape")).to_be_focused()
        assert [row["Shapes"] for row in cells(settled(page))] == ["[[64, 512], [512, 256]]"]

        main.get_by_role("searchbox").fill("")
        main.get_by_role("button", name="Kernels").click()
        assert {row["Kernel"]: row["In all"] for row in cells(settled(page))} == {
            row["name"]: duration(row["total_us"]) for row in report["kernels"]
        }


def test_layers_fold_and_show_what_they_ran(opened, gpu):
    address, report = gpu
    with opened(address + "#view=layers") as page:
        main = settled(page, "layers")
        tree, panel = main.get_by_role("treegrid"), main.locator("[data-panel]")
        for side, suffix in (("Host time", "_us"), ("Device time", "_device_us")):
            main.get_by_role("button", name=side).click()
            settled(page)
            for row in (row for row in report["layers"] if row["name"]):
                shown = tree.locator(f"[data-layer='{row['name']}'] .meter").all_inner_texts()
                assert shown == [duration(row[f"forward{suffix}"]), duration(row[f"backward{suffix}"])]

        main.get_by_role("button", name="Linear_0, backward").click()
        assert panel.locator("h2").inner_text() == "Linear_0"
        assert "aten::mmforward [[64, 512], [512, 256]]" in panel.text_content()
        assert "volta_sgemm_128x64_nt" in panel.text_content()
        assert "ReluBackward0" not in panel.text_content()
        expect(panel.locator(".chart")).to_have_attribute("data-steps", "0\N{EN DASH}2")

        tree.locator("[aria-selected=true]").focus()
        for key, children in (("ArrowLeft", 2), ("ArrowLeft", 0), ("ArrowRight", 2)):
            page.keyboard.press(key)
            assert tree.locator("[aria-level='2']").count() == children
        main.get_by_role("searchbox").fill(" relu")
        assert tree.locator("[aria-level='2']").get_attribute("data-layer") == "ReLU_0"

        main.get_by_role("button", name="ReLU_0, forward").dispatch_event("click", {"detail": 2})  # A double click.
        expect(main.get_by_role("button", name="Linear_0, forward")).to_have_count(0)


def test_the_device_and_flops_are_the_json(opened, gpu):
    address, report = gpu
    (device,), (utilisation,) = report["devices"], report["utilisation"]
    with opened(address) as page:
        main = view(page, "Device")
        assert figure(main, "Kernels").inner_text() == str(device["kernel_count"])
        for part, column in (("compute", "compute_us"), ("loading data", "idle_data_us")):
            assert main.locator(f"[data-part='{part}'] b").inner_text() == duration(device[column])
        main = view(page, "FLOPs")
        assert f"{flops(utilisation['flops'])} a step" in main.text_content()
        assert f"{utilisation['utilisation']:.1%} of the peak" in main.text_content()
        assert main.locator(".chart canvas").bounding_box()["width"] > 1000
        assert len(cells(main)) == len(report["roofline"]) > 0


def test_markup_stays_text_in_every_view_and_theme(opened, gpu):
    with opened(gpu[0]) as page:
        settled(page, "answer")
        grounds, seen = set(), set()
        for _ in range(2):
            grounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
            for title in page.get_by_role("navigation").get_by_role("button").all_inner_texts():
                if MARKUP in view(page, title).text_content():
                    seen.add(title)
                assert page.locator("img").count() == 0
            page.get_by_role("button", name="Switch between light and dark").click()
        assert len(grounds) == 2
        assert {"Answer", "Layers", "Operators", "Device"} <= seen


def test_an_empty_view_of_a_trace_names_torchs_option(opened, gpu):
    with opened(gpu[0]) as page:
        settled(page, "answer")
        page.keyboard.press("0")
        assert "profile_memory=True" in settled(page, "memory").inner_text()
        assert "A trace from elsewhere" in view(page, "Source").inner_text()


def test_numbers_read_as_in_the_terminal(opened, gpu):
    values = [
        0,
        0.125,
        0.375,
        2.25,
        2.675,
        9.995,
        12.25,
        99.95,
        100.5,
        101.5,
        999.5,
        1125,
        59.98e6,
        61e6,
        4e9,
        3e13,
        -1500,
    ]
    with opened(gpu[0]) as page:
        shown = page.evaluate(
            """async (values) => {
                const { duration, size, percent, flops, howMany } = await import("stepscope/lib/format.js");
                const forms = [duration, size, percent, flops, (value) => howMany(Math.abs(value))];
                return values.map((value) => forms.map((form) => form(value)));
            }""",
            values,
        )
    assert shown == [
        [duration(value), size(value), percent(value), flops(value), how_many(abs(value))] for value in values
    ]


def test_a_notebook_shows_the_page_or_if_it_is_not_trusted_the_text(opened, tmp_path):
    report = stepscope.load(gpu_trace(name=MARKUP).write(tmp_path / "a.json"))
    cell = report._repr_html_()
    with opened(written(tmp_path / "trusted.html", "<meta charset=utf-8>" + cell)) as page:
        frame = page.frame_locator("iframe")
        expect(settled(frame, "answer").locator(".headline")).to_contain_text("A step takes 10.0 ms")
        assert view(frame, "FLOPs").locator(".chart canvas").count() == 1
        expect(page.locator("pre")).to_be_hidden()
    with opened(written(tmp_path / "untrusted.html", "<meta charset=utf-8>" + nh3.clean(cell))) as page:
        assert repr(report) in page.locator("body").inner_text()
