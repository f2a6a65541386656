"""A replay and a sampler whose index work is compiled. They give the plain ones' batches."""

import numpy as np

from dqn.replay.batches import Span
from dqn.replay.buffer import ReplayBuffer, potentials_of
from dqn.replay.sampling import PrioritizedSampler
from dqn.types import Array, Batch, Horizon, VectorStep


class FusedReplayBuffer(ReplayBuffer):
    def add(self, actions: Array, step: VectorStep, terms: Array | None = None) -> None:
        from dqn.backends.numba import replay_kernels as kernels

        if any(step.bad_observation.tolist()):
            return super().add(actions, step, terms)
        steps, windows, count = self.frames.steps, self.windows, len(actions)
        self.frames.append_pixels(step.reached_frames, self._latest)
        steps.make_room(count)
        windows.make_room(sum(self._open.tolist()) + count)
        terms = np.zeros(count) if terms is None else terms
        numbers = np.array([actions, step.rewards, terms, *potentials_of(step)], "d")
        flags = np.array([step.terminated, step.truncated, step.life_lost], bool)
        closed = kernels.store(
            *(numbers, flags, self._life_loss_terminal, self._n_step, self._latest, self._open),
            *(steps.ring, steps.end, windows.ring, windows.end),
        )
        steps.end, windows.end = steps.end + count, windows.end + closed
        if closed:
            self._give_slots(np.arange(windows.end - closed, windows.end))
        for env in step.restarted.nonzero()[0].tolist():
            self.restart(env, step.frames[env])
        return None

    def sample(self, count: int, importance: float = 1.0, horizon: Horizon | None = None) -> Batch:
        horizon = horizon or self.horizon
        if horizon.sequence_steps:
            return super().sample(count, importance, horizon)
        self._require(count)
        return self._assemble(*self.sampler.draw(self.size, count, importance), horizon)

    def spans(self, ids: Array, n_step: int) -> Span:
        from dqn.backends.numba import replay_kernels as kernels

        span = Span(*np.empty((2, len(ids)), np.int64), *np.empty((2, len(ids)), bool))
        links = self.links.ring if n_step > self.shortest_n_step else kernels.NO_LINKS
        kernels.find_spans(self.frames.steps.ring, self.windows.ring, links, ids, n_step, *span)
        return span

    def _assemble(self, slots: Array, weights: Array | None, horizon: Horizon) -> Batch:
        from dqn.backends.numba import replay_kernels as kernels

        spec, count, gamma = self.frames.spec, len(slots), horizon.gamma
        ids = self.windows.first + (slots - self.windows.first) % self.capacity
        span = self.spans(ids, horizon.n_step)
        actions, rewards = np.empty(count, np.int64), np.empty(count, np.float32)
        stacks, sources = np.empty((2, 2, count, spec.stack), np.int64)
        reading = (gamma, self.shaping_weight, self.clips_rewards, spec.zero_padding)
        kernels.walk(
            self.frames.steps.ring,
            span.last_frame,
            span.length,
            *reading,
            actions,
            rewards,
            stacks,
            sources,
        )
        observations = np.empty((2, count, *spec.observation_shape), spec.dtype)
        frames = observations.view(np.uint8).reshape(stacks.size, -1)
        (rows,) = (sources.ravel() == kernels.STORED).nonzero()
        self.frames.pixels.decode_into(stacks.take(rows), frames, rows)
        kernels.fill_repeats(sources.ravel(), frames)
        return Batch(
            states=observations[0],
            actions=actions,
            rewards=rewards,
            next_states=observations[1],
            terminated=span.terminated,
            truncated=span.truncated,
            discounts=(gamma**span.length * ~span.terminated).astype(np.float32),
            ids=ids,
            weights=weights,
        )


class FusedPrioritizedSampler(PrioritizedSampler):
    def draw(self, size: int, count: int, importance: float) -> tuple[Array, Array | None]:
        from dqn.backends.numba import replay_kernels as kernels

        mass = (np.arange(count) + self._rng.random(count)) / count * self._levels[-1].sum()
        nodes = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            kernels.descend(level, nodes, mass)
        weights = self.priorities[nodes] ** -importance
        return nodes, (weights / weights.max()).astype(np.float32)
