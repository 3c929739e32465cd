import shlex

import pytest
from playwright.sync_api import expect

from stepscope.api.output import page_of
from stepscope.link.link import link
from stepscope.pipeline.job import analyse
from stepscope.render.page import content
from stepscope.render.page.sheets.timeline import timeline_sections
from support.browser import settled, view
from support.commands import stepscope
from support.pages import MARKUP, gpu_trace
from support.servers import wait_for
from support.traces import TraceBuilder

GUTTER = 132
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def stretch(page):
    page.evaluate(NEXT_FRAME)
    return [float(page.locator("canvas").get_attribute(f"data-{end}")) for end in ("from", "to")]


def facts(main):
    return dict(zip(*(main.locator(f".selection {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def spans(section, track):
    starts = section["gap"].cumsum()
    return [
        (section["names"][section["name"][span]], starts[span] / 1000, section["length"][span] / 1000)
        for span in range(len(starts))
        if section["tracks"][section["track"][span]]["name"] == track
    ]


def test_layers_have_a_span_for_each_pass(tmp_path):
    (section,) = timeline_sections([link(gpu_trace(steps=1).read(tmp_path))], 1000)
    assert spans(section, "Layers") == [
        ("Net", 4100, 2400),
        ("Linear_0", 4150, 1300),
        ("ReLU_0", 5550, 800),
        ("Net", 6600, 2100),
        ("ReLU_0", 6600, 500),
        ("Linear_0", 7200, 1500),
    ]
    assert spans(section, "GPU 0 stream 7")[0] == ("volta_sgemm_128x64_nn", 4800, 900)


def test_past_the_limit_the_steps_around_the_slowest_stay(tmp_path):
    trace = TraceBuilder()
    for step in range(10):
        trace.step(step, step * 1000, 990 if step == 6 else 900)
        for operator in range(9):
            trace.operator("aten::add", step * 1000 + operator * 50 + 1, 10)
    window = link(trace.read(tmp_path))
    first, second = timeline_sections([window, window], 35)
    assert (first["kept_steps"], first["kept"], first["is_split"]) == ([5, 6, 7], 30, False)
    assert "gap" not in second
    (part,) = timeline_sections([window], 4)
    assert (part["kept_steps"], part["kept"], part["is_split"]) == ([6], 4, True)


def test_times_past_four_seconds_stay_exact(tmp_path):
    trace = TraceBuilder()
    trace.operator("first", 0, 5_000_000.001)
    trace.operator("second", 9_000_000.002, 1)
    (section,) = timeline_sections([link(trace.read(tmp_path))], 10)
    assert spans(section, "Thread 100") == [("first", 0, 5_000_000.001), ("second", 9_000_000.002, 1)]


def test_the_page_says_which_steps_it_kept(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MOST_SPANS", 30)
    (tmp_path / "page.html").write_text(page_of(analyse(str(gpu_trace(5).write(tmp_path / "a.json")))), "utf-8")
    with opened((tmp_path / "page.html").as_uri() + "#view=timeline") as page:
        assert "It keeps step 0 of steps 0\N{EN DASH}4" in settled(page, "timeline").inner_text()
        stepscope(*shlex.split(page.locator("main code").text_content())[1:], cwd=tmp_path)
    assert (tmp_path / "timeline.json.gz").exists()


def test_zoom_and_pan_by_key_and_mouse(opened, gpu):
    with opened(gpu[0] + "#view=timeline") as page:
        box = settled(page, "timeline").locator("canvas").bounding_box()
        assert stretch(page) == [0, 30e6]
        for key, expected in (
            ("w", [3.75e6, 26.25e6]),
            ("d", [6e6, 28.5e6]),
            ("a", [3.75e6, 26.25e6]),
            ("s", [0, 30e6]),
        ):
            page.keyboard.press(key)
            assert stretch(page) == pytest.approx(expected)

        x, y = box["x"] + GUTTER + (box["width"] - GUTTER) / 4, box["y"] + 200
        page.mouse.move(x, y)
        page.mouse.wheel(0, -600)
        expect(page.locator("canvas")).not_to_have_attribute("data-from", "0")
        start, end = stretch(page)
        assert start + (end - start) / 4 == pytest.approx(7.5e6, rel=0.01)
        page.mouse.down()
        page.mouse.move(x - 100, y)
        page.mouse.up()
        assert stretch(page)[0] - start == pytest.approx((end - start) * 100 / (box["width"] - GUTTER), rel=0.02)


def test_a_click_and_a_search_lead_to_details_and_launches(opened, gpu):
    with opened(gpu[0] + "#view=timeline") as page:
        main = settled(page, "timeline")
        canvas, name = main.locator("canvas"), main.locator(".selection h3")
        canvas.click(position={"x": canvas.bounding_box()["width"] * 0.55, "y": 36})
        assert (name.inner_text(), facts(main)["Duration"]) == ("step 1", "10.0 ms")
        page.keyboard.press("ArrowRight")
        assert name.inner_text() == "step 2"

        main.get_by_role("searchbox").fill("64_NN")
        expect(main.get_by_text("3 spans")).to_be_visible()
        page.keyboard.press("Enter")
        shown = facts(main)
        assert (shown["Duration"], shown["Phase"], shown["Layer"]) == ("900 µs", "forward", "Linear_0")
        assert shown["Launched by"] == "cudaLaunchKernel (300 µs), 500 µs earlier"
        main.get_by_role("button", name="cudaLaunchKernel").click()
        assert facts(main)["Launched"] == "volta_sgemm_128x64_nn (900 µs)"
        expect(canvas).to_be_focused()

        main.get_by_role("searchbox").fill("</script>")
        page.keyboard.press("Enter")
        assert name.text_content() == MARKUP
        assert page.locator("img").count() == 0


def test_the_critical_path_can_be_lit(opened, gpu):
    with opened(gpu[0] + "#view=timeline") as page:
        main = settled(page, "timeline")
        picture = main.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        main.get_by_label("Critical path").check()
        page.evaluate(NEXT_FRAME)
        assert main.locator("canvas").evaluate("canvas => canvas.toDataURL()") != picture
        # The host never waits for this device, so its operators are on the path and the kernels are not.
        for query, lit in (("aten::mm", "3 spans"), ("64_nn", "0 spans")):
            main.get_by_role("searchbox").fill(query)
            assert main.locator(".toolbar [aria-live]").inner_text() == lit


def test_it_keeps_its_place(opened, gpu):
    with opened(gpu[0] + "#view=timeline", viewport={"width": 1280, "height": 500}) as page:
        main = settled(page, "timeline")
        main.get_by_role("searchbox").fill("64_nt ")
        page.keyboard.press("Enter")

        def place():
            shown = settled(page, "timeline")
            return stretch(page), facts(shown), shown.locator(".toolbar [aria-live]").inner_text()

        before = place()
        assert (before[1]["Duration"], before[2]) == ("1.25 ms", "3 spans")
        page.reload()
        assert place() == before
        page.get_by_role("button", name="Switch between light and dark").click()
        assert place() == before
        main.get_by_role("button", name="Linear_0").click()
        settled(page, "layers")
        page.evaluate("history.back()")
        assert place() == before
        view(page, "Run")
        view(page, "Timeline")
        assert place() == before


def test_the_address_catches_up_with_a_long_drag(opened, gpu):
    with opened(gpu[0] + "#view=timeline") as page:
        settled(page, "timeline")
        page.evaluate("""() => {
            for (const key of "wwww" + "ad".repeat(300) + "d") {
                document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
            }
        }""")
        start, _ = stretch(page)
        wait_for(lambda: f"zoom={int(start)}" in page.evaluate("location.hash"))
        page.reload()
        settled(page, "timeline")
        assert stretch(page)[0] == pytest.approx(start)
