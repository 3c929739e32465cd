"""Sleeps overshoot on a busy machine, so upper bounds are of each figure's best step."""

from pathlib import Path

import pytest
import torch

import stepscope as api
from support.commands import stepscope
from support.planted import rows

PROGRAM = Path(__file__).with_name("four_ranks.py")
pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.7", reason="this torch lacks them, or has them for GPUs alone"),
    pytest.mark.usefixtures("quick_start"),
]


def recorded(out, *words):
    stepscope("run", "-o", out, "--skip", 3, "--steps", 4, PROGRAM, *words)
    return api.load(out)


@pytest.mark.parametrize("words", [["fsdp"], ["fsdp", "checkpointed"], ["tensor_parallel"]], ids=" ".join)
def test_waiting_for_a_late_rank_is_communication_beside_the_layer(tmp_path, words):
    report = recorded(tmp_path, *words)
    query = "select name, min(forward_us) f, min(backward_us) b, max(exposed_comm_us) c from layer_steps where rank = 0"
    layers = {row["name"]: row for row in report.sql(f"{query} group by name")}
    assert {"", "blocks.0", "blocks.0.up", "blocks.1.down"} <= layers.keys()
    for name, scale in (("blocks.0", 1), ("blocks.1", 2)):
        backward_us = scale * (100_000 if "checkpointed" in words else 60_000)
        assert 0 <= layers[name]["f"] - scale * 40_000 < 50_000
        assert 0 <= layers[name]["b"] - backward_us < 50_000
    assert layers["blocks.0" if words[0] == "fsdp" else "blocks"]["c"] > 70_000
    assert layers["blocks.1"]["c"] > 0
    assert not report.hangs


@pytest.mark.parametrize("kind", ["ScheduleGPipe", "Schedule1F1B"])
def test_a_step_is_a_whole_schedule_and_each_stage_has_its_bubble(tmp_path, kind):
    from torch.distributed.pipelining import ScheduleGPipe

    if kind == "Schedule1F1B" and torch.__version__ < "2.13":
        pytest.skip("it deadlocks on gloo in torch 2.7, without stepscope too")
    report = recorded(tmp_path, "pipeline", kind, 4)
    for rank in range(4):
        train, *evaluation = rows(report.stages, rank=rank)
        assert (train["steps"], train["bound_by"]) == (14, "pipeline")
        assert [row["steps"] for row in evaluation] == [3] * hasattr(ScheduleGPipe, "eval")
        assert train["forward_us"] >= 4 * 16_000
        best = min(rows(report.steps, rank=rank, stage="train", kind="steady"), key=lambda row: row["duration_us"])
        assert best["bubble_us"] / best["duration_us"] == pytest.approx(3 / 7, abs=0.12)
    found = [row["id"] for row in rows(report.findings, stage="train")]
    assert "pipeline-bubble" in found
    assert not {"straggler", "exposed-communication"} & set(found)


def test_a_longer_stage_is_named(tmp_path):
    report = recorded(tmp_path, "pipeline", "ScheduleGPipe", 4, 1)
    assert [row["rank"] for row in rows(report.findings, id="uneven-stages", stage="train")] == [1]
