"""Records on a GPU in under ten minutes: an eager and a compiled training, the GPU tests and the overhead benchmark.

It needs torch and numpy. The rest comes from the wheels of `make gpu-wheels`, with no registry, and goes into a scratch
folder. Each part has its own time, and the next runs whatever became of it. See docs/testing-on-a-gpu.md.
"""

import argparse
import json
import os
import signal
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from on_gpu_shell import PartError, Shell

ROOT = Path(__file__).resolve().parents[1]
BUDGETS_S = {"install": 30, "machine": 40, "eager": 50, "compiled": 110, "tests": 170, "overhead": 140}
ALWAYS = ("install", "machine")
MOST_BYTES_OF_A_FIXTURE = 1_000_000
MOST_BYTES_ARCHIVED = 15_000_000
DESCRIBE_MACHINE = """
import json, os, platform, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"gpu": gpu, "torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip,
                  "python": platform.python_version(), "system": platform.platform(), "cores": os.cpu_count()}))
"""


@dataclass
class Part:
    """What a part works with. What it has put in `figures` and `lines` is kept, even if it then fails."""

    device: str
    scratch: Path
    shell: Shell
    figures: dict
    lines: list[str]


def install(part: Part, wheels: Path) -> None:
    found = sorted(wheels.glob("*.whl"))
    part.figures["wheels"] = [wheel.name for wheel in found]
    if not found:
        part.lines.append(f"There are no wheels in {wheels}, so this Python's own packages are used.")
        return
    offline = ("--isolated", "--no-index", "--no-deps", "--no-cache-dir", "--disable-pip-version-check")
    part.shell.python("-m", "pip", "install", "-q", *offline, "--no-compile", "--target", part.scratch / "site", *found)


def machine(part: Part) -> None:
    part.figures |= json.loads(part.shell.python("-c", DESCRIBE_MACHINE))
    part.lines.append(", ".join(f"{name}: {value}" for name, value in part.figures.items() if value))
    if part.device == "cuda" and not part.figures["gpu"]:
        raise PartError("torch sees no GPU. To rehearse on the CPU, pass --device cpu")


def training(part: Part, name: str, options: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> None:
    run, program = part.scratch / "runs" / name, ROOT / "benchmarks/on_gpu_training.py"
    stepscope = partial(part.shell.python, "-m", "stepscope")
    recording = ("-o", run.parent, "--name", name, "--steps", 3, "--no-auto-trace", *options)
    stepscope("run", *recording, program, "--device", part.device, *flags)
    part.lines += stepscope("report", run, log_output=False).splitlines()
    tables = json.loads(stepscope("report", "--json", run, log_output=False))
    part.figures |= {table: tables[table] for table in ("stages", "devices", "memory", "findings", "warnings")}
    part.figures["run_bytes"] = size_of(run)
    faults = {
        "no page was written": not (run / "report.html").exists(),
        "it did not trace three steps of training": [stage["traced_steps"] for stage in tables["stages"]] != [3],
        "no backward work is in a layer below the root": not any(
            layer["backward_device_us" if part.device == "cuda" else "backward_us"]
            for layer in tables["layers"]
            if layer["name"]
        ),
        "the run is too large for a fixture": size_of(run) > MOST_BYTES_OF_A_FIXTURE,
    }
    if any(faults.values()):
        raise PartError(", and ".join(fault for fault, holds in faults.items() if holds))


def tests(part: Part) -> None:
    results = part.scratch / "tests.xml"
    plugins = ("-p", "xdist.plugin", "-p", "pytest_timeout", "-p", "no:cacheprovider")
    # A test that crashes, or hangs where no signal reaches it, ends its worker. A new worker takes the rest.
    isolation = ("-n", 1, "--timeout", 60, "--timeout-method", "thread")
    files = ("--junitxml", results, "--basetemp", part.scratch / "runs/tests")
    try:
        part.shell.python("-m", "pytest", "-v", "--showlocals", *plugins, *isolation, *files, ROOT / "tests/gpu")
    finally:
        if results.exists():
            part.figures |= outcomes(results)
            part.lines.append(", ".join(f"{len(names)} {outcome}" for outcome, names in part.figures.items()))
            part.lines += [f"failed: {name}" for name in part.figures["failed"]]
    if part.device == "cuda" and part.figures["skipped"]:
        raise PartError(f"with a GPU no test may be skipped, but these were: {', '.join(part.figures['skipped'])}")


def outcomes(junit_file: Path) -> dict[str, list[str]]:
    names = {"passed": [], "failed": [], "skipped": []}
    for case in ElementTree.parse(junit_file).iterfind(".//testcase[@name]"):
        tags = {child.tag for child in case}
        outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        names[outcome].append(case.attrib["name"])
    return names


def overhead(part: Part) -> None:
    results = part.scratch / "overhead.json"
    # The control comes last, as it is the row to lose. The margin is for a last pair that takes longer than it should.
    plan = ("--rows", "clock", "traced", "control", "--seconds", BUDGETS_S["overhead"] - 25, "--json", results)
    try:
        part.shell.python(ROOT / "benchmarks/overhead.py", "--device", part.device, *plan)
    finally:
        part.lines += part.shell.printed.splitlines()
        if results.exists():
            part.figures |= json.loads(results.read_text())


def files_of(run: Path) -> list[Path]:
    """Without the page, which is large and can be made again."""
    return [path for path in sorted(run.rglob("*")) if path.is_file() and path.name != "report.html"]


def size_of(run: Path) -> int:
    return sum(path.stat().st_size for path in files_of(run))


def archive(runs: Path, path: Path) -> list[str]:
    """Returns the runs that did not fit. The trainings' go in first."""
    room, left_out = MOST_BYTES_ARCHIVED, []
    with tarfile.open(path, "w:gz") as tar:
        for run in sorted((each.parent for each in runs.rglob("run.json")), key=lambda run: (len(run.parts), run)):
            if size_of(run) > room:
                left_out.append(str(run.relative_to(runs)))
                continue
            room -= size_of(run)
            for file in files_of(run):
                tar.add(file, file.relative_to(runs.parent))
    return left_out


def summary(figures: dict, lines: dict[str, list[str]]) -> str:
    gpu = figures["parts"]["machine"].get("figures", {}).get("gpu")
    on_gpu = f"This ran on a GPU: {gpu}." if gpu else "No GPU has been found."
    text = [on_gpu if figures["device"] == "cuda" else "A REHEARSAL: this ran on a CPU, and says nothing of a GPU.", ""]
    for name, part in figures["parts"].items():
        text.append(f"{name:9}{part['seconds']:4.0f} s  {part['outcome']}")
    text += [f"Too large for the archive: {run}" for run in figures["runs_left_out"]]
    for name in filter(lines.get, lines):
        text += ["", f"== {name}", *lines[name]]
    return "\n".join(text) + "\n"


def environment(device: str, scratch: Path) -> dict[str, str]:
    search_path = (ROOT / "src", scratch / "site", os.environ.get("PYTHONPATH"))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, search_path))),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        # An installation without bytecode would be compiled again by every process, and it is not ours to write to.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The machine's own plugins may not suit our pytest.
        "TMPDIR": str(scratch),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
    }


