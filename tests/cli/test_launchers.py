"""Real training on two gloo processes, under each launcher."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import STEPSCOPE, report_json, stepscope
from support.servers import BUCKET, HOST, S3, free_ports, needs_s3

pytestmark = pytest.mark.usefixtures("quick_start")
SCRIPT = Path(__file__).parents[1] / "support/distributed_training.py"
DELAY_US, STEPS = 150_000, 16
WINDOW = ("--skip", 3, "--steps", 6)


def torchrun(mode):
    meeting = (f"--master-addr={HOST}", f"--master-port={free_ports(1)[0]}")
    return "--", sys.executable, "-m", "torch.distributed.run", *meeting, "--nproc-per-node=2", SCRIPT, mode


def assert_rank_1_is_the_straggler(tables):
    assert [(row["rank"], row["status"]) for row in tables["ranks"]] == [(0, "finished"), (1, "finished")]
    assert [row["steps"] for row in tables["stages"]] == [STEPS, STEPS]
    (found,) = [row for row in tables["findings"] if row["id"] == "straggler"]
    assert (found["where"], "more in forward" in found["evidence"]) == ("rank 1", True)
    assert found["saving_us"] > DELAY_US / 3
    return found


def test_torchrun_with_ddp_and_a_clock_that_is_seconds_off(tmp_path):
    done = stepscope("run", *WINDOW, "--shapes", *torchrun("ddp"), cwd=tmp_path)
    assert "rank 1" in done.stderr
    (run,) = (tmp_path / "stepscope-runs").iterdir()
    tables = report_json(run)
    assert "The layer lagging" in assert_rank_1_is_the_straggler(tables)["evidence"]
    (reduced,) = [row for row in tables["collectives"] if row["name"] == "all_reduce" and row["stage"]]
    assert (reduced["calls"], reduced["ranks"], reduced["bytes"], reduced["last_rank"]) == (6, 2, 4 * (272 + 17), 1)
    assert reduced["wait_us"] > DELAY_US / 6

    shift_clock(run / "rank-1", seconds=70)
    shifted = report_json(run)
    assert (shifted["findings"], shifted["collectives"]) == (tables["findings"], tables["collectives"])
    assert shifted["ranks"][1]["clock_offset_us"] - tables["ranks"][1]["clock_offset_us"] == pytest.approx(70e6)
    merged = json.loads(stepscope("export", run, "--format", "chrome", "-o", "-").stdout)["traceEvents"]
    ends = sorted(event["ts"] + event["dur"] for event in merged if event["name"] == "gloo:all_reduce")
    assert len(ends) == 12
    assert ends[6] - ends[5] < 30e6  # Unaligned, one rank's six would all come before the other's.


def shift_clock(folder, seconds):
    (window,) = folder.glob("*.json.gz")
    trace = json.loads(gzip.decompress(window.read_bytes()))
    trace["baseTimeNanoseconds"] += seconds * 10**9
    for timed in (trace["stepscope"][key] for key in ("stack_samples", "line_changes")):
        timed["times_ns"] = [time + seconds * 10**9 for time in timed["times_ns"]]
    window.write_bytes(gzip.compress(json.dumps(trace).encode()))


def test_mp_spawn_with_windows_on_one_rank(tmp_path):
    stepscope("run", *WINDOW, "--ranks", 0, SCRIPT, "spawn", cwd=tmp_path)
    tables = report_json(tmp_path / "stepscope-runs")
    assert_rank_1_is_the_straggler(tables)
    assert [row["traced_steps"] for row in tables["stages"]] == [6, 0]


def test_accelerate_launch(tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += [f"--main_process_ip={HOST}", f"--main_process_port={free_ports(1)[0]}"]
    stepscope("run", *WINDOW, "--", *launch, SCRIPT, "accelerate", cwd=tmp_path)
    assert_rank_1_is_the_straggler(report_json(tmp_path / "stepscope-runs"))


def under_slurm(folder, mode, outs, environment=os.environ):
    """As `srun stepscope run` does it: one `run` for each rank, and none knows of the other."""
    job = {"SLURM_JOB_ID": "4711", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
    ranks = [
        subprocess.Popen(
            list(map(str, [STEPSCOPE, "run", *WINDOW, "-o", out, SCRIPT, mode])),
            cwd=folder,
            env={**environment, **job, "SLURM_PROCID": str(rank)},
        )
        for rank, out in enumerate(outs)
    ]
    try:
        return [rank.wait(250) for rank in ranks]
    finally:
        for rank in ranks:
            rank.terminate()


def test_slurm_with_fsdp2_on_each_nodes_own_disk(tmp_path):
    assert under_slurm(tmp_path, "fsdp", ["nodes/a", "nodes/b"]) == [0, 0]
    tables = report_json(tmp_path / "nodes")
    assert "The layer lagging" in assert_rank_1_is_the_straggler(tables)["evidence"]
    assert any(row["name"] == "all_gather" and row["ranks"] == 2 and row["wait_us"] for row in tables["collectives"])
    alone = report_json(tmp_path / "nodes/a")
    assert [row["status"] for row in alone["ranks"]] == ["finished", "missing"]


def test_a_rank_that_is_killed_is_named(tmp_path):
    survivor, killed = under_slurm(tmp_path, "dies", ["runs", "runs"])
    assert (survivor != 0, killed in (-9, 137)) == (True, True)
    tables = report_json(tmp_path / "runs")
    assert [row["status"] for row in tables["ranks"]] == ["exception", "died"]
    assert any("Rank 1 stopped recording" in warning for warning in tables["warnings"])
    assert {row["rank"] for row in tables["layers"]} == {0, 1}


@needs_s3
def test_a_run_is_uploaded_to_s3(tmp_path, s3):
    # By name: a client cannot resolve one inside an interpreter that is shutting down.
    environment = S3(s3.port, "localhost").environment
    done = stepscope("run", *WINDOW, "-o", f"s3://{BUCKET}/up", *torchrun("ddp"), cwd=tmp_path, env=environment)
    assert "upload" not in done.stderr
    stored = json.loads(stepscope("report", "--json", f"s3://{BUCKET}/up", env=environment).stdout)
    assert s3.files.glob(f"{BUCKET}/up/*/report.html")
    assert stored == report_json(tmp_path / "stepscope-runs")
    assert_rank_1_is_the_straggler(stored)
