"""The Q-network and its parts belong here: the input scaler, encoders, heads and their losses."""

from dqn.networks.heads import Backup, Head, Prediction, ScalarHead
from dqn.networks.layers import Use
from dqn.networks.q_network import QNetwork, build_network

__all__ = ["Backup", "Head", "Prediction", "QNetwork", "ScalarHead", "Use", "build_network"]
