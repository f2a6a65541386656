"""Policy files with random weights."""

from pathlib import Path

import numpy as np

from dqn.config.load import load_settings
from dqn.envs import describe_env
from dqn.networks import build_network
from dqn.runs.policy import Policy


def make_policy(*overrides):
    settings = load_settings(["agent.network.hidden_units=16", *overrides])
    spec = describe_env(settings.env, settings.preprocessing)
    network = build_network(spec, settings.agent.network)
    if network.scaler.needs_fit:
        seen = np.random.default_rng(0).integers(99, size=(4, *spec.observation_shape))
        network.scaler.fit(seen.astype(spec.dtype))
    own = (settings.env, settings.preprocessing, settings.agent.network)
    policy = Policy(*own, spec, network.weights(), steps=0)
    policy.save(Path("policy.safetensors"))
    return policy


def make_constant_policy(index, *overrides):
    """It always takes the action at `index`."""
    policy = make_policy("agent=dqn", *overrides)
    policy.weights["head.actions.weight"][:] = 0
    policy.weights["head.actions.bias"][:] = np.arange(policy.spec.num_actions) == index
    policy.save(Path("policy.safetensors"))
    return policy
