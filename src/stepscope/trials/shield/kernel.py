"""The Linux calls that a shield is made of. Python 3.10 has none of them."""

import ctypes
import os
import socket
import struct
from pathlib import Path

_MOUNTS, _HOST_NAME, _IPC, _USERS, _PROCESSES, _NETWORK = (1 << bit for bit in (17, 26, 27, 28, 29, 30))
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_MOUNT_SETATTR, _AT_HERE, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else ctypes.cdll.msvcrt


def leave_the_hosts_namespaces(keeps_network: bool) -> bool:
    """The next child is the first of a new set of processes. Returns whether that took a user namespace."""
    wanted, user, group = _MOUNTS | _IPC | _PROCESSES, os.geteuid(), os.getegid()
    wanted |= 0 if keeps_network else _NETWORK | _HOST_NAME
    if is_unprivileged := _libc.unshare(wanted) != 0:
        _check(_libc.unshare(wanted | _USERS), "make a user namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _check(_libc.mount(None, b"/", None, _RECURSIVE | _PRIVATE, None), "change mounts")
    if not keeps_network:
        socket.sethostname("localhost")  # Ranks find each other by this name, and no other address exists.
        with socket.socket() as control:
            request = struct.pack("16sh22x", b"lo", _UP)
            _check(_libc.ioctl(control.fileno(), _SET_INTERFACE_FLAGS, request), "start a loopback interface")
    return bool(is_unprivileged)


def mount(kind: str, target: Path, options: str = "") -> None:
    _check(_libc.mount(kind.encode(), bytes(target), kind.encode(), 0, options.encode()), f"mount {kind}")


def bind(source: Path, target: Path, *, read_only: bool) -> None:
    _check(_libc.mount(bytes(source), bytes(target), None, _BIND | _RECURSIVE, None), f"mount {source}")
    if read_only:
        wanted = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        status = _libc.syscall(
            _MOUNT_SETATTR, _AT_HERE, bytes(target), _AT_RECURSIVE, wanted, ctypes.c_size_t(len(wanted))
        )
        _check(status, f"make {source} read-only")


def adopt_orphans() -> None:
    _libc.prctl(_SET_CHILD_SUBREAPER, 1)


def _check(status: int, task: str) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), f"cannot {task} ({os.strerror(ctypes.get_errno())})")
