import pytest

from support.browser import launched, opened  # noqa: F401
from support.commands import report_json, stepscope
from support.pages import MARKUP, gpu_trace


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """The address of a GPU trace's page, and its JSON."""
    folder = tmp_path_factory.mktemp("gpu")
    trace = gpu_trace(name=MARKUP, deviceProperties=[{"id": 0, "name": "Tesla V100-SXM2-16GB"}]).write(
        folder / "a.json"
    )
    stepscope("report", "--html", folder / "page.html", trace)
    return (folder / "page.html").as_uri(), report_json(trace)
