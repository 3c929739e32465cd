"""`stepscope run`, as a user would call it. Each test that trains costs a Python's start."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import psutil
import pytest

from stepscope import load
from support.commands import STEPSCOPE, stepscope
from support.planted import assert_training, traced
from support.training import about, counts, script


def test_a_script_keeps_its_arguments_output_and_status(tmp_path):
    body = """
        os.mkdir("elsewhere"); os.chdir("elsewhere")
        for x in loader(8):
            learn(x)
        print(__name__, sys.argv[1:], input())
        raise SystemExit(7)
    """
    words = ["--skip", 2, script(tmp_path, body).name, "--steps", "9", "--", "--help", "--token", "swordfish"]
    done = stepscope("run", *words, status=7, cwd=tmp_path, input="typed")
    assert done.stdout == "__main__ ['--steps', '9', '--', '--help', '--token', 'swordfish'] typed\n"
    (page,) = tmp_path.glob("stepscope-runs/*/report.html")
    assert "forward" in done.stderr
    assert str(page.relative_to(tmp_path)) in done.stderr
    report = load(page.parent)
    assert_training(report, 8, layer="1")
    assert (traced(report), [text for text in report.warnings if "no Kineto" not in text]) == ([2, 3, 4, 5, 6], [])
    assert "swordfish" not in about(tmp_path / "stepscope-runs")["command"]


def test_a_module_that_fails_in_the_window(tmp_path):
    script(tmp_path, "for index, x in enumerate(loader(20)):\n    learn(x) if index < 7 else 1 / 0")
    done = stepscope("run", "-o", "runs", "-m", "train", status=1, cwd=tmp_path)
    assert "ZeroDivisionError" in done.stderr
    report = load(tmp_path / "runs")
    assert (counts(report), traced(report)) == ({"train": 7}, [5, 6])
    assert about(tmp_path / "runs")["ended"] == "exception"


def started(tmp_path, body, *options):
    """The program has printed a line, to say that it is ready."""
    command = [STEPSCOPE, "run", "-o", tmp_path / "runs", *options, script(tmp_path, body)]
    # A shell leaves Ctrl-C ignored in what it starts in the background.
    hear_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, preexec_fn=hear_ctrl_c)
    assert process.stdout.readline()
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_the_window_keeps_what_was_recorded(tmp_path, number):
    body = """
        for index, x in enumerate(loader(20)):
            if index == 7:
                print("ready", flush=True)
                for _ in range(2000):
                    time.sleep(0.1)
            learn(x)
    """
    with started(tmp_path, body) as process:
        process.send_signal(number)
        assert process.wait(200) == -number
    report = load(tmp_path / "runs")
    assert (counts(report), traced(report)) == ({"train": 7}, [5, 6])
    assert about(tmp_path / "runs")["ended"] == "signal"


def test_sigterm_still_ends_a_program_that_is_stuck_outside_python(tmp_path):
    body = """
        for x in loader(3):
            learn(x)
        store = torch.distributed.HashStore()
        print("ready", flush=True)
        store.wait(["never"])
    """
    with started(tmp_path, body, "--steps", "0") as process:
        time.sleep(0.5)
        process.terminate()
        assert process.wait(200) == -signal.SIGTERM
    assert counts(load(tmp_path / "runs")) == {"train": 3}


def test_ranks_record_and_their_launcher_and_workers_do_not(tmp_path):
    body = """
        class Augmented(torch.utils.data.Dataset):
            def __len__(self):
                return 12
            def __getitem__(self, _):
                return torch.nn.Linear(8, 8)(torch.ones(8)).detach()

        def work(rank):
            torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            parallel = torch.nn.parallel.DistributedDataParallel(model)
            for x in torch.utils.data.DataLoader(Augmented(), 2, num_workers=1):
                parallel(x).sum().backward()
                optimizer.step()
            torch.distributed.barrier()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    stepscope("run", "--skip", 2, "--steps", 2, "--", sys.executable, script(tmp_path, body), cwd=tmp_path)
    (run,) = (tmp_path / "stepscope-runs").iterdir()
    assert sorted(path.name for path in run.glob("rank-*")) == ["rank-0", "rank-1"]
    for rank in (0, 1):
        assert_training(load(run), 6, layer="1", rank=rank)
        assert about(run.parent, rank)["ended"] == "finished"


def test_another_python_gets_our_package_alone_and_keeps_its_sitecustomize(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("mine = True")
    body = f"""
        import importlib.util, sitecustomize, sys
        print(sitecustomize.mine, importlib.util.find_spec("numpy"), "stepscope.record.recorder" in sys.modules)
        sys.path += {[sysconfig.get_path("purelib"), str(Path(__file__).parents[1])]!r}
        from support.planted import loader, mlp
        model = mlp()
        for x in loader(3):
            model(x).sum().backward()
    """
    command = [tmp_path / "other/bin/python", script(tmp_path, body, head="")]
    done = stepscope("run", "--steps", 0, "--", *command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "own"})
    assert done.stdout == "True None False\n"
    assert counts(load(tmp_path / "stepscope-runs")) == {"train": 3}


@pytest.mark.parametrize(("code", "reason"), [("pass", "imported torch"), ("import torch", "prof.step()")])
def test_a_program_with_no_step_is_told_why(tmp_path, code, reason):
    done = stepscope("run", "--", sys.executable, "-c", code, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert reason in line
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_costs_one_line(tmp_path):
    (tmp_path / "file").touch()
    path = script(tmp_path, "for x in loader(2):\n    learn(x)\nprint('done')")
    done = stepscope("run", "--steps", 0, "-o", tmp_path / "file/runs", path)
    assert done.stdout == "done\n"
    (line,) = done.stderr.splitlines()
    assert "Cannot write" in line


def test_death_by_another_signal_is_spelled_as_a_shell_does(tmp_path):
    stepscope("run", "--", "sh", "-c", "kill -9 $$", status=137, cwd=tmp_path)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([], "Name a program"),
        (["missing.py"], "missing.py"),
        (["--", "no-such-command"], "no-such-command"),
        (["--skipp", "3", "x.py"], "--skipp"),
        (["--every", "2", "x.py"], "every"),
    ],
)
def test_a_wrong_call(tmp_path, words, named):
    done = stepscope("run", *words, status=2, cwd=tmp_path)
    assert named in done.stderr
    assert "Traceback" not in done.stderr


COUNTS_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
print("ready", flush=True)
while signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1:
    print("got one", flush=True)
"""


def test_a_signal_for_the_whole_job_reaches_the_program_once(tmp_path):
    command = [STEPSCOPE, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stdout.readline() == "ready\n"
        while not any(child.name() == "cat" for child in psutil.Process(process.pid).children()):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGUSR1)
        assert process.stdout.readline() == "got one\n"
        process.send_signal(signal.SIGUSR2)
        assert (process.stdout.read(), process.wait()) == ("", 0)
