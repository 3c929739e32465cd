import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

import psutil
import pytest

from stepscope.trials.shield.shield import Protection, shield
from support.commands import STEPSCOPE
from support.turns import needs_shield, quoted

pytestmark = needs_shield
SHIELDED = Protection()
VANDAL = """
import mmap, os, shutil, sqlite3, subprocess
from pathlib import Path
Path("best.pt").write_text("new")
Path("new.txt").write_text("new")
os.replace("new.txt", "last.pt")
shutil.rmtree("logs")
os.mkdir("logs")
os.chmod("data.bin", 0o600)
with open("data.bin", "r+b") as file:
    mmap.mmap(file.fileno(), 0)[:3] = b"new"
sqlite3.connect("mlflow.db").execute("create table runs (id)").connection.commit()
subprocess.run("echo new >> link", shell=True, check=True)
print(*(Path(name).read_text()[:3] for name in ("best.pt", "last.pt", "data.bin")), os.listdir("logs"))
"""


def output_of(code, protection=SHIELDED, shielded=None, **variables):
    if shielded is None:
        with shield(protection) as shielded:
            return output_of(code, shielded=shielded, **variables)
    ward = shielded.start([sys.executable, "-c", textwrap.dedent(code)], os.environ | variables)
    ward.warden.wait()
    text = ward.output().strip()
    ward.close()
    return text


def precious_files(root):
    (folder := root / "a, b: c").mkdir()
    (folder / "logs").mkdir()
    for name in ("best.pt", "last.pt", "data.bin", "logs/events", "../elsewhere"):
        (folder / name).write_text("precious")
    (folder / "link").symlink_to(root / "elsewhere")
    return folder


def state_of(root):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def test_a_program_sees_its_own_writes_and_nobody_else_does(tmp_path, monkeypatch):
    monkeypatch.chdir(precious_files(tmp_path))
    before = state_of(tmp_path)
    assert output_of(VANDAL) == "new new new []"
    assert state_of(tmp_path) == before


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="it gives up root's rights, with setpriv")
def test_the_same_without_the_right_to_mount(tmp_path):
    folder = precious_files(tmp_path)
    before = state_of(tmp_path)
    vandal = VANDAL + "print(open('/proc/self/uid_map').read().split())"
    code = f"""
import os, sys
from stepscope.trials.shield.shield import Protection, shield
with shield(Protection()) as shielded:
    ward = shielded.start([sys.executable, "-c", {vandal!r}], os.environ)
    ward.warden.wait()
    print(ward.output())
"""
    lesser = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin", sys.executable, "-c", code]
    done = subprocess.run(lesser, cwd=folder, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "new new new []\n['0', '0', '1']"
    assert state_of(tmp_path) == before


def test_shared_memory_is_read_and_not_written():
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as file:
        print("precious", file=file, flush=True)
        assert output_of(f"print(open({file.name!r}).read()); open({file.name!r}, 'w')") == "precious"
        assert Path(file.name).read_text() == "precious\n"


def test_no_server_is_reached_unless_the_network_is_asked_for(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as tracker, socket.socket(socket.AF_UNIX) as service:
        service.bind(str(tmp_path / "s"))
        service.listen()
        code = f"""
            import os, socket
            print(socket.socket().connect_ex({tracker.getsockname()}) == 0, os.environ["WANDB_MODE"])
            print(socket.socket(socket.AF_UNIX).connect_ex({service.getsockname()!r}) == 0)
        """
        assert output_of(code, WANDB_MODE="online").split() == ["False", "offline", "False"]
        assert output_of(code, Protection(keeps_network=True)).split() == ["True", "offline", "False"]


def test_a_later_start_finds_caches_and_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = """
        from pathlib import Path
        for file in map(Path, ("__pycache__/a.pyc", "kernels/a.so", "out/last.pt")):
            print(file.exists())
            file.parent.mkdir(exist_ok=True)
            file.touch()
    """
    with shield(SHIELDED) as shielded:
        starts = [output_of(code, shielded=shielded, TORCHINDUCTOR_CACHE_DIR=f"{tmp_path}/kernels") for _ in range(2)]
    assert [each.split() for each in starts] == [["False"] * 3, ["True", "True", "False"]]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [[], ["--no-shield"]])
def test_nothing_outlives_kill_9(tmp_path, flags, quick_start):
    def survivors():
        return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("MARK") == mark]

    mark, scratch = uuid.uuid4().hex, Path(tempfile.mkdtemp())
    daemon = "(setsid sleep 1000 &); " + quoted("loading", 10, 2)
    environment = os.environ | {"MARK": mark, "TMPDIR": str(scratch)}
    with subprocess.Popen([STEPSCOPE, "race", *flags, daemon, daemon], cwd=tmp_path, env=environment) as racing:
        while not any(each.name() == "sleep" and each.status() == psutil.STATUS_STOPPED for each in survivors()):
            assert racing.poll() is None
            time.sleep(0.1)
        racing.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 20
    while survivors() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not survivors()
    assert not list(scratch.glob("stepscope-*"))
    shutil.rmtree(scratch)


@pytest.mark.skipif(not shutil.which("unshare"), reason="it needs util-linux")
def test_where_no_namespace_may_be_made_nothing_starts(tmp_path):
    # The limit is that of this test's own user namespace.
    limited = 'echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$0" race "touch ran" "touch ran"'
    done = subprocess.run(
        ["unshare", "-Ur", "sh", "-c", limited, STEPSCOPE], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "cannot make a user namespace" in done.stderr
    assert "--no-shield" in done.stderr
