"""Rules that need only the step clock."""

import numpy as np
import pytest
from pytest import approx

from stepscope.format.step_log import DISTURBED, WARMUP
from support.evidence import clock, judged


def loader(workers, worker_cpu_us=None, persistent_workers=False):
    settings = {"workers": workers, "batch_size": 4, "pin_memory": False, "persistent_workers": persistent_workers}
    return {"loader": settings | {"worker_cpu_us": worker_cpu_us}}


def test_a_step_of_pure_compute_has_no_finding():
    assert judged(steps=clock(forward=10_000, backward=20_000), cores=2, threads=2, waiting_for_core=0.0) == {}


def test_warm_up_alone_gives_no_finding():
    assert judged(steps=clock(2, kind=WARMUP, data=50_000, forward=1000)) == {}


def test_collections_count_for_their_mean_over_the_run():
    paused = np.tile([40_000, 0, 0, 0], 5)
    found = judged(steps=clock(forward=30_000, other=paused, gc_us=paused), facts={"collect_site": "a.py:3 in f"})
    assert (found["gc-pause"].where, found["gc-pause"].saving_fraction) == ("a.py:3 in f", approx(0.25, abs=0.03))


def test_automatic_collections_get_other_advice():
    assert "gc.freeze()" in judged(steps=clock(forward=30_000, gc_us=9000))["gc-pause"].fix


def test_brief_collections_are_no_finding():
    assert judged(steps=clock(forward=30_000, gc_us=200)) == {}


def test_one_long_collection_is_no_habit():
    assert judged(steps=clock(forward=30_000, gc_us=[50] * 19 + [140_000])) == {}


def test_the_compilers_garbage_is_part_of_recompiling():
    assert list(judged(steps=clock(forward=100_000, compile_us=60_000, gc_us=10_000))) == ["recompilation"]


def test_checkpoints_count_also_where_they_fall_outside_the_baseline():
    saving = np.tile([0, 0, 0, 0, 50_000], 4)
    steps = clock(forward=30_000, other=saving, checkpoint_us=saving, kind=np.where(saving, DISTURBED, 0))
    assert judged(steps=steps)["checkpoint-stall"].saving_fraction == approx(0.25, abs=0.02)


def test_a_slow_first_checkpoint_is_warm_up():
    saving = np.tile([0, 0, 0, 0, 50_000], 4)
    saving[4] = 300_000
    found = judged(steps=clock(forward=30_000, other=saving, checkpoint_us=saving))["checkpoint-stall"]
    assert found.saving_fraction == approx(0.25, abs=0.02)


@pytest.mark.parametrize("saves_us", [(900_000, 50_000), (50_000, 900_000)])
def test_two_checkpoints_are_a_habit_however_slow_one_was(saves_us):
    saving = np.zeros(20)
    saving[[9, 19]] = saves_us
    found = judged(steps=clock(forward=30_000, other=saving, checkpoint_us=saving))["checkpoint-stall"]
    assert "takes 5.00 ms of the mean step, and happened in 2 steps" in found.evidence


def test_one_checkpoint_is_no_habit():
    saving = [0] * 19 + [900_000]
    assert judged(steps=clock(forward=30_000, other=saving, checkpoint_us=saving)) == {}


def test_recompiling_in_most_steps():
    found = judged(steps=clock(forward=100_000, compile_us=np.tile([90_000, 70_000], 10)))["recompilation"]
    assert found.saving_low < found.saving_fraction == approx(0.78, abs=0.02)


@pytest.mark.parametrize("compiling", [[0], [0, 3]], ids=["in warm-up", "and once more"])
def test_the_first_compilations_are_no_finding(compiling):
    cost = np.isin(np.arange(20), compiling) * 5e6
    assert judged(steps=clock(forward=10_000 + cost, compile_us=cost, kind=[WARMUP] + [0] * 19)) == {}


def test_loading_that_waits_on_storage_needs_no_cores():
    steps = clock(data=60_000, data_cpu_us=600, forward=20_000)
    found = judged(steps=steps, facts=loader(0), cores=2, threads=1)["input-bound"]
    assert found.saving_fraction == approx(0.74, abs=0.02)
    assert "num_workers=4" in found.fix
    assert "neither computes nor queues" in found.evidence


