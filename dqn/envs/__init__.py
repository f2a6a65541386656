"""Games, their preprocessing, and stepping many at once. Nothing here imports torch."""

from dqn.envs.make import describe_env, make_game
from dqn.envs.vector import VectorEnv

__all__ = ["VectorEnv", "describe_env", "make_game"]
