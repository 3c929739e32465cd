"""What keeps the suite short. It starts hundreds of programs and recordings, on few cores."""

import gc
import os
from pathlib import Path

import pytest

from support.servers import WEED, starting_s3_server

TESTS = Path(__file__).parent

# Threads that spin while they wait would take the core of the other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# For each empty cache, Inductor would build and load a probe of each of the CPU's vector instruction sets.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def small_heap(request):
    """A window searches the heap, which holds every framework. A finding about the collector needs it that large."""
    if request.path.is_relative_to(TESTS / "findings"):
        gc.unfreeze()
    else:
        gc.collect()
        gc.freeze()


@pytest.fixture
def quick_start(monkeypatch):
    """For the programs of a test that is about neither the collector nor what Python frees as it exits."""
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "support/quick_start"), prepend=os.pathsep)


@pytest.fixture(scope="session", autouse=True)
def wait_for_s3(request, tmp_path_factory):
    """SeaweedFS holds back writes for its first 15 seconds, and these pass while other tests run."""
    if WEED and any("s3" in item.fixturenames for item in request.session.items):
        with starting_s3_server(tmp_path_factory.mktemp("s3")) as wait:
            yield wait
    else:
        yield None


@pytest.fixture(scope="session")
def s3(wait_for_s3):
    return wait_for_s3()