def test_loading_that_computes_saves_only_what_the_cores_allow():
    steps = clock(data=80_000, data_cpu_us=80_000, forward=20_000)
    found = judged(steps=steps, facts=loader(0), cores=2, threads=1)["input-bound"]
    assert 0.4 < found.saving_fraction <= 0.5
    assert "num_workers=2" in found.fix


def test_more_workers_are_not_advised_where_the_cores_are_full():
    steps = clock(data=30_000, forward=20_000, samples=4)
    found = judged(steps=steps, facts=loader(2, worker_cpu_us=80_000), cores=2, threads=1)["input-bound"]
    assert "will not help" in found.fix


def test_a_wait_shorter_than_a_handover_is_not_blamed_on_the_cores():
    found = judged(steps=clock(data=120, data_cpu_us=120, forward=300), facts=loader(0), cores=2, threads=1)
    assert "would cost as much" in found["input-bound"].fix


def test_a_wait_at_each_epochs_start_asks_for_persistent_workers():
    first = np.tile([True, False, False, False], 5)
    steps = clock(data=first * 200_000 + 100, forward=20_000, starts_epoch=first)
    assert "Keep workers alive" in judged(steps=steps, facts=loader(2), cores=8)["input-bound"].fix


def test_workers_that_keep_up_are_no_finding():
    assert judged(steps=clock(data=400, forward=20_000), facts=loader(2, 5000), cores=4, threads=1) == {}


def test_the_cost_of_taking_batches_is_not_blamed_on_storage():
    steps = clock(data=6000, data_cpu_us=5000, forward=30_000)
    found = judged(steps=steps, facts=loader(1, 4000), cores=4, threads=1)["input-bound"]
    assert "disk" not in found.evidence
    assert "hand over" in found.fix


def test_gradients_in_evaluation():
    steps = clock(stage="eval", forward=20_000)
    assert "no_grad" in judged(steps=steps, facts={"records_gradients": True})["debug-mode"].fix
    assert judged(steps=steps, facts={"records_gradients": False}) == {}


def test_evaluation_that_uses_its_gradients_is_no_finding():
    assert judged(steps=clock(stage="eval", forward=20_000, backward=9000), facts={"records_gradients": True}) == {}


def test_anomaly_detection_with_no_window_has_no_figure():
    found = judged(steps=clock(forward=100, backward=100), facts={"anomaly_detection": True})["debug-mode"]
    assert found.saving_fraction is None


def test_threads_of_several_ranks_share_the_cores():
    about = {"cores": 8, "threads": 8, "local_world_size": 4, "waiting_for_core": 0.6}
    assert "set_num_threads(2)" in judged(steps=clock(forward=20_000), **about)["thread-contention"].fix


def test_a_share_of_a_core_is_not_rounded_to_none():
    found = judged(steps=clock(forward=20_000), cores=2, threads=2, local_world_size=4, waiting_for_core=0.6)
    assert "0.5 cores" in found["thread-contention"].evidence


def test_an_iterable_data_set_has_to_be_shared_out():
    facts = {"loader": loader(0)["loader"] | {"is_iterable": True}}
    assert "own share" in judged(steps=clock(data=60_000, forward=20_000), facts=facts, cores=2)["input-bound"].fix


@pytest.mark.parametrize("about", [{"threads": 1, "waiting_for_core": 0.7}, {"threads": 8, "waiting_for_core": 0.02}])
def test_contention_needs_both_too_many_threads_and_a_queue(about):
    assert judged(steps=clock(forward=20_000), cores=2, **about) == {}


def test_findings_together_never_save_more_than_the_step():
    steps = clock(data=90_000, forward=10_000, gc_us=80_000, data_cpu_us=0)
    found = judged(steps=steps, facts=loader(0), cores=4, threads=1)
    assert len(found) == 2
    assert sum(row.saving_fraction for row in found.values()) <= 1
