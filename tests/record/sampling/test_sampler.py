"""The sampler in real programs. Sleeps last at least their time, so figures have lower bounds and orders."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest
import torch
from torch import nn

import stepscope
from support.commands import report_json
from support.commands import stepscope as command
from support.planted import Slow, loader, mlp, rows
from support.training import learn, record, script, sgd, tensors, train


def line_of(path, mark):
    (number,) = (number for number, text in enumerate(path.read_text().splitlines(), 1) if text.endswith(f"# {mark}"))
    return number


def on_line(tables, path, mark, column="total_us", **match):
    return sum(row[column] or 0 for row in rows(tables["lines"], file=str(path), line=line_of(path, mark), **match))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    path = script(
        folder,
        """
        import time
        time.sleep(0.5)  # before torch
        import ctypes, dataclasses, torch
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        usleep, interrupted = ctypes.PyDLL(None).usleep, 0
        for epoch in range(3):
            for x in torch.utils.data.DataLoader(torch.ones(40, 8)):
                model(x).sum().backward()
                optimizer.step()
                end = time.thread_time() + 0.004
                while time.thread_time() < end: pass  # busy
                time.sleep(0.008)  # asleep
                interrupted += usleep(4000) != 0
            token = "hidden-in-code"; time.sleep(0.4)  # hidden-in-comment # after an epoch
        print(interrupted)
        """,
        head="",
    )
    began = time.time()
    done = command("run", "--name", "run", path, cwd=folder)
    run = folder / "stepscope-runs/run"
    exited = json.loads((run / "exit.json").read_text())["exited_ns"] / 1e9
    return {"path": path, "run": run, "done": done, "tables": report_json(run), "most_us": 1e6 * (exited - began)}


def test_the_parts_add_up_to_the_life_of_the_process(job):
    parts = {row["part"]: row["total_us"] for row in job["tables"]["job"]}
    assert list(parts) == ["startup", "steps", "between_steps", "shutdown", "profiler"]
    assert 0.5 * job["most_us"] < sum(parts.values()) < job["most_us"] + 20_000
    assert parts["steps"] == pytest.approx(job["tables"]["stages"][0]["total_us"])
    assert (parts["between_steps"] >= 0.8e6, parts["shutdown"] >= 0.4e6) == (True, True)
    on_lines = sum(row["total_us"] for row in job["tables"]["lines"])
    assert on_lines == pytest.approx(sum(parts.values()) - parts["profiler"], rel=1e-4)


def test_time_outside_the_steps_is_on_its_lines(job):
    tables, path = job["tables"], job["path"]
    assert on_line(tables, path, "before torch", part="startup") > 0.4e6
    assert on_line(tables, path, "after an epoch", part="between_steps") > 0.7e6
    assert on_line(tables, path, "after an epoch", part="shutdown") > 0.3e6
    assert {row["file"] for row in tables["lines"]} == {str(path), None}
    assert rows(tables["activities"], part="startup")[0]["activity"] == "imports"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a thread runs")
def test_waiting_and_computing_differ(job):
    busy, asleep = (on_line(job["tables"], job["path"], mark, "cpu_us", phase="other") for mark in ("busy", "asleep"))
    assert busy > max(2 * asleep, 0.15e6)


def test_no_system_call_is_interrupted(job):
    assert job["done"].stdout == "0\n"


def test_source_is_kept_without_its_strings_and_comments(job):
    assert 'token = "…"; time.sleep(0.4)' in [row["text"].strip() for row in job["tables"]["source"]]
    assert b"hidden-in" not in (job["run"] / "rank-0/samples.json").read_bytes()


def test_the_terminal_opens_with_the_job_and_shows_the_first_findings_source(job):
    text = job["done"].stderr
    assert "were steps" in text.split("A step takes")[0]
    assert f"{job['tables']['findings'][0]['line']} > " in text
    assert "between steps" in command("report", job["run"], "--view", "job").stdout
    assert "time.sleep(0.008)" in command("report", job["run"], "--view", "lines").stdout


def test_speedscope_gets_the_samples(job):
    exported = json.loads(command("export", job["run"], "--format", "speedscope", "-o", "-").stdout)
    whole = exported["profiles"][0]
    assert whole["name"] == "rank 0, whole job"
    assert whole["endValue"] / 1000 == pytest.approx(sum(row["total_us"] for row in job["tables"]["lines"]), rel=1e-3)
    assert {"name": f"<module> ({job['path']}:{line_of(job['path'], 'asleep')})"} in exported["shared"]["frames"]


@pytest.mark.parametrize(
    "damage", [lambda text: text[: len(text) // 2], lambda text: text.replace('"stacks":[[]', '"stacks":[[99999]')]
)
def test_damaged_samples_are_named_and_the_steps_stay(job, tmp_path, damage):
    file = shutil.copytree(job["run"], tmp_path / "run") / "rank-0/samples.json"
    file.write_text(damage(file.read_text()))
    report = stepscope.load(tmp_path / "run")
    assert (len(report.steps), len(report.lines)) == (120, 0)
    assert ["samples.json" in warning for warning in report.warnings if "no Kineto" not in warning] == [True]
    assert [row["total_us"] is None for row in report.job] == [True, False, True, True, True]


WORKERS = """
import contextlib, sys, time, torch
class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 120
    def __getitem__(self, index):
        time.sleep(0.003)  # read
        time.sleep(0.020)  # decode
        return torch.ones(8)
