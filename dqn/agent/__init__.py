"""The agent: exploration, targets, losses and the optimiser."""

from dqn.agent.agent import Agent, UpdateResult

__all__ = ["Agent", "UpdateResult"]
