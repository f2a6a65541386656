"""The report's page in a real Chromium, at a phone's width."""

from pathlib import Path

import browsing
from made_runs import make_run
from reports import dopamine_json, report

pytestmark, browser, page = browsing.IN_A_BROWSER, browsing.browser, browsing.page


def test_each_name_and_its_scores_fit_a_phone_together(page):
    Path("theirs").mkdir()
    for game in ("pong", "breakout"):
        for seed in (0, 1):
            name = "a_name_without_any_space_in_it_that_is_wider_than_the_screen"
            make_run(f"{game}{seed}", game, seed, 12345 * (seed + 1), agent=name, steps=450_000)
        Path("theirs", f"{game}.json").write_text(dopamine_json())
    report("baselines=theirs", drawn=("training-frames.png", "narrow-training-frames.png"))
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(Path("runs/report/report.html").absolute().as_uri())
    page.get_by_text("All 4").click()
    edges = page.locator("td:visible").evaluate_all(
        "cells => cells.map(cell => cell.getBoundingClientRect().left + cell.scrollWidth)"
    )
    assert len(edges) > 50
    assert max(edges) <= 390
    browsing.expect(page.locator("#scores td:visible").nth(1)).to_contain_text("18,517.5")
    assert page.locator("img").first.evaluate("image => image.naturalWidth") == 650  # one column
