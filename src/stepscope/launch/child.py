"""Runs in every Python process of the program. Until that imports torch it only takes samples, in memory."""

import atexit
import os
import sys
from functools import partial
from importlib import import_module
from types import ModuleType

from stepscope.integrations import auto
from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.system.imports import when_imported

SETTINGS, GUEST = "STEPSCOPE_SETTINGS", "STEPSCOPE_GUEST"


def wait_for_torch() -> None:
    if SETTINGS in os.environ:
        if guest := os.environ.get(GUEST):
            import_module(guest).start()
        job = WholeJob()
        job.start()
        atexit.register(job.sampler.stop)
        when_imported("torch", partial(_record, job))
        auto.install()


def _record(job: WholeJob, _: ModuleType) -> None:
    if any("_inductor" in word for word in sys.orig_argv[:3]):  # A worker of the compiler.
        job.sampler.stop()
        return
    from stepscope import machine
    from stepscope.errors import UsageError
    from stepscope.record.recorder import Recorder
    from stepscope.record.settings import Settings
    from stepscope.record.system import launcher

    # Ranks that one process spawns again and again, as Lightning's ddp_spawn does, go on with one run.
    is_spawned = "--multiprocessing-fork" in sys.orig_argv
    owner = f"{os.getppid()}-{machine.started_s(os.getppid())}" if is_spawned else None
    try:
        recorder = Recorder(
            Settings.from_json(os.environ[SETTINGS]), owner=owner, job=job if job.sampler.is_active else None
        )
    except UsageError as error:
        # The user asked for what this torch cannot do, and would rather know now than after training.
        launcher.tell_launcher(launcher.TOLD_USER)
        print(f"stepscope: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    recorder.attach(has_launcher=True)
