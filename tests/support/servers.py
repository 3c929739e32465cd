"""A real S3 server and a real Dask cluster, in other processes and on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

HOST = "127.0.0.1"
BUCKET = "runs"
_KEY, _SECRET = "test-key", "test-secret"
WEED = shutil.which("weed") or shutil.which("weed", path=Path(__file__).resolve().parents[2] / ".tools/bin")

needs_s3 = pytest.mark.skipif(not WEED, reason="needs SeaweedFS's `weed` on PATH or in .tools/bin; .ci/run installs it")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


@contextmanager
def running(command, log, **options):
    with log.open("ab") as out:
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, cwd=log.parent, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class S3:
    def __init__(self, port, host=HOST):
        self.port = port
        self._options = {"key": _KEY, "secret": _SECRET, "endpoint_url": f"http://{host}:{port}"}

    @property
    def environment(self):
        """With keys and an endpoint given outright, no client looks for them anywhere else."""
        return {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))} | {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_ENDPOINT_URL": self._options["endpoint_url"],
            "FSSPEC_S3_ENDPOINT_URL": self._options["endpoint_url"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": f"{HOST},localhost",
        }

    @property
    def files(self):
        import s3fs

        return s3fs.S3FileSystem(
            **self._options,
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"proxies": {}},
            use_listings_cache=False,
        )

    def takes_files(self):
        try:
            self.files.makedirs(BUCKET, exist_ok=True)
            self.files.pipe_file(f"{BUCKET}/ready", b"x" * 4096)
        except Exception:  # A server that is starting fails in many ways.
            return False
        return True


@contextmanager
def starting_s3_server(folder):
    """Gives at once a function that waits for the server, and returns it."""
    identity = {"name": "test", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start():
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = free_ports(len(names))
        data = folder / str(ports[0])
        data.mkdir()
        command = [WEED, "-logtostderr", "server", f"-dir={data}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3"]
        command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
        command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0", "-s3.config=s3.json"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=10MiB"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        stack.enter_context(_without_sockets_left(ports))
        return S3(ports[0]), stack.enter_context(running(command, folder / "weed.log"))

    def wait(server, process, tries=3):
        wait_for(lambda: process.poll() is not None or (_listens(server.port) and server.takes_files()))
        if process.poll() is None:
            return server
        # Another test may take a port between our choice and the server's start.
        return wait(*start(), tries - 1) if tries > 1 else pytest.fail((folder / "weed.log").read_text())

    with ExitStack() as stack:
        yield partial(wait, *start())


@contextmanager
def _without_sockets_left(ports):
    try:
        yield
    finally:
        for port in ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Cluster:
    def __init__(self, folder, stack, environment):
        self._folder, self._stack, self._environment = folder, stack, environment
        self._start("scheduler", "--port=0", "--scheduler-file=scheduler.json")
        self.address = wait_for(self._address)

    def add_worker(self, *flags):
        """With no nanny, so one that is killed stays dead."""
        return self._start("worker", self.address, "--nthreads=1", "--no-nanny", "--local-directory=.", *flags)

    def _start(self, role, *flags):
        command = [sys.executable, "-m", "dask", role, f"--host={HOST}", "--no-dashboard", *flags]
        command.append(f"--dashboard-address={HOST}:0")
        return self._stack.enter_context(running(command, self._folder / f"{role}.log", env=self._environment))

    def _address(self):
        try:
            return json.loads((self._folder / "scheduler.json").read_text())["address"]
        except (OSError, ValueError):
            return None


@contextmanager
def dask_cluster(folder, environment=None):
    with ExitStack() as stack:
        yield Cluster(folder, stack, environment)
