"""Starts programs under wardens, in a scratch folder that goes when stepscope does."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stepscope.errors import UsageError
from stepscope.trials.interrupts import interrupts_deferred
from stepscope.trials.shield.warden import KEEP_CACHES, Orders

# These hold with the network too. A tracker that is told its server in code needs the network to be shut.
_TRACKERS_OFFLINE = {
    "WANDB_MODE": "offline",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
}
_WITHOUT_NETWORK = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# It ends once every process that holds its input has, however they died. An overlay leaves folders that none may read.
_JANITOR = 'cat; chmod -R u+rwx "$0"; rm -rf "$0"'
_LAST_OUTPUT_BYTES = 20_000
_WAYS_OUT = (
    "It needs Linux 5.13, the right to make namespaces, and a TMPDIR on a local disk or a volume. In Docker, give the "
    "container --cap-add SYS_ADMIN --security-opt apparmor=unconfined. Where the program's writes do no harm, as in "
    "CI, pass --no-shield."
)


@dataclass(frozen=True)
class Protection:
    is_shielded: bool = True
    keeps_network: bool = False


class Ward:
    """One start of a program."""

    def __init__(self, warden: "subprocess.Popen[bytes]", private: Path) -> None:
        self.warden, self._private = warden, private

    def output(self) -> str:
        with (self._private / "output").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LAST_OUTPUT_BYTES, 0))
            return file.read().decode(errors="replace")

    def dismiss(self, keeps_caches: bool = False) -> None:
        if self.warden.stdin and not self.warden.stdin.closed:
            with suppress(BrokenPipeError), self.warden.stdin as orders:
                orders.write(KEEP_CACHES if keeps_caches else b"")

    def close(self) -> None:
        self.dismiss()
        self.warden.wait()
        shutil.rmtree(self._private, ignore_errors=True)


class Shield:
    def __init__(self, scratch: Path, protection: Protection, lifeline: int) -> None:
        self.shared = scratch / "shared"  # The one folder in which a program's writes are real.
        self._scratch, self._protection, self._lifeline = scratch, protection, lifeline
        self.shared.mkdir()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Ward:
        private, protection = Path(tempfile.mkdtemp(dir=self._scratch)), self._protection
        environment = {**environment, **_TRACKERS_OFFLINE}
        if "MLFLOW_TRACKING_URI" in environment:
            environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{self.shared}/{private.name}.db"
        if protection.is_shielded and not protection.keeps_network:
            environment |= _WITHOUT_NETWORK
        orders = Orders(
            command=list(command),
            environment=environment,
            folder=str(Path.cwd()),
            is_shielded=protection.is_shielded,
            keeps_network=protection.keeps_network,
            private=str(private),
            shared=str(self.shared),
            caches=str(self._scratch / "caches"),
        )
        with (private / "output").open("wb") as output:
            warden = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.warden"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=private,
                pass_fds=[self._lifeline],
                start_new_session=True,
            )
        assert warden.stdin is not None
        warden.stdin.write(json.dumps(orders).encode() + b"\n")
        warden.stdin.flush()
        return Ward(warden, private)

    @interrupts_deferred()
    def why_it_fails(self) -> str | None:
        ward = self.start(["true"], os.environ)
        try:
            return ward.output().strip().rpartition("\n")[2] or "unknown" if ward.warden.wait() else None
        finally:
            ward.close()


@contextmanager
def shield(protection: Protection) -> Iterator[Shield]:
    """Raises UsageError, before anything of the user's has run, where this machine has no shield."""
    if os.name != "posix":
        raise UsageError("Programs can take turns only on Linux and macOS.")
    reason: str | None = "this is not Linux"
    if sys.platform == "linux" or not protection.is_shielded:
        # A container's own disk is an overlay already, and cannot take the writes of another.
        for parent in (tempfile.gettempdir(), *filter(os.path.isdir, ["/dev/shm"])):
            with _scratch(parent) as (scratch, lifeline):
                made = Shield(scratch, protection, lifeline)
                if (reason := made.why_it_fails()) is None:
                    yield made
                    return
    raise UsageError(f"The program's files cannot be shielded here, so it was not started: {reason}. {_WAYS_OUT}")


@contextmanager
def _scratch(parent: str) -> Iterator[tuple[Path, int]]:
    scratch = Path(tempfile.mkdtemp(prefix="stepscope-", dir=parent)).resolve()
    with ExitStack() as stack:
        janitor = stack.enter_context(
            subprocess.Popen(
                ["sh", "-c", _JANITOR, str(scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )
        assert janitor.stdin is not None
        yield scratch, janitor.stdin.fileno()
