"""Other people's traces and programs: the page says what the JSON says, and can back it up."""

import json
import multiprocessing
import sys

import pytest

from stepscope.pipeline.job import analyse
from stepscope.render.colours import PHASE_COLOURS
from stepscope.text import duration
from support.browser import card, cells, in_each_browser, painted, settled
from support.commands import stepscope
from support.mistakes import record_script
from support.pages import assert_same_story, page_and_json
from support.shared import REAL, SHARED, needs_shared

pytestmark = needs_shared
TRACES = sorted(path.name for path in REAL.glob("*/") if path.is_dir() and path.name != "licences")
TRUTH = SHARED / "workloads/truth.json"
WORKLOADS = json.loads(TRUTH.read_text()) if TRUTH.exists() else {}


def real_page(tmp_path, name):
    return page_and_json(tmp_path / "page.html", analyse(str(REAL / name)))


@pytest.mark.parametrize("name", TRACES)
def test_a_real_trace(launched, tmp_path, name):
    address, report = real_page(tmp_path, name)

    def check(page):
        shown = dict(zip((row["id"] for row in report["findings"]), assert_same_story(page, report), strict=True))
        assert "full-precision" not in shown or any("convolution" in row for row in shown["full-precision"])

    in_each_browser(launched, address, check)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload(launched, tmp_path, name):
    ranks, program = WORKLOADS[name]["ranks"], [SHARED / "workloads" / name, "--steps", 10]
    if ranks > 1:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks]
        stepscope("run", "-o", tmp_path, "--skip", 3, "--steps", 3, "--", *torchrun, *program, cwd=tmp_path)
    else:
        # Each then starts with torch imported, which is half of its time.
        server = multiprocessing.get_context("forkserver")
        server.set_forkserver_preload(["torch._dynamo", "stepscope.record.profile"])
        (process := server.Process(target=record_script, args=(tmp_path, *program))).start()
        process.join()
        assert process.exitcode == 0
    address, report = page_and_json(tmp_path / "page.html", analyse(str(tmp_path)))
    assert report["findings"] or WORKLOADS[name]["finding"] is None
    in_each_browser(launched, address, lambda page: assert_same_story(page, report))


def test_a_device_that_idles_with_work_queued_says_so(opened, tmp_path):
    address, report = real_page(tmp_path, "a100-compile-graphs")
    with opened(address + "#view=device") as page:
        main = settled(page, "device")
        queued = main.locator("[data-part='idle with work in its queue'] b").text_content()
        assert queued == duration(report["devices"][0]["idle_queued_us"]) == "790 ms"
        assert "so not waiting for the host" in main.text_content()


def test_the_memory_curve_has_the_phases_that_allocate_nothing(opened, tmp_path):
    with opened(real_page(tmp_path, "v100-nccl-memory")[0] + "#view=memory") as page:
        chart = settled(page, "memory").locator(".chart")
        widths = {name: sum(count > 50 for count, _ in painted(chart, each)) for name, each in PHASE_COLOURS.items()}
        shares = [widths[name] / sum(widths.values()) for name in ("forward", "backward", "optimizer")]
        assert shares == pytest.approx([60.1 / 336.3, 248.0 / 336.3, 22.4 / 336.3], abs=0.01)


def test_the_roofline_has_the_convolutions_of_an_old_trace(opened, tmp_path):
    address, report = real_page(tmp_path, "resnet50-workers0")
    assert report["utilisation"][0]["flops"] == 32 * 24_299_077_632  # What FlopCounterMode gives for ResNet-50.
    with opened(address + "#view=flops") as page:
        main = settled(page, "flops")
        assert "The roof is 125 TFLOP/s (the peak) and 900 GB/s" in main.text_content()
        first = cells(card(main, "Operators by shape"))[0]
        assert (first["#"], first["Operator"], first["Of the roof"]) == ("1", "aten::cudnn_convolution_backward", "7%")
