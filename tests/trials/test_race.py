import json
import sys
import time
from statistics import median

import pytest

from stepscope import machine
from stepscope.trials.entrant import Program
from stepscope.trials.heat import Track
from stepscope.trials.race import Race
from stepscope.trials.shield.shield import shield
from support.commands import stepscope
from support.turns import FLAGS, PROGRAMS, PROTECTION, line, needs_shield, program, quoted

pytestmark = pytest.mark.usefixtures("quick_start")


def one_pair(base, new):
    with shield(PROTECTION) as shielded:
        race = Race(Track(shielded, (base, new), time.monotonic() + 200, explains=False))
        race.heats.append(race._next_heat())
    return race


def steps_ms(race, side):
    return [sum(lap["phases_us"]) / 1000 for lap in race.heats[0].laps(side)]


@needs_shield
def test_a_race_names_what_changed_and_leaves_no_mark(tmp_path):
    for name in ("best.pt", "log.txt"):
        (tmp_path / name).write_text("precious")
    page = tmp_path / "race.html"
    flags = "--json", "--fail-above", 5, "--html", page, "--seconds", 60
    done = stepscope("race", *flags, quoted("saving", 20), quoted("saving", 60), cwd=tmp_path, status=1)
    found = json.loads(done.stdout)
    assert (found["verdict"], found["race"]["side_by_side"]) == ("slower", True)
    assert found["new"]["step_us"] - found["base"]["step_us"] == pytest.approx(40_000, rel=0.2)
    tops = [found[table][0] for table in ("phases", "layers", "lines")]
    assert (tops[0]["name"], tops[1]["name"], tops[2]["line"]) == ("forward", "wait", line("the layer"))
    assert [top["change_us"] for top in tops] == pytest.approx([40_000] * 3, rel=0.25)
    assert page.stat().st_size
    assert {file.name: file.read_text() for file in tmp_path.iterdir() if file != page} == {
        "best.pt": "precious",
        "log.txt": "precious",
    }


@pytest.mark.parametrize(("slow", "step_ms"), [(("loading", 60, 2), 30), (("prefetching", 30), 30)])
def test_a_slow_loader_gains_nothing_from_its_pause(slow, step_ms):
    times = steps_ms(one_pair(program("steady", 40), program(*slow)), 1)
    assert sum(times) / len(times) > 0.9 * step_ms


@needs_shield
def test_two_jobs_of_two_ranks_share_a_port():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", str(PROGRAMS), "distributed"]
    race = one_pair(Program("a", [*launcher, "10"]), Program("b", [*launcher, "70"]))
    assert race.why_apart is None
    assert median(steps_ms(race, 1)) - median(steps_ms(race, 0)) == pytest.approx(60, rel=0.25)


def test_two_that_do_not_fit_alternate(monkeypatch):
    monkeypatch.setattr(machine, "memory_limit_bytes", lambda: 100_000_000)
    race = one_pair(program("steady", 10), program("steady", 40, 30))
    assert race.why_apart == "two copies do not fit in the host's memory"
    assert median(steps_ms(race, 1)) - median(steps_ms(race, 0)) == pytest.approx(30, rel=0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no-such-program", "BASE failed with status 127"),
        (f"{sys.executable} -c 1/0", "ZeroDivisionError: division by zero"),
        (quoted("steady", 1, 3), "BASE ended after too few train steps"),
        (quoted("serving"), "pass --stage eval"),
    ],
)
def test_a_program_that_cannot_race_is_one_error(tmp_path, text, message):
    error = stepscope("race", *FLAGS, text, text, cwd=tmp_path, status=2).stderr
    assert message in error
    assert error.count("\n") == 1
