import gzip
import json
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepscope
from stepscope.format.privacy import safe_command, safe_reason, safe_urls
from stepscope.record.recorder import current
from support.planted import loader, mlp
from support.training import record, train


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("--db-pass abc --pwd abc --passphrase=abc", "--db-pass *** --pwd *** --passphrase=***"),
        ("--api_keys abc def -p abc -pabc", "--api_keys *** *** -p *** ***"),
        ("db.login=abc +db.pin=1234 postgres://me:abc@host/x", "db.login=*** +db.pin=*** ***"),
        (
            "--pin 1234 --batch-size 64 --lr=3e-4 trainer.max_epochs=3",
            "--pin *** --batch-size 64 --lr=3e-4 trainer.max_epochs=3",
        ),
        ("--key abcd== --key my=word --key --Xy3_9zQ", "--key *** --key *** --key ***"),
        ("--steps abc --fast --amp true", "--steps *** --fast --amp true"),
    ],
)
def test_a_command_keeps_only_what_is_known_to_be_safe(words, kept):
    assert safe_command(["train.py", *words.split()]) == ["train.py", *kept.split()]


@settings(derandomize=True)
@given(st.text(), st.sampled_from(["--x {}", "--x={}", "{}", "x={}", "--lr {}", "-x{}", "s3://me:{}@host"]))
def test_no_spelling_lets_a_secret_through(text, spelling):
    words = [word.format(f"Zq8{text}") for word in spelling.split()]
    kept = safe_command(["train.py", *words])
    assert "Zq8" not in " ".join(kept)
    assert safe_command(kept) == kept


@pytest.mark.parametrize("url", ["ftp://me:a/b@c@host/x", "ftp://host/x?signature=abc&y=1", "ftp://token@host/x#abc"])
def test_a_url_keeps_its_host_and_path(url):
    assert safe_urls(f"Cannot reach {url} now.") == "Cannot reach ftp://host/x now."


def test_neither_the_command_nor_anothers_error_reaches_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "--login", "swordfish"])

    def loop(_):
        train(mlp(), loader(5))
        current().warn("Cannot reach ftp://me:swordfish@host/x.", ValueError("swordfish is wrong"))

    assert record(tmp_path, loop).warnings == ["Cannot reach ftp://host/x. (ValueError)"]
    assert "swordfish is wrong" in capsys.readouterr().err
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert b"swordfish" not in (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())


def test_what_format_1_kept_is_in_no_report(tmp_path):
    run = Path(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "run"))
    about = run / "rank-0/about.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"command": ["train.py", "--pwd", "swordfish"]}))
    assert "swordfish" not in stepscope.load(run).ranks[0]["command"]


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (
            "tensor 'batch['input_ids']' size mismatch at index 1",
            "tensor 'batch['input_ids']' size mismatch at index 1",
        ),
        ("token == 'hunter2'  # if token == 'hunter2':  # train.py:3", "token == …"),
        ('name == "it\'s # hunter2"', "name == …"),
        ("table['Hunter 2'] == 1234567890", "table[…] == …"),
        ("Can't trace it\n  Developer debug context: hunter2", "Can't trace it"),
    ],
)
def test_a_compilers_reason_keeps_no_text_of_the_programs(said, kept):
    assert safe_reason(said) == kept
