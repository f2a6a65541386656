"""All that decides how the agent acts and learns, from exploration to the optimiser's step."""

from dqn.agent.agent import Agent
from dqn.agent.update import UpdateResult

__all__ = ["Agent", "UpdateResult"]
