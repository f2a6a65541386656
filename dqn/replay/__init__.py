"""All that stores experience and draws batches from it: frames, n-step returns and sampling."""

from dqn.replay.buffer import ReplayBuffer
from dqn.replay.sampling import PrioritizedSampler, UniformSampler

__all__ = ["PrioritizedSampler", "ReplayBuffer", "UniformSampler"]
