"""A real TensorBoard on a free loopback port."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

PATIENCE_S = 120


@contextmanager
def tensorboard_server(logdir, *flags, env=None):
    """Yields its address, with no slash at the end."""
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", "--host=127.0.0.1", "--port=0", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("w") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output, env=env)

        def address():
            assert server.poll() is None, log.read_text()
            return re.search(r"at (http://127\.0\.0\.1:\d+)/", log.read_text())

        try:
            yield _eventually(address)[1]
        finally:
            server.terminate()
            server.wait()


def served_json(url, ready=bool):
    """Asks until the answer is `ready`, as TensorBoard reads its folder in the background."""

    def answer():
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S) as response:
                found = json.load(response)
        except URLError:
            return None
        return found if ready(found) else None

    return _eventually(answer)


def _eventually(look):
    deadline = time.monotonic() + PATIENCE_S
    while (found := look()) is None:
        assert time.monotonic() < deadline, "TensorBoard did not answer in time"
        time.sleep(0.2)
    return found
