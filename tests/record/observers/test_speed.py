"""Tokens, and the speed in each logger. A tracker runs in a process of its own, offline or on a local store."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn

from support.commands import stepscope
from support.training import record

pytestmark = pytest.mark.usefixtures("quick_start")
PROGRAM = """
import json, threading, time, torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(10, 8), nn.Linear(8, 10)

    def forward(self, input_ids):
        time.sleep(0.05)
        return {"loss": self.head(self.words(input_ids)).mean()}

model, batch = Model(), torch.ones(4, 16, dtype=torch.long)

def steps(count=40):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(count):
        model(input_ids=batch)["loss"].backward()
        optimizer.step()
        yield step
"""
LOGGERS = {
    "lightning": """
        import lightning, csv
        class Module(lightning.LightningModule):
            def training_step(self, batch):
                self.log("loss", loss := self.model(**batch)["loss"])
                return loss
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        (module := Module()).model = model
        logger = lightning.pytorch.loggers.CSVLogger(".")
        trainer = lightning.Trainer(logger=logger, max_steps=40, log_every_n_steps=10, enable_progress_bar=False)
        trainer.fit(module, torch.utils.data.DataLoader([{"input_ids": batch}] * 40, batch_size=None))
        last = list(csv.DictReader(open(f"{logger.log_dir}/metrics.csv")))[-1]
    """,
    "transformers": """
        import transformers
        arguments = transformers.TrainingArguments("out", max_steps=40, logging_steps=10, per_device_train_batch_size=4)
        trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": batch[0]}] * 200)
        trainer.train()
        last = trainer.state.log_history[-2]
    """,
    "wandb": """
        import wandb
        run = wandb.init(mode="offline")
        for step in steps():
            wandb.log({"loss": 1})
        assert run.step == 40
        last = {key: run.summary[key] for key in run.summary.keys()}
        run.finish()
    """,
    "mlflow": """
        import mlflow
        from mlflow import log_metric
        mlflow.set_tracking_uri("sqlite:///store.db")
        with mlflow.start_run() as run:
            for step in steps():
                log_metric("loss", 1, step=step)
        mlflow.flush_async_logging()
        last = mlflow.get_run(run.info.run_id).data.metrics

        def log_late():
            # Once the main thread is over, MLflow takes no metric in the background, as ours are given.
            threading.main_thread().join()
            for step in (40, 41):
                mlflow.MlflowClient().log_metric(run.info.run_id, "loss", 1, step=step)
        threading.Thread(target=log_late).start()
    """,
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_the_speed_goes_through_the_programs_own_logger(tmp_path, logger):
    pytest.importorskip(logger)
    (tmp_path / "train.py").write_text(f"{PROGRAM}{textwrap.dedent(LOGGERS[logger])}\nprint(json.dumps(last))")
    quiet = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "HOME": str(tmp_path)}
    flags = "--log-speed", "--steps", 0, "--peak-flops", 1e7
    done = stepscope("run", *flags, "train.py", cwd=tmp_path, env=os.environ | quiet)
    last = json.loads(done.stdout.splitlines()[-1])
    step_ms, rate, mfu = (float(last[f"stepscope/train/{name}"]) for name in ("step_ms", "tokens_per_second", "mfu"))
    assert step_ms >= 50
    assert "loss" in last
    assert rate == pytest.approx(64 / step_ms * 1000, rel=0.2)
    assert mfu == pytest.approx(6 * 80 * rate / 1e7, rel=0.2)
    assert ("Traceback" in done.stderr, done.stderr.count("stepscope: The speed")) == (False, logger == "mlflow")


def test_a_running_job_shows_its_speed_now(tmp_path):
    (tmp_path / "train.py").write_text(f"{PROGRAM}\nfor step in steps(10**6): print(step, flush=True)")
    words = [sys.executable, "-m", "stepscope", "run", "--steps", "0", "--peak-flops", "1e7", "train.py"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        next(line for line in job.stdout if int(line) > 40)
        text = " ".join(stepscope("report", cwd=tmp_path).stdout.split())
        job.kill()
    now = text.partition("Now: ")[2].partition("over the last")[0]
    assert "tokens/s, MFU" in now
    assert "Counted as input_ids of Model, with any padding." in text


class Reader(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.words, self.part = nn.Embedding(10, 8), part

    def forward(self, words):
        x = self.words(words)
        return self.part(x)[0] if isinstance(self.part, nn.RNNBase) else self.part(x)


@pytest.mark.parametrize(
    ("part", "tokens", "flops"),
    [(nn.LSTM(8, 8), 64, 6 * 512 * 64), (nn.Linear(8, 1), None, None)],
    ids=["a language model", "a recommender"],
)
def test_whole_numbers_are_tokens_only_for_a_model_that_reads_sequences(tmp_path, part, tokens, flops):
    def loop(_):
        student, teacher, words = Reader(part), Reader(nn.LSTM(8, 8)), torch.ones(4, 16, dtype=torch.long)
        optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
        for _ in range(20):
            with torch.no_grad():
                target = teacher(words)
            (student(words) - target).sum().backward()
            optimizer.step()

    report = record(tmp_path, loop, steps=0)
    assert {row["tokens"] for row in report.steps[1:]} == {tokens}
    assert [(row["flops"], row["method"]) for row in report.utilisation] == [(flops, "tokens")] * bool(flops)
