"""All that stores experience and draws batches from it: frames, n-step returns and sampling."""

from dqn.replay.buffer import ReplayBuffer
from dqn.replay.sampling import PrioritizedSampler, UniformSampler
from dqn.types import Horizon

__all__ = ["Horizon", "PrioritizedSampler", "ReplayBuffer", "UniformSampler"]
