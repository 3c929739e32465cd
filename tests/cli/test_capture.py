"""One job is watched while it runs, asked for a window, left to hang, and killed."""

import json
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

import stepscope
from stepscope.format.capture import latest_request, post_request
from support.commands import STEPSCOPE
from support.commands import stepscope as call
from support.traces import TraceBuilder

JOB = """
import itertools, pathlib, threading, time, torch

def wait_for_ever():
    threading.Event().wait()

model = torch.nn.Sequential(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count():
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    time.sleep(0.02)
    if pathlib.Path("hang").exists():
        pathlib.Path("hung").write_text(str(step))
        wait_for_ever()
"""


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "job.py").write_text(JOB)
    run = folder / "runs/job"
    command = [STEPSCOPE, "run", "-o", "runs", "--name", "job", "--no-auto-trace", "job.py"]

    def windows():
        return len(list(run.glob("rank-0/[!.]*.pt.trace.json.gz")))

    with subprocess.Popen(command, cwd=folder, start_new_session=True, stderr=subprocess.DEVNULL) as job:
        try:
            eventually(lambda: windows() == 1)
            # A window is written as it ends, and the stages only every so often.
            eventually(lambda: json.loads((run / "rank-0/about.json").read_text()).get("stages"))
            wrong_stage = call("capture", run, "--stage", "trian", status=2)
            asked = call("capture", folder / "runs")
            eventually(lambda: windows() == 2)
            (folder / "hang").touch()
            live = eventually(lambda: [row for row in stepscope.load(run).stalls if "for_ever" in (row["where"] or "")])
            hung_step = int((folder / "hung").read_text())
            eventually(lambda: len(stepscope.load(run).steps) == hung_step)
            pid = json.loads((run / "rank-0/about.json").read_text())["pid"]
            os.kill(pid, signal.SIGKILL)
            job.wait(120)
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    return SimpleNamespace(run=run, asked=asked, wrong_stage=wrong_stage, live=live, hung_step=hung_step)


def test_a_capture_traces_one_more_window(killed):
    assert "train" in killed.asked.stderr
    assert sum(step["traced"] for step in stepscope.load(killed.run).steps) == 10


def test_an_unknown_stage_is_refused_with_the_known_ones(killed):
    assert "train" in killed.wrong_stage.stderr


def test_a_hang_shows_in_a_live_report_and_after_the_kill(killed):
    for row in (killed.live[0], next(iter(stepscope.load(killed.run).stalls))):
        assert (row["step"], row["ended"], row["phase"]) == (killed.hung_step, False, "other")
        assert row["where"].endswith("job.py:5 in wait_for_ever")


def test_every_ended_step_and_window_opens_after_the_kill(killed):
    report = stepscope.load(killed.run)
    assert [step["step"] for step in report.steps] == list(range(killed.hung_step))
    assert "0" in [layer["name"] for layer in report.layers]


def test_a_dead_job_cannot_be_asked(killed):
    assert "has ended" in call("capture", killed.run, status=2).stderr


def test_a_trace_cannot_be_asked(tmp_path):
    trace = TraceBuilder()
    trace.step(0, 0, 100)
    assert "not a run" in call("capture", trace.write(tmp_path / "trace.json"), status=2).stderr


@pytest.mark.parametrize("text", ["", "[]", '{"reason": "capture"}', "null"])
def test_a_spoiled_request_is_ignored(tmp_path, text):
    post_request(tmp_path, "capture", "train", 7)
    assert latest_request(tmp_path)[:3] == ("capture", "train", 7)
    (tmp_path / "capture.json").write_text(text)
    assert latest_request(tmp_path) is None
