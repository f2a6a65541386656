"""What is called an action goes straight into the user's env."""

import numpy as np
import onnxruntime
import pytest
from scored_envs import Choices

from dqn import api
from dqn.errors import ConfigError

from policies import make_constant_policy


@pytest.mark.parametrize(("best", "index"), [(0, 1), ([1, 1], 4)])
def test_act_and_onnx_give_the_envs_own_actions(best, index):
    keys = ["env=gym", "env.id=scored_envs:Choices-v0", f"+env.kwargs.best={best}"]
    make_constant_policy(index, *keys)
    policy, env = api.load_policy("policy.safetensors", trust=True), Choices(best)
    observation, _ = env.reset()
    session = onnxruntime.InferenceSession(policy.export("policy.onnx"))
    actions, indices = session.run(["action", "action_index"], {"observations": observation[None]})
    for action in (policy.act(observation), policy.act(observation[None])[0], actions[0]):
        assert env.step(action)[1] == 1
    assert policy.action_index(observation) == indices[0] == index
    with policy.make_envs(2) as envs:
        assert envs.step(policy.act(envs.observations)).rewards.tolist() == [1, 1]
        with pytest.raises(ConfigError, match="is no action"):
            envs.step(np.array([index + 1] * 2))


@pytest.mark.parametrize("env", [["env=pong"], ["env=gym", "env.id=FrozenLake-v1"]])
def test_on_atari_and_plain_discrete_envs_an_action_is_its_index(env):
    make_constant_policy(3, *env)
    policy = api.load_policy("policy.safetensors")
    with policy.make_envs() as envs:
        assert {policy.act(envs.observations[0])} == {3}  # FrozenLake takes it as a key
        envs.step(policy.act(envs.observations))
