"""A view of all the machine's files in which every write goes to a folder of ours."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from stepscope.trials.shield import kernel

_SHARED_MEMORY, _PROCESSES = Path("/dev/shm"), Path("/proc")
_OF_THE_KERNEL = (Path("/dev"), Path("/sys"))


class View:
    """Each folder is an overlay where Linux allows one, and else is read-only."""

    def __init__(self, private: Path, is_unprivileged: bool) -> None:
        self._private, self._root = private, private / "root"
        self._mounts = {Path(each.mountpoint) for each in psutil.disk_partitions(all=True)}
        self._options = "userxattr" if is_unprivileged else "redirect_dir=on"
        self._overlays = 0

    def enter(self, folder: Path, shared: Path, caches: Path) -> None:
        """Goes to `folder` in the view. Only `shared` is really written, and `caches` is laid over the rest."""
        self._root.mkdir()
        self._cover(Path("/"), folder, caches)
        kernel.bind(shared, self._in_view(shared), read_only=False)
        was_writable = os.access(folder, os.W_OK)
        os.chroot(self._root)
        os.chdir(folder)
        if was_writable and not os.access(".", os.W_OK):
            raise OSError(0, f"cannot put an overlay on {folder}")

    def _in_view(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _cover(self, path: Path, folder: Path, caches: Path) -> None:
        if not os.path.exists(path):  # noqa: PTH110 - It may be out of this user's reach.
            return
        target, inner = self._in_view(path), {each for each in self._mounts if path in each.parents}
        if path == _PROCESSES:
            kernel.mount("proc", target)
            return
        if not (path.is_dir() or path.is_file() or path.is_char_device()):  # A socket leads to some service.
            return
        is_writable = path.is_dir() and not os.statvfs(path).f_flag & os.ST_RDONLY
        is_writable &= path == _SHARED_MEMORY or not any(map(path.is_relative_to, _OF_THE_KERNEL))
        further = [each for each in inner if inner.isdisjoint(each.parents)]
        if not (is_writable and self._overlay(path, folder, caches)):
            if is_writable and inner and os.access(path, os.R_OK):
                further = list(self._imitate(path))
            else:
                kernel.bind(path, target, read_only=True)
        for each in further:
            self._cover(each, folder, caches)

    def _overlay(self, path: Path, folder: Path, caches: Path) -> bool:
        self._overlays += 1
        layer = self._private / f"layer-{self._overlays}"
        layer.mkdir()
        if path == _SHARED_MEMORY:  # Batches pass through it, so it keeps its speed and its size.
            kernel.mount("tmpfs", layer, f"size={max(shutil.disk_usage(path).free, 1)}")
        (layer / "work").mkdir()
        written = layer / "written"
        # Linux cannot copy a folder of another user's, so those on the way to where programs write are made here.
        for own in (folder, Path.home(), path):
            if own.is_relative_to(path) and own.exists():
                (written / own.relative_to(path)).mkdir(parents=True, exist_ok=True)
        written.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IRWXU)
        with ExitStack() as opened:
            # A descriptor's name has no comma or colon to be escaped.
            numbers = [os.open(each, os.O_PATH) for each in (path, written, layer / "work")]
            for number in numbers:
                opened.callback(os.close, number)
            options = "lowerdir={},upperdir={},workdir={},".format(*(f"/proc/self/fd/{each}" for each in numbers))
            if (kept := caches / path.relative_to("/")).is_dir():
                shutil.copytree(kept, written, copy_function=link_or_copy, dirs_exist_ok=True)
            try:
                kernel.mount("overlay", self._in_view(path), options + self._options)
            except OSError:
                return False
        (layer / "of").symlink_to(path)
        return True

    def _imitate(self, path: Path) -> Iterator[Path]:
        """Only root may overlay a folder with mounts inside, so one is made anew, with a place for each entry."""
        self._overlays += 1
        (stand_in := self._private / f"stand-in-{self._overlays}").mkdir()
        kernel.bind(stand_in, self._in_view(path), read_only=False)
        for entry in os.scandir(path):
            if entry.is_symlink():
                (stand_in / entry.name).symlink_to(Path(entry).readlink())
            elif entry.is_dir() or entry.is_file():
                (Path.mkdir if entry.is_dir() else Path.touch)(stand_in / entry.name)
                yield Path(entry)


def written_files(private: Path) -> Iterator[tuple[Path, Path]]:
    """Of a view that is no longer in use: each file's path as the program saw it, and where it really is."""
    for link in private.glob("layer-*/of"):
        written = link.with_name("written")
        for folder, _, names in os.walk(written):
            seen = link.readlink() / Path(folder).relative_to(written)
            files = (Path(folder, name) for name in names)
            yield from ((seen / file.name, file) for file in files if stat.S_ISREG(file.lstat().st_mode))


def link_or_copy(source: str | Path, target: str | Path) -> None:
    with suppress(FileExistsError):
        (os.link if Path(source).stat().st_dev == Path(target).parent.stat().st_dev else shutil.copy2)(source, target)
