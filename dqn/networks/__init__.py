"""Q-networks: one input stage, an encoder and a head."""

from dqn.networks.q_network import QNetwork, build_network

__all__ = ["QNetwork", "build_network"]
