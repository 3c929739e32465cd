import json
import signal
import subprocess
import time
from contextlib import suppress

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from stepscope.findings.finding import Remedy
from stepscope.trials import tune
from stepscope.trials.auditions import audition
from stepscope.trials.changes import TRIALS
from stepscope.trials.changes.trial import NotWorthTrying, Profile
from stepscope.trials.entrant import Dropout
from stepscope.trials.inside.audition import _fingerprint
from stepscope.trials.numerics import judged
from stepscope.trials.shield.shield import shield
from support.commands import STEPSCOPE, stepscope
from support.evidence import defined
from support.turns import FLAGS, PROGRAMS, PROTECTION, line, program

pytestmark = pytest.mark.usefixtures("quick_start")


def heard(words, seed=0, seconds=200, **changes):
    with shield(PROTECTION) as shielded:
        return audition(shielded, program(*words, changes=changes), time.monotonic() + seconds, seed)


def test_workers_are_found_with_their_line_though_augmentation_is_random(tmp_path):
    flags, page = (*FLAGS, "--json", "--only", "workers,tf32"), tmp_path / "page.html"
    found = json.loads(stepscope("tune", *flags, "--html", page, PROGRAMS, "loading", 40, 0, 30, cwd=tmp_path).stdout)
    assert 'data-part="tuning"' in page.read_text()
    workers, tf32 = found["trials"]
    assert (found["best"], workers["numerics"], tf32["verdict"]) == (["workers"], "identical", "skipped")
    assert found["change_low"] < found["change"] < found["change_high"] < -0.3
    assert found["code"] == f"{PROGRAMS}:{line('the loader')}: DataLoader(..., num_workers=2, persistent_workers=True)"
    assert workers["peak_bytes"] > found["peak_bytes"] > 50e6


