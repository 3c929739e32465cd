import re

import pytest

import stepscope as api
from support.commands import stepscope


@pytest.mark.usefixtures("quick_start")
def test_the_demo_predicts_what_its_fix_saves(tmp_path):
    text = stepscope("demo", cwd=tmp_path).stdout
    figures = re.search(r"Predicted saving: (\d+)% \((\d+)% to (\d+)%\)\. Raced: (\d+)%", text)
    predicted, low, high, measured = map(int, figures.groups())
    # The loop is about two thirds of the step. These bounds leave room for a machine that is twice as slow in one run.
    assert 40 <= predicted <= 85
    assert low <= predicted <= high <= low + 30
    assert measured >= 25
    (before,) = (api.load(run).findings for run in sorted((tmp_path / "stepscope-runs").iterdir()))
    (loop,) = (row for row in before if row["layer"] == "norm")
    assert (loop["id"], "passes are independent, so" in loop["fix"]) == ("tiny-operators", True)
    assert loop["saving_us"] <= loop["cost_us"]
    assert re.search(r"Layers .*\nnorm ", text)
