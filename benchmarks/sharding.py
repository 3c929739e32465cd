"""Planted delays on four gloo ranks: each block's compute when sharded, and a pipeline's bubble against its formula."""

import subprocess
import sys
import tempfile
from pathlib import Path

import stepscope

PROGRAM = Path(__file__).parents[1] / "tests/distributed/four_ranks.py"
FORWARD_US, BACKWARD_US, STAGES = 40_000, 60_000, 4


def recorded(*words):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "stepscope", "run", "-o", out, "--skip", "3", PROGRAM, *words]
        subprocess.run(command, capture_output=True, check=True)
        report = stepscope.load(out)
        return list(report.layers), [row for row in report.stages if row["stage"] == "train"]


for words in (["fsdp"], ["fsdp", "checkpointed"], ["tensor_parallel"]):
    planted = {"forward_us": FORWARD_US, "backward_us": BACKWARD_US + FORWARD_US * ("checkpointed" in words)}
    blocks = [row for row in recorded(*words)[0] if row["type"] == "Block"]
    errors = [row[column] / (us * (1 + int(row["name"][-1]))) - 1 for row in blocks for column, us in planted.items()]
    print(f"{' '.join(words)}: {min(errors):+.1%} to {max(errors):+.1%} of what was planted", flush=True)
for kind, micro_batches in (("ScheduleGPipe", 4), ("Schedule1F1B", 8)):
    shares = [row["bubble_us"] / row["mean_us"] for row in recorded("pipeline", kind, str(micro_batches))[1]]
    formula = (STAGES - 1) / (micro_batches + STAGES - 1)
    print(f"{kind}, {micro_batches} micro-batches: {min(shares):.1%} to {max(shares):.1%}, by formula {formula:.1%}")
