"""Adds the job's speed to what the program logs itself, so that no logger gets a step or a call of ours."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from stepscope.record.patches.hook_state import Speed, hook_state
from stepscope.record.patches.torch_private import Function, wrap
from stepscope.record.system.imports import when_imported
from stepscope.record.system.signals import is_from_handler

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
        given, ours = args[0] if args else keywords.get(name), {}
        with _guarded():
            if (speed := hook_state.speed) and isinstance(given, Mapping) and given and not _has_ours(given):
                both, ours = {**given, **(figures := speed.figures())}, figures
        if not ours:
            return log(logger, *args, **keywords)
        keywords.pop(name, None)
        result = log(logger, both, *args[1:], **keywords)
        with _guarded():
            _hand_back(given, {key: value for key, value in both.items() if key not in ours})
        return result

    return logging


def _hand_back(given: object, logged: dict[Any, Any]) -> None:
    """A logger may change the mapping, and the program count on that: `Trainer.evaluate` gets its epoch so."""
    if isinstance(given, dict):
        for key in given.keys() - logged.keys():
            del given[key]
        given.update(logged)


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_from_handler(error):
            raise
        if hook_state.speed is not None:
            hook_state.speed.give_up(error)


def _rebind_wandb(wandb: ModuleType) -> None:
    """`wandb.log` is a method that was bound when its run began."""
    if (run := getattr(wandb, "run", None)) is not None:
        vars(wandb)["log"] = run.log


def _patch_mlflow(module: ModuleType) -> None:
    """Its functions may have been imported by name, and all of them call the client."""
    client, last_steps = module.MlflowClient, dict[str, Any]()
    log_metric = client.log_metric

    def log_ours(speed: Speed, given: Mapping[str, Any]) -> None:
        steps = {each.key: each.step for each in given.get("metrics") or ()} or {given.get("key"): given.get("step")}
        step = max(each or 0 for each in steps.values())
        if None not in steps and not _has_ours(steps) and (not step or last_steps.get(given["run_id"]) != step):
            last_steps[given["run_id"]] = step
            for key, value in speed.figures().items():
                log_metric(given["self"], given["run_id"], key, value, step=step, synchronous=False)

    def then_ours(log: Function) -> Function:
        signature = inspect.signature(log)

        @functools.wraps(log)
        def logging(*args: Any, **keywords: Any) -> Any:
            result = log(*args, **keywords)
            if (speed := hook_state.speed) is not None:
                with _guarded():
                    log_ours(speed, signature.bind(*args, **keywords).arguments)
            return result

        return logging

    wrap(client, "log_metric", then_ours)
    wrap(client, "log_batch", then_ours)


def _has_ours(given: Mapping[Any, Any]) -> bool:
    """A trainer has added them, and now calls its tracker."""
    return any("stepscope/" in str(key) for key in given)
