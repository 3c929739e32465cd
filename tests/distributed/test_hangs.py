import contextlib
import os
import pickle
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stepscope as api
from stepscope.analysis.distributed.hangs import Position, hang_rows
from stepscope.read.plain_pickle import plain_data
from support.commands import STEPSCOPE, stepscope

pytestmark = pytest.mark.usefixtures("quick_start")
PROGRAM = Path(__file__).with_name("four_ranks.py")
needs_flight = pytest.mark.skipif(
    not hasattr(torch._C._distributed_c10d, "_dump_fr_trace"), reason="this torch has no flight recorder for gloo"
)


def line(mark):
    return next(n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if text.endswith(f"# {mark}"))


def places(out):
    return [(row["ranks"], row["state"], row["is_cause"], row["line"]) for row in api.load(out).hangs]


@contextlib.contextmanager
def stopped_job(out, fault, is_settled):
    """Gives a way to signal all of it, once it has ended or its report has settled."""

    def send(number):
        ranks = psutil.Process(job.pid).children(recursive=True) if job.poll() is None else []
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, number)
        job.wait()
        while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in ranks):
            time.sleep(0.1)

    words = [STEPSCOPE, "run", "-o", out, "--steps", "0", PROGRAM, "faulty", fault]
    with subprocess.Popen(words, start_new_session=True, stderr=subprocess.DEVNULL) as job:
        try:
            deadline = time.monotonic() + 120
            while job.poll() is None and time.monotonic() < deadline:
                time.sleep(1)
                with contextlib.suppress(api.StepscopeError):
                    if is_settled(places(out)):
                        break
            yield send
        finally:
            send(signal.SIGKILL)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_sleep_is_named_while_the_job_hangs_and_after_it_is_killed(tmp_path, ending):
    expected = [("2", "absent", True, line("sleeps")), ("0-1, 3", "waiting", False, line("the metric"))]
    with stopped_job(tmp_path, "sleeps", expected.__eq__) as send:
        assert places(tmp_path) == expected
        send(ending)
    assert places(tmp_path) == expected
    text = stepscope("report", tmp_path).stdout
    assert "The job stopped for rank 2." in text
    assert "waiting in all_reduce" in text


def test_a_hang_before_the_first_step(tmp_path):
    expected = [("2", "absent", True, line("is-late-to-start")), ("0-1, 3", "waiting", False, line("the model"))]
    with stopped_job(tmp_path, "is-late-to-start", expected.__eq__):
        assert places(tmp_path) == expected


@needs_flight
@pytest.mark.parametrize(("fault", "mark"), [("skips", "backward"), ("broadcasts",) * 2, ("resizes",) * 2])
def test_another_collective_or_another_shape(tmp_path, fault, mark):
    """gloo aborts a rank that is sent more than it expects, so some of the others may have died."""
    guilty, others = ("2", "mismatched", True, line(mark)), ("waiting", False, line("the metric"))
    with stopped_job(tmp_path, fault, lambda found: found[:1] == [guilty] and found[-1][1:] == others):
        found = places(tmp_path)
    assert (found[0], found[-1][1:]) == (guilty, others)
    assert not any(is_cause for _, _, is_cause, _ in found[1:])


@pytest.mark.parametrize(("fault", "state"), [("dies", "died"), ("raises", "failed")])
def test_a_rank_that_is_gone(tmp_path, fault, state):
    with stopped_job(tmp_path, fault, lambda _: False):
        first, *others = places(tmp_path)
    assert first == ("2", state, True, line(fault))
    assert {(state, is_cause) for _, state, is_cause, _ in others} == {("waiting", False)}


def entry(number, name="all_reduce", retired=True, group="0", at=7):
    frames = [{"filename": "/env/site-packages/torch/a.py", "line": 1, "name": name}]
    return {
        "process_group": (group, "tp" if group != "0" else "default_pg"),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "state": "completed" if retired else "started",
        "retired": retired,
        "input_sizes": [[4, 8]],
        "input_dtypes": ["BFloat16"],
        "frames": [*frames, {"filename": "/job/train.py", "line": at, "name": "step"}],
    }


def dumps(folder, world, by_rank):
    for rank, entries in by_rank.items():
        dump = {"entries": entries, "pg_config": {"0": {"ranks": str(list(range(world)))}}}
        (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(dump, protocol=2))
    return places(folder)


def test_torchs_own_dumps_name_a_rank_that_left_none(tmp_path):
    stuck = [entry(1), entry(2, retired=False)]
    expected = [("2", "missing", True, None), ("0-1, 3", "waiting", False, 7)]
    assert dumps(tmp_path, 4, dict.fromkeys([0, 1, 3], stuck)) == expected
    assert "all_reduce of bfloat16[4, 8]" in stepscope("report", tmp_path).stdout


def test_a_rank_that_waits_in_another_group_is_not_the_cause(tmp_path):
    ranks = {0: [entry(1), entry(2, retired=False)], 2: [entry(1), entry(1, group="5")]}
    ranks[1] = [entry(1), entry(1, group="5"), entry(2, retired=False, group="5", at=9)]
    assert [row[:3] for row in dumps(tmp_path, 3, ranks)] == [
        ("2", "absent", True),
        ("0", "waiting", False),
        ("1", "waiting", False),
    ]


def test_of_two_ranks_that_differ_neither_is_blamed(tmp_path):
    ranks = {0: [entry(1, retired=False)], 1: [entry(1, "broadcast", retired=False, at=9)]}
    assert dumps(tmp_path, 2, ranks) == [("0", "mismatched", False, 7), ("1", "mismatched", False, 9)]


def test_dumps_of_a_healthy_job_show_no_hang(tmp_path):
    assert dumps(tmp_path, 2, {0: [entry(1)], 1: [entry(1), entry(2)]}) == []


def test_a_dump_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "nccl_trace_rank_0").write_bytes(pickle.dumps({"entries": [Trap()]}, protocol=2))
    assert "more than plain data" in stepscope("report", tmp_path, status=2).stderr
    assert not (tmp_path / "sprung").exists()


LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.text() | st.floats(allow_nan=False)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)), st.data())
def test_plain_data_is_read_and_a_cut_is_refused(value, data):
    content = pickle.dumps([value, value], protocol=data.draw(st.sampled_from([2, 4])))
    assert plain_data(content) == [value, value]
    with pytest.raises(ValueError):
        plain_data(content[: data.draw(st.integers(0, len(content) - 1))])


def test_a_healthy_job_that_is_stopped_has_no_hang():
    seen = {
        "seen_ns": 0,
        "stage": "train",
        "step": 9,
        "phase": "backward",
        "stack": [],
        "still_us": 1e4,
        "usual_us": 1e5,
    }
    ranks = {
        0: Position("signal", seen | {"error": None}, None),
        1: Position("exception", seen | {"error": "peer"}, None),
    }
    assert hang_rows(ranks) == []
    ranks[0] = ranks[0]._replace(status="finished")
    assert [(row.state, row.is_cause) for row in hang_rows(ranks)] == [("ended", True), ("waiting", False)]
