import pytest
import torch

from stepscope.record.tracing import windows


@pytest.fixture(autouse=True)
def no_word_of_kineto(monkeypatch, request):
    """A build without it warns in every run, which one test is about and the rest are not."""
    if not torch.profiler.kineto_available() and "no_kineto" not in request.node.name:
        monkeypatch.setattr(windows, "what_is_missing", lambda _: None)
