"""The agent: exploration, targets, losses and the optimiser."""

from dqn.agent.agent import Agent
from dqn.agent.update import UpdateResult

__all__ = ["Agent", "UpdateResult"]
