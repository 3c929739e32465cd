"""Adds the job's speed to what the program logs itself, so that no logger gets a step or a call of ours."""

import functools
import inspect
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import Function, wrap
from stepscope.record.system.imports import when_imported

_LIGHTNING = "trainer.connectors.logger_connector.logger_connector", "_LoggerConnector", "log_metrics"
# A module, a class in it, and a method whose first argument is a mapping of names to numbers.
_METHODS = (
    (f"lightning.pytorch.{_LIGHTNING[0]}", *_LIGHTNING[1:]),
    (f"pytorch_lightning.{_LIGHTNING[0]}", *_LIGHTNING[1:]),
    ("transformers.trainer", "Trainer", "log"),
    ("wandb.sdk.wandb_run", "Run", "log"),
)


@functools.cache
def patch_loggers() -> None:
    for module, cls, method in _METHODS:
        when_imported(module, functools.partial(_patch_method, cls, method))
    when_imported("mlflow.tracking.client", _patch_mlflow)
    when_imported("wandb", _rebind_wandb)


def _patch_method(cls: str, method: str, module: ModuleType) -> None:
    wrap(getattr(module, cls), method, _with_speed)


def _with_speed(log: Function) -> Function:
    name = list(inspect.signature(log).parameters)[1]

    @functools.wraps(log)
    def logging(logger: Any, /, *args: Any, **keywords: Any) -> Any:
        given = args[0] if args else keywords.get(name)
        if not (isinstance(given, Mapping) and given) or _has_ours(given):
            return log(logger, *args, **keywords)
        keywords.pop(name, None)
        return log(logger, {**given, **hook_state.speed()}, *args[1:], **keywords)

    return logging


def _rebind_wandb(wandb: ModuleType) -> None:
    """`wandb.log` is a method that was bound when its run began."""
    if (run := getattr(wandb, "run", None)) is not None:
        vars(wandb)["log"] = run.log


def _patch_mlflow(module: ModuleType) -> None:
    """Its functions may have been imported by name, and all of them call the client."""
    client, last_steps = module.MlflowClient, dict[str, Any]()
    log_metric = client.log_metric

    def then_ours(log: Function) -> Function:
        signature = inspect.signature(log)

        @functools.wraps(log)
        def logging(*args: Any, **keywords: Any) -> Any:
            result, given = log(*args, **keywords), signature.bind(*args, **keywords).arguments
            steps = {each.key: each.step for each in given.get("metrics") or ()} or {
                given.get("key"): given.get("step")
            }
            step = max(each or 0 for each in steps.values())
            if None not in steps and not _has_ours(steps) and (not step or last_steps.get(given["run_id"]) != step):
                last_steps[given["run_id"]] = step
                for key, value in hook_state.speed().items():
                    log_metric(given["self"], given["run_id"], key, value, step=step, synchronous=False)
            return result

        return logging

    wrap(client, "log_metric", then_ours)
    wrap(client, "log_batch", then_ours)


def _has_ours(given: Mapping[Any, Any]) -> bool:
    """A trainer has added them, and now calls its tracker."""
    return any("stepscope/" in str(key) for key in given)