def run_parts(names: list[str], device: str, wheels: Path, out: Path, scratch: Path) -> bool:
    work = {
        "install": partial(install, wheels=wheels),
        "machine": machine,
        "eager": partial(training, name="eager", options=("--memory", "--shapes")),
        "compiled": partial(training, name="compiled", flags=("--compile",)),
        "tests": tests,
        "overhead": overhead,
    }
    parts, lines = {name: {"outcome": "not run", "seconds": 0} for name in names}, {}
    figures = {"device": device, "is_rehearsal": device == "cpu", "parts": parts}

    def save() -> None:
        figures["runs_left_out"] = archive(scratch / "runs", out / "runs.tar.gz")
        (out / "figures.json").write_text(json.dumps(figures, indent=1))
        (out / "summary.txt").write_text(summary(figures, lines), encoding="utf-8")

    (scratch / "runs").mkdir()
    deadline = time.monotonic()
    for name, result in parts.items():
        # Time that earlier parts left is passed on, as the first use of torch's libraries may be slow.
        deadline = max(deadline, time.monotonic()) + BUDGETS_S[name]
        shell = Shell(out / "log.txt", deadline, environment(device, scratch), scratch)
        part = Part(device, scratch, shell, result.setdefault("figures", {}), lines.setdefault(name, []))
        result["outcome"], began = "FAILED: it did not end", time.monotonic()
        save()
        try:
            work[name](part)
            result["outcome"] = "passed"
        except Exception as error:
            result["outcome"] = f"FAILED: {error if isinstance(error, PartError) else repr(error)}"
        finally:
            result["seconds"] = round(time.monotonic() - began, 1)
            save()
        print(f"{name}: {result['outcome']}", flush=True)
        if device == "cuda" and part.figures.get("gpu", "unknown") is None:
            break
    print(f"\n{summary(figures, lines)}", end="")
    return all(result["outcome"] == "passed" for result in parts.values())


def main() -> int:
    choices = [name for name in BUDGETS_S if name not in ALWAYS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new or empty folder for the results")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--only", nargs="+", choices=choices, default=choices, help="the parts to run")
    parser.add_argument("--wheels", type=Path, default=ROOT / ".gpu-wheels")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        parser.error(f"{out} is not an empty folder")
    out.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # Else the open part's processes would live on.
    names = [name for name in BUDGETS_S if name in (*ALWAYS, *arguments.only)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return int(not run_parts(names, arguments.device, arguments.wheels.resolve(), out, Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
