"""What is declared at each key's field."""

import json
import re

import pytest

from dqn.config.load import load_settings
from dqn.settings import Section, Settings, flatten
from dqn.settings.commands import COMMAND_SCHEMAS
from dqn.settings.identity import decides_learning, is_fixed
from dqn.settings.keys import declared_keys, idle_keys
from dqn.settings.reference import markdown_page

from running import ROOT


@pytest.mark.parametrize("schema", [Settings, *COMMAND_SCHEMAS.values()])
def test_every_key_has_a_description_and_every_number_a_unit(schema):
    keys = declared_keys(schema)
    assert list(keys) == list(flatten(schema().model_dump()))
    for name, key in keys.items():
        section = schema()
        for part in name.split(".")[:-1]:
            section = getattr(section, part)
        annotation = str(type(section).model_fields[name.rpartition(".")[2]].annotation)
        assert key.description.endswith("."), name
        assert bool(key.unit) == bool(re.search(r"\b(int|float)\b", annotation)), name


def test_a_key_without_a_declaration_is_an_error():
    class Careless(Section):
        momentum: float = 0.9

    with pytest.raises(TypeError, match=r"Careless\.momentum needs a role"):
        declared_keys(Careless)


def test_the_page_of_keys_is_current():
    assert (ROOT / "docs/keys.md").read_text() == markdown_page(), "Run `make keys`."


def test_the_keys_of_the_first_release_keep_their_roles():
    learning = ("seed", "warm_start", "env.", "preprocessing.", "buffer.", "agent.")
    learning += ("runner.num_envs", "runner.warmup_steps")
    fixed = ("seed", "warm_start", "env.", "preprocessing.", "agent.network.", "runner.num_envs")
    fixed += ("buffer.capacity", "buffer.sampling", "buffer.priority_exponent")
    fixed += ("buffer.rollout_steps", "agent.optimizer.name", "agent.life_loss_terminal")
    # It also had agent.n_step, which is now applied when a batch is drawn.
    defaults = json.loads((ROOT / "tests/released/0.1.0/surface.json").read_text())["defaults"]
    keys = [key.removeprefix("Settings:") for key in defaults if key.startswith("Settings:")]
    for key in (*keys, "env.kwargs.a.b", "agent.rewards.custom.a.weight", "metrics.custom.a.b"):
        assert decides_learning(key) == (key.startswith(learning) and key != "buffer.compress"), key
        assert is_fixed(key) == key.startswith(fixed), key


@pytest.mark.parametrize(
    ("agent", "idle", "effective"),
    [
        ("c51", "agent.network.iqn.samples", "agent.network.c51.atoms"),
        ("iqn", "agent.network.quantiles", "agent.network.kappa"),
        ("rainbow", "agent.epsilon.end", "buffer.importance_steps"),
        ("fast", "preprocessing.life_loss_terminal", "agent.epsilon.end"),
        ("pqn", "agent.target.period_steps", "buffer.trace_lambda"),
        ("dqn", "agent.optimizer.weight_decay", "buffer.capacity"),
        ("btr", "agent.network.padding", "agent.target.munchausen.alpha"),
    ],
)
def test_which_keys_matter(agent, idle, effective):
    assert {idle, effective} & idle_keys(load_settings([f"agent={agent}"])).keys() == {idle}
