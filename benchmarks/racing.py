"""How often `race --fail-above 5` fails identical code and 10% more layers, and hyperfine in the same time.

Usage: python racing.py [RACES]

After every fourth race, hyperfine gets as long for the same two commands, cut to 150 steps. Its gate fails where
the mean is over 5% longer and the two means differ by more than twice the standard error.
"""

import json
import math
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

OUTCOMES = {0: "passed", 1: "failed", 3: "could not be told"}
LAYERS, MORE_LAYERS, LIMIT = 40, 44, 0.05
STEPS_FOR_HYPERFINE = 150  # Then start-up is about half of a run, and a race's time has room for a few runs.


def train(layers, steps):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256)) for _ in range(layers)))
    for _ in range(steps):
        model.zero_grad(set_to_none=False)  # Else malloc gives memory back at some sizes and not at others.
        model(torch.ones(64, 256)).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(weight.grad, alpha=-1e-4)


def commands(layers, steps):
    return [shlex.join([sys.executable, __file__, "train", str(each), str(steps)]) for each in (LAYERS, layers)]


def race(layers):
    words = [sys.executable, "-m", "stepscope", "race", "--json", "--fail-above", str(100 * LIMIT)]
    done = subprocess.run([*words, *commands(layers, 10**6)], capture_output=True, check=False)
    return OUTCOMES[done.returncode], json.loads(done.stdout)["change"]


def hyperfine(layers, runs):
    with tempfile.NamedTemporaryFile() as out:
        words = ["hyperfine", "--runs", str(runs), "--export-json", out.name]
        subprocess.run([*words, *commands(layers, STEPS_FOR_HYPERFINE)], capture_output=True, check=True)
        base, new = json.loads(Path(out.name).read_text())["results"]
    change = new["mean"] / base["mean"] - 1
    margin = 2 * math.hypot(base["stddev"], new["stddev"]) / math.sqrt(runs) / base["mean"]
    return OUTCOMES[0 if change + margin < LIMIT else 1 if change > max(LIMIT, margin) else 3], change


def main(races):
    began = time.monotonic()
    subprocess.run(commands(LAYERS, STEPS_FOR_HYPERFINE)[0], shell=True, check=True)
    run_s, results = time.monotonic() - began, defaultdict(list)
    for number in range(races):
        for layers in (LAYERS, MORE_LAYERS):
            began = time.monotonic()
            results["race", layers].append((*race(layers), race_s := time.monotonic() - began))
            print("race", layers, results["race", layers][-1], file=sys.stderr, flush=True)
            if number % 4 == 0:
                outcome = hyperfine(layers, max(round(race_s / run_s / 2), 2))
                results["hyperfine", layers].append((*outcome, time.monotonic() - began - race_s))
                print("hyperfine", layers, results["hyperfine", layers][-1], file=sys.stderr, flush=True)
    for (tool, layers), rows in sorted(results.items()):
        outcomes, changes, seconds = zip(*rows, strict=True)
        print(
            f"{tool}, {LAYERS} against {layers} layers: {dict(Counter(outcomes))}; changes from {min(changes):+.1%} to "
            f"{max(changes):+.1%}; a median of {statistics.median(seconds):.0f} s, at most {max(seconds):.0f} s"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train(*map(int, sys.argv[2:]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 20)