def test_an_interrupt_gives_what_is_known_and_a_wrong_gain_is_not_best(tmp_path):
    words = [STEPSCOPE, "tune", *FLAGS, PROGRAMS, "unsharded"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tuning:
        next(text for text in tuning.stderr if "so far" in text)
        tuning.send_signal(signal.SIGTERM)  # As Ctrl-C, which a job in the background ignores.
        text = " ".join(tuning.stdout.read().split())
    assert tuning.returncode == 130
    assert text.startswith("No gain was shown in 1 trial.")
    assert "different" in text
    assert "needs sharding" in text
    assert "compile Not tried. Tuning ended before this was timed." in text


def test_the_rest_go_on_after_a_trial_crashes():
    def interrupt_at_a_gain(_):
        """Making the gain exact would take many more pairs."""
        if tuner.result().best:
            raise KeyboardInterrupt

    with shield(PROTECTION) as shielded, suppress(KeyboardInterrupt):
        names = ["workers", "fused-optimizer"]
        tuner = tune.Tuner(shielded, program("fragile", "crash"), names, time.monotonic() + 100, interrupt_at_a_gain)
        tuner.run()
    workers, fused = tuner.result().trials
    assert (workers.verdict, workers.change) == ("failed", None)
    assert "ZeroDivisionError: division by zero" in workers.reason
    assert fused.numerics in ("identical", "rounding")
    assert fused.code == f"{PROGRAMS}:{line('the optimizer')}: Adam(..., fused=True)"
    assert fused.change < 0


@pytest.mark.parametrize(("how", "reason"), [("hang", "when its time was up"), ("kill", "memory runs out")])
def test_a_trial_that_hangs_or_is_killed_has_its_reason(how, reason):
    site = f"{PROGRAMS}:{line('the optimizer') + 1} in fragile"
    with pytest.raises(Dropout, match=reason):
        heard(["fragile", how], seconds=8 if how == "hang" else 200, workers={"site": site, "workers": 2})


def test_other_random_numbers_in_the_model_are_no_other_result():
    original, reseeded = (heard(["convolving"], seed) for seed in (0, 1))
    changes = {name: TRIALS[name].plan(original.profile).options for name in ("channels-last", "bf16", "threads")}
    changed = heard(["convolving"], **changes)
    assert original.conduct["batches"] == changed.conduct["batches"]
    assert len(set(original.conduct["batches"])) == len(original.conduct["losses"]) == 8
    assert judged(changed.conduct, original.conduct, reseeded.conduct, 3e-2, False).numerics == "rounding"
    assert changed.profile.survey["threads"] == changes["threads"]["threads"]


@pytest.mark.parametrize(("words", "mark"), [(["loading", 0, 0], "the model"), (["stacked"], "the stack")])
def test_compile_compiles_the_model_and_names_its_line(words, mark):
    original = heard(words)
    plan = TRIALS["compile"].plan(original.profile)
    assert plan.edits[0].site == f"{PROGRAMS}:{line(mark)} in {words[0]}"
    compiled = heard(words, compile=plan.options)
    assert compiled.setup_us > original.setup_us + 500_000
    assert compiled.conduct["batches"] == original.conduct["batches"]
    assert compiled.profile.survey["models"][0]["is_compiled"]
    with pytest.raises(NotWorthTrying):
        TRIALS["compile"].plan(compiled.profile)


class Image(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize(
    "form",
    [
        torch.Tensor.t,
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        lambda x: x.as_subclass(Image),
        lambda x: TwoTensor(x, x.clone()),
    ],
    ids=["strided", "coo", "csr", "subclass", "wrapper"],
)
def test_batches_of_any_layout_are_told_apart_by_their_values(form):
    first, again, other = (_fingerprint(form(torch.eye(30) * scale)) for scale in (1, 1, 2))
    assert first == again != other


def conduct(*losses, batches=(1, 2)):
    return {"batches": list(batches), "losses": list(losses)}


@pytest.mark.parametrize(
    ("trial", "reseeded", "touches_data", "numerics"),
    [
        (conduct(2, 1), conduct(2, 1), False, "identical"),
        (conduct(2, 1.0001), conduct(2, 1), False, "rounding"),
        (conduct(2, 1.1), conduct(2, 1), False, "different"),
        (conduct(2, 1.1), conduct(2, 0.95), False, "rounding"),
        (conduct(2, float("nan")), conduct(2, 0.95), False, "different"),
        (conduct(2, 1, batches=[1, 3]), conduct(2, 1), False, "different"),
        (conduct(2, 1, batches=[3, 4]), conduct(2, 1, batches=[5, 6]), True, None),
        (conduct(), conduct(2, 1), False, None),
    ],
)
def test_numerics(trial, reseeded, touches_data, numerics):
    assert judged(trial, conduct(2, 1), reseeded, 1e-3, touches_data).numerics == numerics


def profile(data_us=0, data_cpu_us=0, cores=8, **survey):
    model = {"type": "Net", "site": None, "call_site": None, "device": "cuda", "dtype": "float32"}
    model |= {"has_convolutions": True, "is_compiled": False, "is_autocast": False}
    usual = {"framework": None, "loader": {"workers": 0}, "optimizers": [], "models": [model], "capability": 8}
    usual |= {"threads": 8, "threads_site": None, "uses_tf32": False, "uses_cudnn_benchmark": False}
    return Profile(usual | survey, [data_us, 4000, 6000, 0, 0], data_cpu_us, cores)


@pytest.mark.parametrize(
    ("seen", "workers"),
    [
        (profile(80_000, 100, cores=2), 10),
        (profile(80_000, 80_000, cores=4), 4),
        (profile(10_000, loader={"workers": 2}), 5),
        (profile(1000, 1000), 2),
    ],
)
def test_workers_are_as_many_as_hide_the_wait_and_have_cores(seen, workers):
    assert TRIALS["workers"].plan(seen).options["workers"] == workers


@pytest.mark.parametrize("name", ["tf32", "pinned-memory", "cudnn-benchmark"])
def test_some_trials_are_for_a_gpu(name):
    assert TRIALS[name].plan(profile()).edits
    with pytest.raises(NotWorthTrying, match="needs a GPU"):
        TRIALS[name].plan(profile(capability=None))


@pytest.mark.parametrize(
    ("framework", "site", "code"),
    [
        (None, None, "AdamW(..., fused=True)"),
        ("transformers", "train.py:3 in main", "AdamW(..., fused=True)"),
        ("transformers", "train.py:9 in main", 'TrainingArguments(..., optim="adamw_torch_fused")'),
    ],
)
def test_only_a_trainers_own_optimizer_is_fused_through_its_arguments(framework, site, code):
    optimizer = {"type": "AdamW", "is_torchs": True, "can_fuse": True, "site": site}
    survey = {"framework": framework, "models": [{"call_site": "train.py:9 in main"}], "optimizers": [optimizer]}
    assert TRIALS["fused-optimizer"].plan(Profile(survey, [0, 4000, 4000, 2000, 0], 0, 8)).edits == [(site, code)]


def test_findings_name_only_trials_that_exist():
    named = {name for remedy in defined(Remedy) if remedy.trial for name in remedy.trial.split(",")}
    assert {"workers", "threads", "fused-optimizer", "compile"} <= named <= TRIALS.keys()
