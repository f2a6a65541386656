"""Updates under `experiment=short`, on real screens, against a textbook written in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from dqn import api


def textbook_q(weights, screens, warm_up):
    """The normaliser, `still_gain`, the small encoder and the head, from their descriptions."""
    x = (torch.tensor(screens).double() - warm_up["mean"]) / (2 * warm_up["spread"])
    x = x - 0.75 * x.mean(1, keepdim=True)

    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    for index, stride in ((0, 4), (2, 2), (4, 2)):
        x = functional.conv2d(x, *layer(f"encoder.{index}"), stride).relu()
    features = x.permute(0, 2, 3, 1).flatten(1)

    def stream(hidden, output):
        h = functional.linear(features, *layer(f"head.{hidden}.dense"))
        h = functional.layer_norm(h, [256], *layer(f"head.{hidden}.norm")).relu()
        return functional.linear(h, *layer(f"head.{output}"))

    q = stream("hidden", "actions")
    if "head.value.bias" in weights:
        q = q - q.mean(1, keepdim=True) + stream("value_hidden", "value")
    return q


def parameters(agent):
    return {name: p.detach().double() for name, p in agent.online.named_parameters()}


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors.values()])


@pytest.mark.parametrize(
    ("name", "updates", "period"),
    [
        ("double", 6, 4),
        ("dueling", 6, 4),
        pytest.param("double", 60, 25, marks=pytest.mark.slow),  # the recipe's own period
        pytest.param("dueling", 60, 25, marks=pytest.mark.slow),
    ],
)
def test_double_updates_equal_the_textbook(name, updates, period):
    """The textbook goes on from the agent's weights each time, so that rounding cannot grow."""
    recipe = ["env=breakout", "experiment=short", f"agent={name}", "device=cpu"]
    settings = api.configure(
        *recipe, "runner.num_envs=1", f"agent.target.period_steps={16 * period}"
    )
    envs, replay = api.make_envs(settings), api.make_replay(settings)
    api.collect(envs, replay, 300)
    agent = api.make_agent(settings, replay)
    screens = torch.tensor(replay.gather(replay.order()).states).double()
    warm_up = {"mean": screens.mean(0), "spread": screens.var(0, correction=0).mean().sqrt()}
    online, target = parameters(agent), parameters(agent)
    adam = torch.optim.Adam([w.requires_grad_() for w in online.values()], 1e-3, eps=1e-6)
    rows, disagreements = range(64), 0
    for update in range(1, updates + 1):
        batch, before = replay.sample(64), flat(online)
        with torch.no_grad():
            chosen = textbook_q(online, batch.next_states, warm_up).argmax(1)
            next_q = textbook_q(target, batch.next_states, warm_up)
        disagreements += int((chosen != next_q.argmax(1)).sum())
        bootstrap = 0.97 * next_q[rows, chosen] * torch.tensor(~batch.terminated)
        taken = textbook_q(online, batch.states, warm_up)[rows, batch.actions]
        errors = torch.tensor(batch.rewards) + bootstrap - taken
        adam.zero_grad()
        torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5).mean().backward()
        torch.nn.utils.clip_grad_norm_(online.values(), 10 if name == "dueling" else np.inf)
        adam.step()

        np.testing.assert_allclose(agent.update(batch).td_errors, errors.detach(), atol=1e-4)
        found = parameters(agent)
        assert (flat(found) - flat(online)).norm() < 0.01 * (flat(online) - before).norm()
        for key, weight in online.items():
            weight.data.copy_(found[key])
        if update % period == 0:
            target = found
    assert disagreements > 20  # or the max rule would pass too
