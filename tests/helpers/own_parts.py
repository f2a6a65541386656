"""A user's reward terms and layers."""

import sys

import numpy as np
from torch import nn

from dqn.metrics import Collector
from dqn.networks import Backup


def first_feature(observations):
    return observations[:, 0]


def constant(transitions, value=-1.0):
    return np.full(len(transitions.actions), float(value))


def leaving(transitions):
    sys.exit(0)


def tiring(batch, next_q, online, target):
    """A target rule that passes its trial of three samples, and fails in the run."""
    if len(next_q) > 3:
        raise KeyError("tired")
    return Backup(next_q.softmax(1), batch.rewards, batch.discounts)


class LeavingCollector(Collector):
    def get_name(self):
        return "leaving"

    def write(self, statistics):
        sys.exit(0)


def one_number(transitions):
    return 0.0


def meddling(transitions):
    transitions.rewards[:] = 0


def with_modes(observation_shape):
    return nn.Sequential(nn.Linear(observation_shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.2))


def unflattened(observation_shape):
    return nn.Unflatten(1, (2, 2))
