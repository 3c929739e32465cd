"""A real Dask cluster and a real S3 server give the JSON of a local run."""

import json
import subprocess
import sys

import pytest

from stepscope import StepscopeError, load
from stepscope.pipeline import executors
from support.commands import stepscope
from support.jobs import SimulatedJob, slower
from support.servers import BUCKET, HOST, dask_cluster, free_ports, needs_s3

pytestmark = pytest.mark.usefixtures("quick_start")
RANKS = 12
# Each worker notes the ranks that it reads. The first is killed in the middle of its third.
_WATCHED = """
import os, pathlib, signal
from stepscope.pipeline import reduce

def dask_setup(worker):
    reduce_rank, done = reduce.reduce_rank, []

    def watched(request, source, recording):
        done.append(source.rank)
        pathlib.Path(f"{worker.name}-read-{source.rank}").touch()
        if worker.name == "doomed" and len(done) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return reduce_rank(request, source, recording)

    reduce.reduce_rank = watched
"""


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    job = SimulatedJob(RANKS, extra=slower([7], forward=20_000), clock_ahead_us={3: 2_000_000})
    job.write_run(folder / "run")
    job.write_traces(folder / "traces")
    return folder


@pytest.fixture(scope="module")
def local(jobs):
    texts = {name: stepscope("report", "--json", jobs / name).stdout for name in ("run", "traces")}
    assert [json.loads(text)["findings"][0]["where"] for text in texts.values()] == ["rank 7"] * 2
    return texts


@pytest.fixture(scope="module")
def s3(s3, jobs):
    if not s3.files.exists(f"{BUCKET}/jobs"):
        s3.files.put(str(jobs), f"{BUCKET}/jobs", recursive=True)
    return s3


def report_while_a_worker_dies(folder, path, environment=None):
    """The second worker starts only once the first is dead, so the first is sure to die with work left."""
    (folder / "watched.py").write_text(_WATCHED)
    with dask_cluster(folder, environment) as cluster:
        doomed = cluster.add_worker("--name=doomed", "--preload=watched.py")
        command = [sys.executable, "-m", "stepscope", "report", "--json", "--cluster", cluster.address, path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as report:
            try:
                assert doomed.wait(200) == -9
                cluster.add_worker("--name=heir", "--preload=watched.py")
                text = report.communicate(timeout=200)[0]
            finally:
                report.kill()
    assert len(list(folder.glob("doomed-read-*"))) == 3
    assert RANKS - 2 <= len(list(folder.glob("heir-read-*"))) <= RANKS
    return text


def test_dask_with_a_worker_killed_halfway(tmp_path, jobs, local):
    assert report_while_a_worker_dies(tmp_path, jobs / "traces") == local["traces"]


@needs_s3
def test_dask_reading_s3_with_a_worker_killed_halfway(tmp_path, s3, local):
    assert report_while_a_worker_dies(tmp_path, f"s3://{BUCKET}/jobs/run", s3.environment) == local["run"]


@needs_s3
@pytest.mark.parametrize("name", ["run", "traces"])
def test_s3(s3, local, name):
    assert stepscope("report", "--json", f"s3://{BUCKET}/jobs/{name}", env=s3.environment).stdout == local[name]


@needs_s3
def test_every_command_that_reads_takes_a_url(tmp_path, s3, jobs):
    url = f"s3://{BUCKET}/jobs/run"
    counted = stepscope("sql", "--json", url, "select count(distinct rank) as n from spans", env=s3.environment)
    assert json.loads(counted.stdout) == [{"n": RANKS}]
    assert json.loads(stepscope("diff", "--json", url, jobs / "run", env=s3.environment).stdout)["change"] == 0
    stepscope("export", url, "--format", "chrome", "-o", tmp_path / "out.json", env=s3.environment)
    assert "gloo:all_reduce" in (tmp_path / "out.json").read_text()
    missing = stepscope("report", f"s3://{BUCKET}/nothing", env=s3.environment, status=2)
    assert ("nothing" in missing.stderr, "Traceback" in missing.stderr) == (True, False)


@pytest.mark.parametrize("scheme", ["tcp", "nonsense"])
def test_a_cluster_that_is_not_there(jobs, monkeypatch, scheme):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(StepscopeError, match="Cannot reach a Dask scheduler"):
        load(jobs / "run", cluster=f"{scheme}://{HOST}:{free_ports(1)[0]}")


def test_a_cluster_with_no_worker_or_another_version(tmp_path, jobs, monkeypatch):
    with dask_cluster(tmp_path) as cluster:
        with monkeypatch.context() as patch, pytest.raises(StepscopeError, match="No worker"):
            patch.setattr(executors, "_FIRST_WORKER_SECONDS", 0.2)
            load(jobs / "run", cluster=cluster.address)
        cluster.add_worker()
        monkeypatch.setattr("stepscope.__version__", "0.0.1")
        with pytest.raises(StepscopeError, match=r"Install stepscope 0\.0\.1"):
            load(jobs / "run", cluster=cluster.address)
