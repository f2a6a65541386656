"""Without a target network nothing bootstraps, so a batch's rewards must be whole returns."""

from typing import Protocol

from dqn.agent.transfer import DeviceBatch
from dqn.errors import DqnError
from dqn.replay import ReplayBuffer
from dqn.replay.rollout import Rollout, RolloutBatch
from dqn.settings import AgentSettings
from dqn.types import Array, Batch


class Valuer(Protocol):
    settings: AgentSettings

    def calibrate(self, replay: ReplayBuffer) -> None: ...

    def best_next_values(self, batch: Batch) -> Array: ...


def with_whole_returns(agent: Valuer, batch: Batch | DeviceBatch) -> Batch | DeviceBatch:
    """Gives a rollout's batch its lambda-returns, and refuses one that would bootstrap."""
    if isinstance(batch, RolloutBatch) and batch.rollout:
        return batch.rollout.with_returns(batch, _returns_of(agent, batch.rollout))
    # Reading a tensor that is on a GPU would make the host wait.
    on_host = isinstance(batch, Batch) or batch.discounts.is_cpu
    if on_host and batch.discounts.any():
        raise DqnError(
            "This agent learns from a rollout's lambda-returns, and this batch holds plain "
            "transitions. Pass it replay.sample(n) unchanged, with the replay from "
            "api.make_replay and the same settings, or a batch whose rewards are whole "
            "returns and whose discounts are 0."
        )
    return batch


def _returns_of(agent: Valuer, rollout: Rollout) -> Array:
    """As in training, the weights before a rollout's first update give all of its returns."""
    if agent not in rollout.returns_by_agent:
        agent.calibrate(rollout.ring)
        returns = rollout.returns(agent.best_next_values, agent.settings.draws)
        rollout.returns_by_agent[agent] = returns
    return rollout.returns_by_agent[agent]
