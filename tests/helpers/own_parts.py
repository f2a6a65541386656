"""A user's reward terms and layers."""

import numpy as np
from torch import nn


def first_feature(observations):
    return observations[:, 0]


def constant(transitions, value=-1.0):
    return np.full(len(transitions.actions), float(value))


def one_number(transitions):
    return 0.0


def meddling(transitions):
    transitions.rewards[:] = 0


def with_modes(observation_shape):
    return nn.Sequential(nn.Linear(observation_shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.2))


def unflattened(observation_shape):
    return nn.Unflatten(1, (2, 2))
