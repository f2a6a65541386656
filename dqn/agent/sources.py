"""A source gives the learner the batches that are due: from a replay, or from a rollout."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from dqn.agent.agent import Agent, QValues
from dqn.agent.calibration import PERIOD, has_outsized_reward
from dqn.agent.term_set import weight_at
from dqn.agent.transfer import DeviceBatch, to_device
from dqn.agent.update import UpdateResult
from dqn.replay import PrioritizedSampler, ReplayBuffer
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.rollout import Rollout
from dqn.schedules import Ticker, linear
from dqn.settings import BufferSettings
from dqn.support.named_metrics import log_metric
from dqn.support.progress import Stopwatch
from dqn.types import Array, Batch, Horizon, State


class Drawn(NamedTuple):
    tensors: DeviceBatch  # on the learner's device
    on_host: Callable[[], Batch]  # the same, which the guards keep if its update goes wrong
    ids: Array | None  # of the transitions, if a sampler on the host wants their errors


class ReplaySource:
    """Draws one batch for every `agent.steps_per_update` env steps.

    From a replay that holds a data set, it draws one for every step.
    """

    is_on_device = False
    """Whether it assembles its batches on the learner's device."""
    is_overwritten_at_once = False
    """Whether the next steps replace the transitions that were just learned from."""

    def __init__(
        self, agent: Agent, replay: ReplayBuffer, settings: BufferSettings, watch: Stopwatch
    ) -> None:
        self._agent, self._replay, self._settings, self._watch = agent, replay, settings, watch
        self._ticker = Ticker(1 if replay.is_fixed else agent.settings.steps_per_update)
        self._prefetched: Drawn | None = None

    @property
    def is_pretraining(self) -> bool:
        """Whether it has updates to give before the envs take a step."""
        return False

    def is_ready(self, new_steps: int) -> bool:
        """Whether it will have enough for an update after `new_steps` more env steps."""
        return self._replay.size >= self._agent.settings.draws

    def batches(self, steps: int, new_steps: int) -> Iterator[Drawn]:
        """Yields those that are due after `new_steps` more env steps. Learn from each in turn."""
        agent, replay, settings = self._agent, self._replay, self._settings
        if not self.is_ready(new_steps):
            return
        replay.shaping_weight = weight_at(agent.settings.rewards.shaping, steps)
        due = self._ticker.advance(new_steps)
        if not agent.updates:
            if due:  # it reads the whole replay
                agent.calibrate(replay)
        elif not replay.is_fixed and (
            steps // new_steps % PERIOD == 0
            or has_outsized_reward(agent.online, replay, agent.horizon.gamma)
        ):
            agent.calibrate(replay, PERIOD)
            self._watch.lap("learning")
        importance = linear(
            settings.importance_start, settings.importance_end, settings.importance_steps, steps
        )
        for _ in range(due):
            yield self._prefetched or self._draw(importance)
            self._prefetched = self._draw(importance) if settings.prefetch else None

    def updated(self, result: UpdateResult) -> None:
        """Called after each batch's update, whose result may still be on its way from a GPU."""

    def set_priorities(self, drawn: Drawn, errors: Array) -> None:
        """Called once the errors have reached the host, unless the update was skipped."""
        if drawn.ids is not None:
            self._replay.update_priorities(drawn.ids, errors)

    def close(self) -> None:
        """Gives back what it holds on a device."""

    def _draw(self, importance: float) -> Drawn:
        count = self._agent.settings.draws
        return self._to_device(self._replay.sample(count, importance, self._next_horizon()))

    def _next_horizon(self) -> Horizon:
        horizon = self._agent.horizon
        if self._agent.settings.horizon.is_annealed:
            log_metric("Learner/NStep", horizon.n_step)
            log_metric("Learner/Gamma", horizon.gamma)
        return horizon

    def _to_device(self, batch: Batch) -> Drawn:
        wants_errors = isinstance(self._replay.sampler, PrioritizedSampler | CustomSampler)
        tensors = to_device(batch, self._agent.device)
        return Drawn(tensors, lambda: batch, batch.ids if wants_errors else None)

    def state_dict(self) -> State:
        prefetched = vars(self._prefetched.on_host()) if self._prefetched else None
        return {"ticker": self._ticker.carried, "prefetched": prefetched}

    def load_state_dict(self, state: State, replay_lost: bool) -> None:
        self._ticker.restore(state["ticker"])
        if state["prefetched"] and not replay_lost:
            self._prefetched = self._to_device(Batch(**state["prefetched"]))


class RolloutSource(ReplaySource):
    """Waits until a whole new rollout is stored, and then gives all of its batches, as in PQN."""

    is_overwritten_at_once = True

    def __init__(
        self,
        agent: Agent,
        replay: ReplayBuffer,
        settings: BufferSettings,
        watch: Stopwatch,
        q_values: QValues,
    ) -> None:
        super().__init__(agent, replay, settings, watch)
        self._q_values = q_values
        self._waited = 0  # env steps since the last rollout was learned from

    def is_ready(self, new_steps: int) -> bool:
        return self._waited + new_steps >= self._replay.capacity and super().is_ready(new_steps)

    def batches(self, steps: int, new_steps: int) -> Iterator[Drawn]:
        agent, ring = self._agent, self._replay
        if not self.is_ready(new_steps):
            self._waited += new_steps
            return
        self._waited = 0
        ring.shaping_weight = weight_at(agent.settings.rewards.shaping, steps)
        agent.calibrate(ring)
        rollout = Rollout(ring, self._settings.trace_lambda)
        yield from self._from_rollout(rollout, agent.horizon, self._ticker.advance(ring.capacity))

    def _from_rollout(self, rollout: Rollout, horizon: Horizon, count: int) -> Iterator[Drawn]:
        size = self._agent.settings.draws
        returns = rollout.returns(self._best_values, size)
        for _ in range(count):
            yield self._to_device(rollout.with_returns(rollout.draw(size, horizon), returns))

    def _best_values(self, batch: Batch) -> Array:
        self._watch.lap("sampling")
        values = self._agent.best_next_values(batch, self._q_values)
        self._watch.lap("learning")
        return values

    def state_dict(self) -> State:
        return super().state_dict() | {"waited": self._waited}

    def load_state_dict(self, state: State, replay_lost: bool) -> None:
        super().load_state_dict(state, replay_lost)
        self._waited = 0 if replay_lost else state["waited"]
