"""Target rules say how the next action is chosen, and what is added to the reward.

In each rule, `next_q` is Q_target(s', .) with the shape (batch, actions). The `Backup` holds a
policy of that shape, and rewards and discounts of the shape (batch,). In the equations, r is the
n-step reward, and d is gamma ** n, or 0 after a terminal step.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from dqn.agent.transfer import DeviceBatch
from dqn.networks import Backup, Use
from dqn.settings import TargetSettings
from dqn.support.plugins import load_callable


class QFunction(Protocol):
    """Gives a network's (batch, actions) Q-values, with noise unless `use` is `Use.GREEDY`."""

    def __call__(self, observations: Tensor, /, *, use: Use = ...) -> Tensor: ...


TargetRule = Callable[[DeviceBatch, Tensor, QFunction, QFunction], Backup]
"""Takes the batch, the target network's Q-values for its next states, and both networks."""


def greedy(q_values: Tensor) -> Tensor:
    """Turns (batch, actions) Q-values into a one-hot policy. The first best action wins a tie."""
    return torch.zeros_like(q_values).scatter(1, q_values.argmax(dim=1, keepdim=True), 1.0)


def max_rule(batch: DeviceBatch, next_q: Tensor, online: QFunction, target: QFunction) -> Backup:
    """Mnih et al., 2015: the target network chooses the action and values it.

    y = r + d * max_a Q_target(s', a)
    """
    return Backup(greedy(next_q), batch.rewards, batch.discounts)


def double_rule(batch: DeviceBatch, next_q: Tensor, online: QFunction, target: QFunction) -> Backup:
    """Van Hasselt et al., 2016: the online network chooses, and the target network values.

    y = r + d * Q_target(s', argmax_a Q_online(s', a))
    """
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
    unit: float | Tensor = 1.0,
) -> Backup:
    """Vieillard et al., 2020, eq. 2: soft Q-learning, with a bonus for the action's log-policy.

    y = r + alpha * max(tau * log pi(a | s), lowest)
          + d * sum_b pi(b | s') * (Q_target(s', b) - tau * log pi(b | s'))

    Here tau is `temperature` and pi = softmax(Q_target / tau). With `online_bonus`, the online
    network gives pi(a | s). `temperature` and `lowest` count in `unit`s of reward.
    """
    tau = temperature * unit
    # Noise that outweighs the gaps between actions would make the bonus a random penalty.
    q_values = (online if online_bonus else target)(batch.states, use=Use.GREEDY)
    log_policy = (q_values / tau).log_softmax(1).gather(1, batch.actions[:, None]).squeeze(1)
    bonus = unit * (temperature * log_policy).clamp(min=lowest)
    next_log_policy = (next_q / tau).log_softmax(1)
    policy = next_log_policy.exp()
    entropy = -(policy * next_log_policy).sum(1)
    rewards = batch.rewards + alpha * bonus + batch.discounts * tau * entropy
    return Backup(policy, rewards, batch.discounts)


def keep_to_legal(backup: Backup, legal: Tensor) -> Backup:
    """Moves what a rule's policy gives to illegal actions onto the legal ones, in proportion."""
    kept = backup.policy * legal
    kept = kept.where(kept.sum(1, keepdim=True) > 0, legal.to(kept.dtype))
    return backup._replace(policy=kept * (backup.policy.sum(1) / kept.sum(1))[:, None])


def build_rule(settings: TargetSettings, unit: float | Tensor = 1.0) -> TargetRule:
    rules: dict[str, TargetRule] = {
        "max": max_rule,
        "double": double_rule,
        "munchausen": partial(munchausen_rule, **settings.munchausen.model_dump(), unit=unit),
    }
    arguments = ("batch", "next_q", "online", "target")
    return rules.get(settings.rule) or load_callable(
        "agent.target.rule", settings.rule, arguments, settings.options
    )
