"""The replay ring: frame storage, n-step windows and sampling."""

from dqn.replay.buffer import ReplayBuffer
from dqn.replay.sampling import PrioritizedSampler, UniformSampler

__all__ = ["PrioritizedSampler", "ReplayBuffer", "UniformSampler"]
