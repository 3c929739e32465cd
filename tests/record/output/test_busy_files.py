from pathlib import Path

from stepscope.format import layout
from support.planted import loader, mlp
from support.training import counts, record, train


def test_a_reader_that_holds_a_file_open_as_on_windows_costs_nothing(tmp_path, monkeypatch):
    def replace(draft, path):
        if Path(path).name == layout.ABOUT_FILE and Path(path).exists() and refusals:
            raise refusals.pop()
        return original(draft, path)

    def loop(profile):
        train(mlp(), loader(4))
        profile._recorder.flush()
        train(mlp(), loader(4))

    original, refusals = Path.replace, [PermissionError(13, "Access is denied")] * (layout._TRIES + 3)
    monkeypatch.setattr(Path, "replace", replace)
    report = record(tmp_path, loop, steps=0)
    assert (refusals, counts(report), report.warnings) == ([], {"train": 8}, [])
    assert report.ranks[0]["status"] == "finished"
