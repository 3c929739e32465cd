"""The pages of `diff`, `race` and `tune`."""

from stepscope.api.compare import difference_of
from stepscope.comparison.difference import RaceFacts
from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.render.page.html import diff_page, tuning_page
from support.browser import card, cells, settled
from support.commands import stepscope
from support.pages import MARKUP, gpu_trace, written


def sides(folder):
    base = gpu_trace(steps=12, name=MARKUP).write(folder / "before.json")
    return base, gpu_trace(steps=12, slowed_us=3000).write(folder / "after.json")


def test_a_diff_leads_with_the_layer_that_changed(opened, tmp_path):
    printed = stepscope("diff", "--html", tmp_path / "diff.html", *sides(tmp_path)).stdout
    with opened((tmp_path / "diff.html").as_uri()) as page:
        main = settled(page, "change")
        assert main.locator(".headline").text_content() == printed.splitlines()[0]
        assert printed.startswith("30% slower")
        assert "10.0 ms over 12 steps in before.json" in main.locator(".sides").inner_text()
        assert main.locator("h2").first.text_content() == "Layers that changed"
        assert [(row["Name"], row["Change"]) for row in cells(main)] == [("Linear_0", "+3.00 ms")]
        operators = {row["Name"]: row for row in cells(card(main, "Operators"))}
        assert operators["aten::mm"]["Change"] == "+3.00 ms"
        assert {f"{MARKUP} (removed)", "aten::relu (added)"} <= operators.keys()


def test_a_race_says_how_it_was_run(opened, tmp_path):
    found, _ = difference_of(*map(str, sides(tmp_path)), 1, None)
    found.race = RaceFacts(pairs=4, total_us=30e6, side_by_side=False)
    with opened(written(tmp_path / "race.html", diff_page(found))) as page:
        assert "From 4 pairs of processes, in 30.0 s." in card(settled(page, "change"), "Verdict").text_content()


def test_tune_shows_its_gain_its_edits_and_each_trial(opened, tmp_path):
    trials = [
        TrialRow("workers", "faster", None, -0.4, -0.45, -0.35, "identical", 10**9, 2e6, 50),
        TrialRow("compile", "failed", MARKUP),
        TrialRow("tf32", "skipped", "It needs a GPU."),
    ]
    edits = [EditRow("workers", "/project/train.py", 7, "DataLoader(..., num_workers=4)")]
    tuning = Tuning("train", 1e5, 10**9, trials, None, ["workers"], -0.4, -0.45, -0.35, "", edits)
    with opened(written(tmp_path / "tune.html", tuning_page(tuning))) as page:
        main = settled(page, "tuning")
        assert (
            main.locator(".headline").text_content() == "40% off each step (-45.0% to -35.0%), measured with 1 change."
        )
        assert "/project/train.py:7DataLoader(..., num_workers=4)" in card(main, "What to change").text_content()
        assert [(row["Trial"], row["Verdict"], row["Step"], row["Repaid in"]) for row in cells(main)] == [
            ("workers", "faster", "-40% ± 5", "50 steps"),
            (f"compile{MARKUP}", "failed", "-", "\N{EN DASH}"),
        ]
        assert "It needs a GPU." in card(main, "Not tried").text_content()
