"""An agent for a loop of the user's own, where no learner hands it a backend."""

import logging

import numpy as np
import torch

from dqn.agent import Agent, UpdateResult
from dqn.agent.agent import Apply, QValues
from dqn.agent.calibration import calibrate_inputs
from dqn.agent.transfer import DeviceBatch
from dqn.backends.choose import choose_backend
from dqn.networks import QNetwork, Recall
from dqn.replay.rollout import RolloutBatch
from dqn.settings import Settings
from dqn.support.devices import computing_on
from dqn.support.edits import edited_files
from dqn.types import Array, Batch, State

logger = logging.getLogger(__name__)


class StandaloneAgent(Agent):
    """It takes no graphs, as nothing would tell them when the user changes a part."""

    def __init__(
        self,
        network: QNetwork,
        settings: Settings,
        seed: int,
        device: torch.device,
        *,
        bootstraps: bool,
    ) -> None:
        self._arithmetic = (device, settings.runner.tf32, settings.runner.deterministic)
        with computing_on(*self._arithmetic):
            super().__init__(network, settings.agent, seed, device, bootstraps=bootstraps)
            self.backend = choose_backend(settings, self)
        self._fits_to_batches = False  # as it does if nobody fitted it before its first batch
        if edited_files():  # a run says this in its banner
            logger.warning("This agent uses %s.", self.backend.describe())

    def act(
        self,
        observations: Array,
        epsilon: float,
        steps: int = 0,
        warming_up: bool = False,
        q_values: QValues | None = None,
        recall: Recall | None = None,
    ) -> Array:
        with computing_on(*self._arithmetic):
            q_values = q_values or self.backend.q_values
            return super().act(observations, epsilon, steps, warming_up, q_values, recall)

    def update(
        self, batch: Batch | DeviceBatch, step: int = 0, apply: Apply | None = None
    ) -> UpdateResult:
        is_unfitted = self.online.scaler.needs_fit and not isinstance(batch, RolloutBatch)
        if isinstance(batch, Batch) and (self._fits_to_batches or is_unfitted):
            self._fits_to_batches = True
            seen = np.concatenate([batch.states, batch.next_states])
            calibrate_inputs(list(self.networks().values()), lambda: seen, [seen])
        with computing_on(*self._arithmetic):
            return super().update(batch, step, apply or self.backend.apply)

    def best_next_values(self, batch: Batch, q_values: QValues | None = None) -> Array:
        return super().best_next_values(batch, q_values or self.backend.q_values)

    def state_dict(self) -> State:
        return super().state_dict() | ({"fits_to_batches": True} if self._fits_to_batches else {})

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._fits_to_batches = "fits_to_batches" in state
