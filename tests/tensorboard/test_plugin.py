"""The tab, in a real TensorBoard."""

import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import torch
from playwright.sync_api import expect

import stepscope
from stepscope.text import duration
from support.browser import cells, in_each_browser, settled, view
from support.commands import report_json
from support.jobs import SimulatedJob, slower
from support.pages import MARKUP, gpu_trace
from support.servers import BUCKET, needs_s3
from support.tensorboard_server import served_json, tensorboard_server


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("board") / "logs"
    gpu_trace(name=MARKUP).write(logdir / "gpu/<b>.pt.trace.json.gz")
    gpu_trace().write(logdir.parent / "outside.pt.trace.json")
    (logdir / "bad.pt.trace.json").write_text("not a trace")
    with tensorboard_server(logdir) as address:
        served_json(f"{address}/data/plugins_listing", lambda plugins: plugins["stepscope"]["enabled"])
        yield address + "/", logdir


def choose(page, name):
    tab = page.frame_locator("iframe[src*='name=stepscope']")
    tab.get_by_label("Run or trace").select_option(name)
    return tab


def train(steps, end_step):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
        end_step()


def test_a_bad_file_spoils_nothing_else(opened, board):
    address, logdir = board
    report = report_json(logdir / "gpu")
    with opened(address + "#stepscope", allowed_error="422") as page:
        tab = choose(page, "bad.pt.trace.json")
        expect(tab.locator("main")).to_contain_text("bad.pt.trace.json cannot be shown")
        choose(page, "gpu/<b>.pt.trace.json.gz")
        expect(settled(tab, "answer").locator(".headline")).to_contain_text(duration(report["stages"][0]["median_us"]))
        assert [row["In all"] for row in cells(view(tab, "Operators"))] == [
            duration(row["total_us"]) for row in report["operators"]
        ]
        assert view(tab, "FLOPs").locator(".chart canvas").count() == 1
        view(tab, "Timeline").get_by_role("searchbox").fill("<img")
        page.keyboard.press("Enter")
        assert tab.locator(".selection h3").text_content() == MARKUP
        assert tab.locator("img").count() == 0


def test_new_runs_and_traces_appear_while_it_is_open(opened, board, tmp_path):
    address, logdir, own = *board, tmp_path.name
    with opened(address + "#stepscope", allowed_error="422") as page:
        tab = choose(page, "gpu/<b>.pt.trace.json.gz")
        handler = torch.profiler.tensorboard_trace_handler(str(logdir / own / "torch"))
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=0, warmup=1, active=2), on_trace_ready=handler
        ) as profiler:
            train(3, profiler.step)
        with stepscope.profile(logdir / own, name="ours", skip=1, steps=2) as profiler:
            train(8, profiler.step)
            choose(page, f"{own}/ours")
            expect(tab.locator(".live")).to_be_visible()

        tab.get_by_role("button", name="Show the newest steps").click()
        expect(view(tab, "Steps")).to_contain_text("8 in all")
        expect(tab.locator(".live")).to_have_count(0)
        assert view(tab, "Layers").locator("[data-layer='0']").count() == 1

        choose(page, f"{own}/torch/{next((logdir / own / 'torch').iterdir()).name}")
        expect(view(tab, "Steps")).to_contain_text("2 in all")

        choose(page, "gpu/<b>.pt.trace.json.gz")
        expect(view(tab, "Steps")).to_contain_text("3 in all")


def test_what_is_shown_can_be_brought_up_to_date(opened, board):
    address, logdir = board
    gpu_trace(steps=4).write(logdir / "live.pt.trace.json")
    with opened(address + "#stepscope", allowed_error="422") as page:
        tab = choose(page, "live.pt.trace.json")
        expect(view(tab, "Steps")).to_contain_text("4 in all")
        gpu_trace(steps=6).write(logdir.parent / "draft").replace(logdir / "live.pt.trace.json")
        tab.get_by_role("button", name="Show the newest steps").click()
        expect(settled(tab, "steps")).to_contain_text("6 in all")


def test_a_reload_and_back_keep_the_run_and_the_place(opened, board):
    address, logdir = board
    SimulatedJob(2).write_traces(logdir / "job")
    (logdir / "job/checkpoints").mkdir(exist_ok=True)
    with opened(address + "#stepscope", allowed_error="422") as page:
        tab = choose(page, "job/")
        assert len(cells(view(tab, "Ranks"))) == 2
        choose(page, "gpu/<b>.pt.trace.json.gz")
        expect(tab.get_by_label("Rank", exact=True)).to_have_count(0)
        view(tab, "Operators").get_by_role("searchbox").fill("aten::mm")
        page.reload()
        assert [row["Operator"] for row in cells(settled(tab, "operators"))] == ["aten::mm"]
        expect(tab.get_by_label("Run or trace")).to_have_value("gpu/<b>.pt.trace.json.gz")
        page.evaluate("history.go(-2)")
        assert len(cells(settled(tab, "ranks"))) == 2


@needs_s3
def test_a_log_folder_in_object_storage(launched, s3, tmp_path):
    run = SimulatedJob(2, extra=slower([1], forward=20_000)).write_run(tmp_path / "run")
    report = report_json(run)

    def check(page):
        tab = choose(page, "exp/run")
        expect(settled(tab, "answer").locator(".finding")).to_contain_text(report["findings"][0]["evidence"])
        assert view(tab, "Timeline").locator("canvas").count() == 1

    s3.files.put(str(run), f"{BUCKET}/board/exp/run", recursive=True)
    with tensorboard_server(f"s3://{BUCKET}/board", env=s3.environment) as address:
        served_json(f"{address}/data/plugins_listing", lambda plugins: plugins["stepscope"]["enabled"])
        in_each_browser(launched, f"{address}/#stepscope", check)


def test_nothing_is_served_from_outside_the_folder(board):
    address, logdir = board

    def status(**query):
        try:
            with build_opener(ProxyHandler({})).open(
                f"{address}data/plugin/stepscope/part?{urlencode(query)}"
            ) as reply:
                return reply.status
        except HTTPError as error:
            return error.code

    assert status(profile="gpu/<b>.pt.trace.json.gz", name="frame") == 200
    assert status(profile="gpu/<b>.pt.trace.json.gz", name="layers-7") == 404
    for name in ("../outside.pt.trace.json", logdir.parent / "outside.pt.trace.json", ""):
        assert status(profile=name, name="frame") == 404


def test_loading_the_plugin_imports_nothing_heavy():
    code = (
        "import sys, stepscope.tensorboard.plugin; print({'torch', 'duckdb', 'pygments', 'msgspec'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
