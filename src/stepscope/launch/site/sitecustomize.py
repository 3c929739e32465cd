"""Python imports this at start-up, as `stepscope run` puts its folder first on PYTHONPATH.

It may be any Python, with other packages than ours. So this exposes stepscope alone, and parses under any Python 3.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))  # noqa: PTH120


def _start() -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("stepscope", _PACKAGE + "/__init__.py", submodule_search_locations=[_PACKAGE])
    assert spec is not None and spec.loader is not None
    package = sys.modules["stepscope"] = module_from_spec(spec)
    spec.loader.exec_module(package)
    from stepscope.launch.child import wait_for_torch

    wait_for_torch()


def _run_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]  # noqa: PTH100
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        _start()
finally:
    _run_users_own()
