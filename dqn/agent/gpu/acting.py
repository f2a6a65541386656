"""Acting as one graph: the frame stacks, the network with its noise, and the choice of action."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from dqn.agent import Agent
from dqn.agent.exploration import GREEDY, ActingInputs
from dqn.agent.gpu.graphs import Graphs, Outputs
from dqn.agent.gpu.results import named, split_metrics
from dqn.networks import Use
from dqn.replay.device.mirror import Mirror
from dqn.support.devices import staged
from dqn.support.named_metrics import Logged, collecting, log_metric, means_by_name
from dqn.types import Array

Choose = Callable[[Array, Array | None, Array | None], tuple[Array, Array]]


@dataclass(frozen=True)
class _DeviceInputs(ActingInputs):
    choose: Choose = field(kw_only=True)

    @cached_property
    def q_values(self) -> Array:
        return self.choose(self.observations, None, None)[1]

    def best_actions(self, forced: Array | None = None, bonus: Array | None = None) -> Array:
        if "q_values" not in vars(self):  # both must come from one draw of the noise
            actions, vars(self)["q_values"] = self.choose(self.observations, forced, bonus)
            return actions
        return super().best_actions(forced, bonus)


class DeviceActor:
    """The host draws exploration's random numbers, so they are those of the plain path."""

    def __init__(self, agent: Agent, mirror: Mirror | None, graphs: bool) -> None:
        self._agent, self.mirror = agent, mirror
        self.graphs = Graphs("Acting", agent.device, lambda: {"network": agent.actor}, graphs)
        self._make_inputs = partial(_DeviceInputs, choose=self._choose)

    def act(self, observations: Array, epsilon: float) -> Array:
        return self._agent.act(observations, epsilon, self._make_inputs)

    def _choose(
        self, observations: Array, forced: Array | None, bonus: Array | None
    ) -> tuple[Array, Array]:
        """Returns the actions and the Q-values. This is the one place where acting waits."""
        envs, actions = len(observations), self._agent.actor.spec.num_actions
        numbers = np.zeros((envs, 2 + actions))
        numbers[:, 0] = self.mirror.latest_rows() if self.mirror else 0
        numbers[:, 1] = GREEDY if forced is None else forced
        numbers[:, 2:] = 0 if bonus is None else bonus
        inputs = [numbers] if self.mirror else [numbers, observations]
        row, names = self.graphs(self._run, None, *(staged(a, self._agent.device) for a in inputs))
        found, end = row.cpu().numpy(), envs * (1 + actions)
        for name, value in named(names, found[end:]).items():
            log_metric(name, value)
        return found[:envs].astype(np.int64), found[envs:end].reshape(envs, actions).copy()

    @torch.no_grad()
    def _run(self, numbers: Tensor, observations: Tensor | None = None) -> Outputs:
        rows, forced = numbers[:, :2].long().unbind(1)
        if observations is None:
            assert self.mirror is not None
            observations = self.mirror.observations(rows)
        logged: Logged = []
        with collecting(logged):
            q_values = self._agent.actor(observations, use=Use.EXPLORE)
        actions = (q_values + numbers[:, 2:]).argmax(1).where(forced == GREEDY, forced)
        metrics, names = split_metrics(means_by_name(logged), q_values.device)
        return torch.cat([actions.float(), q_values.flatten(), *metrics]), names
