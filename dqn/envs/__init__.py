"""This package makes envs, preprocesses their frames and steps many at once, without torch."""

from dqn.envs.make import describe_env, make_game
from dqn.envs.vector import VectorEnv

__all__ = ["VectorEnv", "describe_env", "make_game"]
