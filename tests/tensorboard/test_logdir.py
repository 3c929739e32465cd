import os

from stepscope.tensorboard.logdir import profiles


def touch(path, modified=1000):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    os.utime(path, (modified, modified))
    return path


def run(folder, modified=1000):
    for name in ("run.json", "rank-0/steps.bin", "rank-0/train-5.pt.trace.json.gz"):
        touch(folder / name, modified)
    return folder


def listed(logdir):
    return [(profile.kind, profile.name) for profile in profiles(str(logdir))]


def test_runs_and_traces_are_listed_newest_first(tmp_path):
    run(tmp_path / "logs/old")
    run(tmp_path / "new", modified=3000)
    touch(tmp_path / "torch/host_1.17.pt.trace.json", 2000)
    touch(tmp_path / "torch/host_2.17.pt.trace.json.gz", 2000)
    touch(tmp_path / "torch/settings.json")
    touch(tmp_path / "torch/checkpoints/last.ckpt")
    assert listed(tmp_path) == [
        ("run", "new"),
        ("traces", "torch/"),
        ("trace", "torch/host_1.17.pt.trace.json"),
        ("trace", "torch/host_2.17.pt.trace.json.gz"),
        ("run", "logs/old"),
    ]
    assert listed(tmp_path / "new") == [("run", "new")]
    assert listed(tmp_path / "absent") == []


def test_a_growing_run_changes_its_version(tmp_path):
    run(tmp_path / "run")
    (before,) = profiles(str(tmp_path))
    (tmp_path / "run/rank-0/steps.bin").write_bytes(bytes(80))
    assert profiles(str(tmp_path))[0].version != before.version


def test_links_out_of_the_folder_are_not_followed(tmp_path):
    logs, outside = tmp_path / "logs", run(tmp_path / "outside")
    secret = touch(tmp_path / "secret.pt.trace.json")
    touch(logs / "torch/a.pt.trace.json")
    touch(logs / "torch/b.pt.trace.json")
    (logs / "torch/c.pt.trace.json").symlink_to(secret)
    (logs / "linked").symlink_to(outside)
    (logs / "loop").symlink_to(logs)
    (run(logs / "window") / "rank-0/train-9.pt.trace.json.gz").symlink_to(secret)
    (run(logs / "rank") / "rank-1").symlink_to(outside / "rank-0")
    assert listed(logs) == [
        ("traces", "torch/"),
        ("trace", "torch/a.pt.trace.json"),
        ("trace", "torch/b.pt.trace.json"),
    ]
    assert [entry.name for entry in profiles(str(logs))[0].files] == ["a.pt.trace.json", "b.pt.trace.json"]
    (tmp_path / "shortcut").symlink_to(logs)
    assert listed(tmp_path / "shortcut") == listed(logs)


def test_a_name_that_is_not_utf8_is_spelled_out(tmp_path):
    touch(tmp_path / os.fsdecode(b"\xff.pt.trace.json"))
    assert listed(tmp_path) == [("trace", "\\xff.pt.trace.json")]