if __name__ == "__main__":
    import stepscope
    with stepscope.profile():
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for x in torch.utils.data.DataLoader(Photos(), 4, num_workers=2, multiprocessing_context=sys.argv[1]):
            model(x).sum().backward()
            optimizer.step()
"""


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_are_sampled_with_no_launcher(tmp_path, start, quick_start):
    path = script(tmp_path, WORKERS, head="")
    subprocess.run([sys.executable, path, start], cwd=tmp_path, check=True)
    tables = report_json(tmp_path / "stepscope-runs")
    read, decode = (on_line(tables, path, mark, process="worker", stage="train") for mark in ("read", "decode"))
    assert decode > max(2e6, 2 * read)
    assert {row["function"] for row in rows(tables["lines"], process="worker", file=str(path))} == {"__getitem__"}
    assert (tables["findings"][0]["id"], tables["findings"][0]["line"]) == ("input-bound", line_of(path, "decode"))
    assert sorted(file.name for file in tmp_path.glob("stepscope-runs/*/rank-*")) == ["rank-0"]


def test_samples_survive_kill_9(tmp_path, quick_start):
    body = """
    from pathlib import Path
    for x in loader(100_000):
        learn(x)
        time.sleep(0.05)  # rest
        if any(Path().glob("stepscope-runs/*/rank-0/samples.json")):
            os.kill(os.getpid(), signal.SIGKILL)
    """
    command("run", path := script(tmp_path, body), cwd=tmp_path, status=128 + signal.SIGKILL)
    tables = report_json(tmp_path / "stepscope-runs")
    assert on_line(tables, path, "rest", part="steps") > 0
    assert rows(tables["job"], part="shutdown")[0]["total_us"] is None


def test_backward_goes_to_the_line_that_made_its_work(tmp_path):
    layer, slow = nn.Linear(8, 8), Slow()

    def loop(_):
        optimizer = sgd(layer)
        for x in tensors(30):
            hidden = layer(x)
            for _ in range(5):
                hidden = slow(hidden)
            hidden.sum().backward()
            optimizer.step()

    dearest = rows(record(tmp_path, loop).lines, phase="backward")[0]
    assert (dearest["function"], dearest["file"].rpartition(os.sep)[2]) == ("forward", "planted.py")
    assert dearest["total_us"] > 30 * 5 * 2500


def test_a_debugger_keeps_its_hook_and_backward_stays_on_its_call(tmp_path):
    def debugger(*_):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        report = record(tmp_path, lambda _: train(mlp(), loader(60)))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert len(report.layers) > 0
    # pytest's workers are run by `python -c`, so code that an import generates counts as theirs.
    own = [row for row in rows(report.lines, phase="backward") if row["file"] != "<string>"]
    assert {row["function"] for row in own} <= {"learn", "backward", None}


def test_following_lines_changes_and_keeps_no_variable(tmp_path):
    def loop(_):
        model, matrix, freed = mlp(), torch.ones(500, 500), []
        optimizer = sgd(model)
        for x in tensors(8):
            product = matrix @ matrix
            freed.append(weakref.ref(product))
            learn(model, optimizer, x + product[0, 0])
        del product
        assert list(map(weakref.ref.__call__, freed)) == [None] * 8

    assert len(record(tmp_path, loop).steps) == 8


def test_the_switch_interval_is_the_programs_among_busy_threads_and_afterwards(tmp_path):
    interval, is_over = sys.getswitchinterval(), threading.Event()

    def spin():
        while not is_over.is_set():
            sum(range(1000))

    def stays_at(wanted):
        deadline, since = time.monotonic() + 30, time.monotonic()
        while time.monotonic() < min(deadline, since + 0.2):
            since = since if sys.getswitchinterval() == pytest.approx(wanted) else time.monotonic()
            time.sleep(0.005)
        return time.monotonic() < deadline

    with stepscope.profile(tmp_path, steps=0):
        assert min(time.sleep(0.005) or sys.getswitchinterval() for _ in range(200)) == pytest.approx(5e-5)
        (thread := threading.Thread(target=spin)).start()
        try:
            assert stays_at(interval)
        finally:
            is_over.set()
            thread.join()
        train(mlp(), tensors(2))
    assert sys.getswitchinterval() == pytest.approx(interval)


def test_an_interval_that_the_program_sets_stays(tmp_path):
    interval = sys.getswitchinterval()
    try:
        record(tmp_path, lambda _: (sys.setswitchinterval(0.002), train(mlp(), loader(20))))
        assert sys.getswitchinterval() == pytest.approx(0.002)
    finally:
        sys.setswitchinterval(interval)


def test_a_program_may_hold_every_object_that_the_collector_knows(tmp_path):
    def loop(_):
        for _ in range(5):
            everything = gc.get_objects()
            time.sleep(0.05)
            del everything
        train(mlp(), tensors(2))

    assert record(tmp_path, loop, steps=0).warnings == []


def test_a_signal_that_the_program_blocks_waits_for_it(tmp_path):
    body = """
    import os, signal, time
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    time.sleep(0.1)
    print(signal.sigwait([signal.SIGUSR1]).name)
    """
    assert command("run", script(tmp_path, body, head=""), cwd=tmp_path).stdout == "SIGUSR1\n"
