"""All that decides how the agent acts and learns, from exploration to the optimiser's step."""

from dqn.agent.agent import Agent
from dqn.agent.exploration import ActingInputs
from dqn.agent.loss_terms import LossInputs, LossTerm
from dqn.agent.transfer import Sequences
from dqn.agent.update import UpdateResult
from dqn.support.named_metrics import log_metric

__all__ = [
    "ActingInputs",
    "Agent",
    "LossInputs",
    "LossTerm",
    "Sequences",
    "UpdateResult",
    "log_metric",
]
