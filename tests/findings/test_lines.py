"""Each cause, made large in real training, is found on its line, and the page shows its evidence."""

import linecache

import pytest
import torch
from torch import nn

import stepscope
from stepscope.pipeline.job import analyse
from support.evidence import clock, judged
from support.mistakes import CAUSES, X, item_by_item, recorded, wide
from support.pages import assert_evidence_is_marked, page_and_json
from support.training import learn, sgd


def findings(out, program):
    return list(stepscope.load(recorded(out, program)).findings)


@pytest.fixture(scope="module", autouse=True)
def an_earlier_job(tmp_path_factory):
    """The first job of a process has that process's start-up, and here that would be other tests."""
    findings(tmp_path_factory.mktemp("first"), item_by_item)


@pytest.mark.parametrize("program", CAUSES, ids=lambda program: program.__name__)
def test_a_cause_is_found_on_its_line(launched, tmp_path, program):
    rule, advice, words = CAUSES[program]
    address, report = page_and_json(tmp_path / "page.html", analyse(str(recorded(tmp_path / "run", program))))
    found = report["findings"]
    (finding, *_) = [row for row in found if row["id"] == rule and advice in row["fix"]] or pytest.fail(str(found))
    assert linecache.getline(finding["file"], finding["line"]).endswith("# here\n")
    assert 0 < finding["run_saving_low_us"] <= finding["run_saving_us"] <= finding["run_cost_us"]
    assert (finding["stage"] is None) == (finding["saving_fraction"] is None)
    assert_evidence_is_marked(launched, address, report, finding, words, browsers=["chromium"])


def test_matrix_products_are_no_finding_even_outside_a_model(tmp_path):
    def program():
        model = wide()
        optimizer = sgd(model)
        for step in range(60):
            optimizer.zero_grad()
            mixed = (X + step) @ X @ X @ X / 1e9
            (model(mixed) @ X @ X).tanh().mean().backward()
            optimizer.step()

    assert {row["id"] for row in findings(tmp_path, program)} <= {"busy-core", "thread-contention", "unfused-optimizer"}


def test_the_call_that_begins_the_next_step_is_no_work_after_the_update(tmp_path):
    def program():
        model, probe = wide(8), nn.Linear(256, 1)
        optimizer = sgd(model)

        def step():
            learn(model, optimizer, X)
            with torch.no_grad():
                probe(X[:1])

        for _ in range(80):
            step()

    assert "dear-line" not in {row["id"] for row in findings(tmp_path, program)}


def test_growth_costs_what_a_phase_has_gained():
    found = judged(steps=clock(80, forward=1000, backward=[2000 + 100 * step for step in range(80)]))["step-growth"]
    assert found.cost_us == pytest.approx(3850)
    assert ("detach" in found.fix, "308 ms" in found.evidence, "1.23 s" in found.evidence) == (True, True, True)


def test_growth_that_begins_anew_with_each_epoch_is_found():
    steps = clock(
        80,
        forward=1000,
        other=[100 + 200 * (step % 20) for step in range(80)],
        starts_epoch=[step % 20 == 0 for step in range(80)],
    )
    assert "each epoch" in judged(steps=steps)["step-growth"].title


@pytest.mark.parametrize(
    "phases",
    [
        {phase: [1000 + 50 * step for step in range(80)] for phase in ("data", "forward", "backward")},
        {"forward": 1000, "backward": [1000] * 40 + [3000] * 40},
    ],
    ids=["a machine that gets busier", "one rise in level"],
)
def test_what_is_no_growth(phases):
    assert "step-growth" not in judged(steps=clock(80, **phases))
