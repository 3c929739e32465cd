import os
import time
from pathlib import Path

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, T5Config, T5ForConditionalGeneration

import stepscope
from stepscope.integrations.transformers import ProfilerCallback
from stepscope.record.observers import speed
from stepscope.record.recorder import current
from support import commands
from support.hugging_face import Model, samples, trainer
from support.planted import BATCH, FORWARD_US, assert_training, numbers, rows, traced
from support.training import counts, record

UNCHANGED = """
from transformers import Trainer  # Before torch, which it imports.
from support.hugging_face import samples, trainer

run = trainer("model", max_steps=6, gradient_accumulation_steps=2, eval_strategy="steps", eval_steps=3)
run.train()
run.predict(samples(3))
"""


def test_training_evaluation_and_prediction_are_stages_of_one_run(tmp_path):
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "eval_strategy": "steps", "eval_steps": 7}
    run = trainer(tmp_path / "model", ProfilerCallback(out=tmp_path / "out"), **options)
    callbacks = list(run.callback_handler.callbacks)
    run.train()
    run.evaluate(samples(3))
    run.predict(samples(8))
    assert run.callback_handler.callbacks == callbacks

    report = stepscope.load(tmp_path / "out")
    assert_training(report, 12, batches=2)
    assert traced(report) == [5, 6, 7, 8, 9]
    assert numbers(report, "validate") == traced(report, "validate") == list(range(2 + 2 + 3))
    assert (numbers(report, "predict"), traced(report, "predict")) == (list(range(8)), [3, 4, 5, 6, 7])
    assert all(row["forward_us"] >= FORWARD_US for row in (*report.steps, *rows(report.layers, name="net.1")))
    assert {(row["stage"], row["samples"]) for row in report.steps} == {
        ("train", 2 * BATCH),
        ("validate", BATCH),
        ("predict", BATCH),
    }


def test_evaluations_after_each_epoch_share_one_schedule(tmp_path):
    callback = ProfilerCallback(out=tmp_path / "out", skip=5, steps=2)
    trainer(tmp_path / "model", callback, batches=1, num_train_epochs=3, eval_strategy="epoch").train()
    report = stepscope.load(tmp_path / "out")
    assert (traced(report), traced(report, "validate")) == ([1, 2], [4, 5])


def test_weights_are_the_same(tmp_path):
    runs = [trainer(tmp_path, *callbacks, max_steps=7) for callbacks in ([], [ProfilerCallback(out=tmp_path / "out")])]
    runs[1].model.load_state_dict(runs[0].model.state_dict())
    for run in runs:
        run.train()
    assert all(map(torch.equal, runs[0].model.parameters(), runs[1].model.parameters()))


def test_an_exception_keeps_the_trace_and_turns_the_profiler_off(tmp_path):
    class Failing(Model):
        calls = 0

        def forward(self, x, labels):
            self.calls += 1
            return super().forward(x, labels) if self.calls < 9 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        trainer(tmp_path / "model", ProfilerCallback(out=tmp_path / "out"), model=Failing(), max_steps=12).train()
    assert not torch.autograd._profiler_enabled()
    report = stepscope.load(tmp_path / "out")
    assert_training(report, 8)
    assert traced(report) == [5, 6, 7]


def evaluated_with_speed(folder):
    run = trainer(folder / "model", max_steps=6, logging_steps=1)
    with stepscope.profile(folder / "out", steps=0, log_speed=True):
        run.train()
        current().flush()
        return run.evaluate(), run.state.log_history[-1]


def test_logging_the_speed_leaves_what_evaluate_returns(tmp_path):
    returned, logged = evaluated_with_speed(tmp_path)
    assert "stepscope/train/step_ms" in logged
    assert returned == {key: value for key, value in logged.items() if not key.startswith("step")}
    assert returned["epoch"] == 0.5


def test_a_fault_in_the_speed_is_one_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(speed, "rates", lambda *_: 1 / 0)
    returned, _ = evaluated_with_speed(tmp_path)
    assert "eval_loss" in returned
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1


def test_a_misspelled_keyword_is_refused():
    with pytest.raises(stepscope.StepscopeError, match="'shapes'"):
        ProfilerCallback(shpaes=True)


def test_an_unchanged_script_gets_the_same_stages_and_steps(tmp_path, monkeypatch, quick_start):
    (tmp_path / "train.py").write_text(UNCHANGED)
    monkeypatch.setenv("PYTHONPATH", str(Path(commands.__file__).parents[1]), prepend=os.pathsep)
    commands.stepscope("run", "-o", "out", "train.py", cwd=tmp_path)
    report = stepscope.load(tmp_path / "out")
    assert [row["stage"] for row in report.steps] == (["train"] * 3 + ["validate"] * 2) * 2 + ["predict"] * 3
    assert_training(report, 6, batches=2)


def test_a_save_after_an_evaluation_is_in_its_training_step(tmp_path):
    class SlowToSave(Model):
        def state_dict(self, *args, **kwargs):
            time.sleep(0.3)
            return super().state_dict(*args, **kwargs)

    options = {"max_steps": 9, "eval_strategy": "steps", "eval_steps": 4, "save_strategy": "steps", "save_steps": 4}
    trainer(tmp_path / "model", ProfilerCallback(out=tmp_path / "out"), model=SlowToSave(), **options).train()
    report = stepscope.load(tmp_path / "out")
    assert {3, 7} <= {row["step"] for row in rows(report.steps, stage="train") if row["other_us"] >= 300_000}
    assert traced(report) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("has_encoder", [False, True])
def test_generation_is_a_prefill_and_then_a_step_for_each_token(tmp_path, has_encoder):
    if has_encoder:
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        model = T5ForConditionalGeneration(T5Config(vocab_size=50, decoder_start_token_id=0, **sizes))
    else:
        model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2, eos_token_id=1))

    def loop(_):
        for prompts in torch.utils.data.DataLoader(torch.randint(2, 50, (8, 5)), 2):
            model.eval().generate(prompts, min_new_tokens=6, max_new_tokens=6, pad_token_id=0)

    report = record(tmp_path, loop)
    assert counts(report) == {"prefill": 4, "decode": 4 * 5}
    assert traced(report, "prefill") == traced(report, "decode") == [2, 3]
    assert {row["samples"] for row in rows(report.steps, stage="prefill")} == {2}
    encoding = {row["stage"] for row in rows(report.layers, name="encoder") if row["forward_us"]}
    assert encoding == ({"prefill"} if has_encoder else set())
