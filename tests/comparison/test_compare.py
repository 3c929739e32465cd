import pytest

from stepscope.comparison.changes import line_changes
from stepscope.comparison.compare import Run, difference
from stepscope.tables.catalog import Tables
from stepscope.tables.lines import LineRow, SourceRow
from stepscope.tables.ranks import RankRow
from stepscope.tables.time import LayerRow, StageRow
from support.evidence import clock


def run(step_us, samples=None, layers=(), torch="2.3", stage="train"):
    rate = samples and samples * 1e6 / step_us
    row = StageRow(0, stage, 20, 20, 0, *[step_us] * 4, 0, step_us, 0, 0, 0, rate, None, None, 20 * step_us, None)
    layer_rows = [LayerRow(0, stage, "Net", name, "Linear", 1, us, us, None, None) for name, us in layers]
    rank = RankRow(0, "finished", None, None, None, torch, None, None, None, None)
    return Run("run", Tables(stages=[row], layers=layer_rows, ranks=[rank]), clock(stage=stage, forward=step_us))


def test_a_larger_batch_is_judged_by_the_sample():
    found = difference([run(1000, samples=8)], [run(1500, samples=24)])
    assert (found.verdict, found.per_sample, found.change) == ("faster", True, pytest.approx(-0.5))


def test_it_is_judged_by_the_step_where_a_side_does_not_know_its_samples():
    found = difference([run(1000)], [run(1500, samples=24)])
    assert (found.verdict, found.per_sample, found.change) == ("slower", False, pytest.approx(0.5))


def test_added_and_removed_layers_are_ranked_with_the_rest():
    found = difference([run(1000, layers=[("a", 10), ("b", 50)])], [run(1000, layers=[("a", 15), ("c", 70)])])
    rows = [(row.name, row.base_us, row.new_us, row.change_us) for row in found.layers]
    assert rows == [("c", None, 140, 140), ("b", 100, None, -100), ("a", 20, 30, 10)]


def test_layers_that_a_side_did_not_trace_are_not_called_removed():
    assert difference([run(1000, layers=[("a", 10)])], [run(1000)]).layers == []


def test_a_different_version_is_a_warning():
    (warning,) = difference([run(1000)], [run(1000, torch="2.13")]).warnings
    assert warning == "The torch version differs: 2.3 in the base, 2.13 in the new."


def test_runs_with_no_stage_in_common_are_unclear():
    found = difference([run(1000)], [run(1000, stage="eval")])
    assert (found.verdict, found.change) == ("unclear", None)


def test_training_that_one_side_lacks_is_not_judged_by_evaluation():
    base, new = run(1000, stage="eval"), run(1000, stage="eval")
    base.tables.stages.append(run(1000).tables.stages[0])
    found = difference([base] * 3, [new] * 3)
    assert (found.stage, found.verdict) == ("train", "unclear")
    assert [(row.stage, row.verdict) for row in found.stages] == [("train", "unclear"), ("eval", "same")]
    assert difference([base] * 3, [new] * 3, stage="eval").verdict == "same"


@pytest.mark.parametrize(("step_us", "verdict"), [(1000, "same"), (1020, "same"), (1040, "slower"), (960, "faster")])
def test_runs_that_agree_show_a_small_change(step_us, verdict):
    assert difference([run(1000)] * 3, [run(step_us)] * 3).verdict == verdict


def test_the_layer_that_changed_comes_before_those_that_hold_it_and_a_slower_machine():
    base = {"": 1200, "big": 1000, "block": 200, "block.a": 50, "block.b": 50, "block.norm": 50}
    new = {name: 1.1 * us + 60 * (name in ("", "block", "block.norm")) for name, us in base.items()}
    assert difference([run(1000, layers=base.items())], [run(1000, layers=new.items())]).layers[0].name == "block.norm"


def test_a_block_that_was_added_is_one_change():
    base = {"": 100, "0": 100, "0.a": 60, "0.b": 40}
    new = base | {"": 200, "1": 100, "1.a": 60, "1.b": 40}
    rows = difference([run(1000, layers=base.items())], [run(1000, layers=new.items())]).layers
    assert [(row.name, row.own_change_us) for row in rows if row.own_change_us] == [("1", 200)]


def test_a_line_in_a_copy_of_its_file_is_the_same_line():
    def side(file, us):
        line = LineRow(0, "main", "steps", "train", "optimizer", file, 9, "<module>", None, 10 * us, None, None)
        stage = StageRow(0, "train", 10, *[0] * 16)
        return [Tables(stages=[stage], lines=[line], source=[SourceRow(file, 9, "optimizer.step()")])]

    (row,) = line_changes([side("/a/train.py", 40), side("/a/faster.py", 4)], "train")
    assert (row.file, row.base_us, row.new_us) == ("/a/faster.py", 40, 4)
