"""Target rules: how the next action is chosen, and what is added to the reward."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from dqn.agent.transfer import DeviceBatch
from dqn.networks import Backup, Use
from dqn.settings import TargetSettings
from dqn.support.plugins import load_plugin


class QFunction(Protocol):
    """A network's Q-values, with its noise unless `use` is `Use.GREEDY`."""

    def __call__(self, observations: Tensor, /, *, use: Use = ...) -> Tensor: ...


TargetRule = Callable[[DeviceBatch, Tensor, QFunction, QFunction], Backup]
"""Takes the batch, the target network's Q-values for its next states, and both networks."""


def greedy(q_values: Tensor) -> Tensor:
    """The policy that always takes the first best action."""
    return torch.zeros_like(q_values).scatter(1, q_values.argmax(dim=1, keepdim=True), 1.0)


def max_rule(batch: DeviceBatch, next_q: Tensor, online: QFunction, target: QFunction) -> Backup:
    """Mnih et al., 2015: the target network chooses the action and values it."""
    return Backup(greedy(next_q), batch.rewards, batch.discounts)


def double_rule(batch: DeviceBatch, next_q: Tensor, online: QFunction, target: QFunction) -> Backup:
    """Van Hasselt et al., 2016: the online network chooses, and the target network values."""
    return Backup(greedy(online(batch.next_states)), batch.rewards, batch.discounts)


def munchausen_rule(
    batch: DeviceBatch,
    next_q: Tensor,
    online: QFunction,
    target: QFunction,
    *,
    temperature: float,
    alpha: float,
    lowest: float,
    online_bonus: bool,
) -> Backup:
    """Vieillard et al., 2020: a soft policy with its entropy, and the action's log-probability."""
    # Noise that outweighs the gaps between actions would make the bonus a random penalty.
    q_values = (online if online_bonus else target)(batch.states, use=Use.GREEDY)
    logs = (q_values / temperature).log_softmax(1)
    bonus = (temperature * logs.gather(1, batch.actions[:, None]).squeeze(1)).clamp(min=lowest)
    next_logs = (next_q / temperature).log_softmax(1)
    policy = next_logs.exp()
    entropy = -(policy * next_logs).sum(1)
    rewards = batch.rewards + alpha * bonus + batch.discounts * temperature * entropy
    return Backup(policy, rewards, batch.discounts)


def build_rule(settings: TargetSettings) -> TargetRule:
    rules: dict[str, TargetRule] = {
        "max": max_rule,
        "double": double_rule,
        "munchausen": partial(munchausen_rule, **settings.munchausen.model_dump()),
    }
    arguments = ("batch", "next_q", "online", "target")
    return rules.get(settings.rule) or load_plugin(
        "agent.target.rule", settings.rule, arguments, settings.options
    )
