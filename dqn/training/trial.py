"""Trying the user's own parts once, so that a mistake in them is met before a folder is made."""

import numpy as np
import torch

from dqn.agent import Agent
from dqn.agent.rewards import build_terms
from dqn.errors import ConfigError
from dqn.networks import build_network
from dqn.settings import Settings
from dqn.support.plugins import blaming
from dqn.types import Batch, EnvSpec

SAMPLES = 3


def try_plugins(settings: Settings, spec: EnvSpec) -> None:
    build_terms(settings.agent)
    own = [name for name in settings.agent.plugins if name not in settings.agent.rewards.plugins]
    if not own:
        return
    states, ones = np.ones((SAMPLES, *spec.observation_shape), spec.dtype), np.ones(SAMPLES, "f4")
    actions, flags = np.zeros(SAMPLES, np.int64), np.zeros(SAMPLES, bool)
    agent = Agent(build_network(spec, settings.agent.network), settings.agent, seed=0)
    with blaming("A trial update with agent", " and ".join(own)):
        q_values = agent.online(torch.from_numpy(states))
        result = agent.update(Batch(states, actions, ones, states, flags, flags, ones, actions))
    if q_values.shape != (SAMPLES, spec.num_actions) or result.td_errors.shape != (SAMPLES,):
        raise ConfigError(
            f"With {' and '.join(own)}, a batch of {SAMPLES} has Q-values of the shape "
            f"{tuple(q_values.shape)} and errors of {tuple(result.td_errors.shape)}. They must be "
            "(batch, actions) and (batch,)."
        )
