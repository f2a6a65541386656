import re
import sys
from pathlib import Path

import pytest

from running import CARTPOLE, ROOT, run, scalars


def python_block(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


@pytest.mark.parametrize(("page", "printed"), [("replay.md", r"\d+"), ("python.md", "Finished")])
def test_examples_run(page, printed, capsys):
    exec(python_block(page), {})
    assert re.search(printed, capsys.readouterr().out)


def test_the_example_collector_plugs_in_from_the_working_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_collectors.py").write_text(python_block("metrics.md"))
    run(*CARTPOLE, "run_dir=run", "+metrics.custom.text._target_=my_collectors.TextCollector")
    assert "2\tEval/NumEpisodes\t1\n" in Path("run/metrics/text/values.txt").read_text()


def test_the_example_reward_terms_plug_in(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_terms.py").write_text(python_block("rewards.md"))
    terms = re.findall(r"\S+=my_terms\.\w+", (ROOT / "docs/rewards.md").read_text())
    run(*CARTPOLE, "run_dir=run", *terms)
    assert {"Reward/shaping", "Reward/idling"} <= set(scalars("run"))


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
