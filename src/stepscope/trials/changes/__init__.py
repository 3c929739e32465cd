"""The changes that `tune` tries, the quickest to try first. Each file has one `TRIAL`."""

from importlib import import_module

from stepscope.trials.changes.trial import Trial

_FILES = (
    *("workers", "pinned_memory", "fused_optimizer", "threads"),
    *("tf32", "cudnn_benchmark", "channels_last", "bf16", "compile"),
)
TRIALS: dict[str, Trial] = {name.replace("_", "-"): import_module(f"{__name__}.{name}").TRIAL for name in _FILES}
