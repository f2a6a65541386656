"""Measures an agent on episodes that it never learns from."""

import math
from typing import Any, cast

import numpy as np
import torch

from dqn.agent.agent import Agent
from dqn.agent.transfer import to_device
from dqn.agent.update import Rates, update
from dqn.replay import ReplayBuffer
from dqn.replay.rollout import Rollout
from dqn.support.devices import seeded
from dqn.types import Batch

MOST_TRANSITIONS, AT_ONCE = 10_000, 256
LOSS, AGREEMENT = "HeldOut/Loss", "HeldOut/Agreement"


@torch.no_grad()
def measure(agent: Agent, held_out: ReplayBuffer, step: int, trace: float) -> dict[str, float]:
    """The update's loss, and how often the policy takes the logged action.

    It draws from none of the run's random streams. `trace` is lambda, for an agent of rollouts.
    """
    steps_a_draw = agent.settings.frames_per_update // agent.settings.draws
    slots = np.arange(0, held_out.size, math.ceil(held_out.size * steps_a_draw / MOST_TRANSITIONS))
    rollout, returns, sums = Rollout(held_out, trace), None, np.zeros(3)

    with seeded(agent.device, 0):
        if agent.target is None:
            returns = rollout.returns(agent.best_next_values, math.ceil(AT_ONCE / steps_a_draw))
        for chunk in np.array_split(slots, math.ceil(len(slots) * steps_a_draw / AT_ONCE)):
            if len(chunk):
                batch = held_out.read(chunk, horizon=agent.horizon)
                batch = batch if returns is None else rollout.with_returns(batch, returns)
                sums += (*_sums(agent, batch, step), len(batch.actions))
    return {LOSS: float(sums[0] / sums[2]), AGREEMENT: float(sums[1] / sums[2])}


def _sums(agent: Agent, on_host: Batch, step: int) -> tuple[float, float]:
    batch, unchanging = to_device(on_host, agent.device), cast(Agent, _Unchanging(agent))
    for term in agent.loss_terms.values():
        term.eval()  # or its running statistics would learn from these episodes
    with torch.enable_grad():
        loss = update(unchanging, batch, Rates(0.0, agent.terms.weights(step), 0.0, 0)).loss
    for term in agent.loss_terms.values():
        term.train()
    agrees = agent.policy(batch.states).argmax(1) == batch.actions
    return float(loss) * len(agrees), float(agrees.sum())


class _Unchanging:
    """An agent whose update moves nothing. It is its own optimiser, of one unused number."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self.optimizer = agent, self
        self.parameters = [torch.zeros(1, device=agent.device, requires_grad=True)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def step(self, *_: object) -> None:
        pass

    record_gradients = move_target = move_average = step
