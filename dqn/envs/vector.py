"""Steps N envs in lockstep and stacks their frames. The worker count changes no result."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from dqn.envs.group import GameFactory, Group
from dqn.envs.player import PlayerStep
from dqn.envs.worker import WorkerGroup
from dqn.types import Array, EnvSpec, State, VectorStep


class VectorEnv:
    """Call `reset` or `load_state_dict` first. With workers, envs run from `send` to `receive`."""

    def __init__(
        self, make: GameFactory, spec: EnvSpec, seeds: Sequence[int], workers: int = 0
    ) -> None:
        self.spec = spec
        self.num_envs = len(seeds)
        self.stacks = np.zeros((self.num_envs, spec.stack, *spec.frame_shape), spec.dtype)
        self.workers = min(workers, self.num_envs)
        count = max(1, self.workers)
        kind = WorkerGroup if workers else Group
        self._groups: list[Group | WorkerGroup] = [
            kind(make, dict(list(enumerate(seeds))[first::count])) for first in range(count)
        ]

    @property
    def observations(self) -> Array:
        """Returns (N, *observation_shape), oldest frame first. Later steps never change it."""
        return self.stacks.reshape(self.num_envs, *self.spec.observation_shape)

    def reset(self) -> VectorStep:
        self._send("reset", dict.fromkeys(range(self.num_envs), ()))
        step = self._gather()
        self._restart(dict(enumerate(step.frames)))
        return step

    def send(self, actions: Array, envs: Iterable[int] | None = None) -> None:
        """Starts a step in all envs, or only in `envs` while the others repeat their frame."""
        chosen = range(self.num_envs) if envs is None else envs
        self._send("step", {env: (int(actions[env]),) for env in chosen})

    def receive(self) -> VectorStep:
        step = self._gather()
        self.stacks = np.concatenate([self.stacks[:, 1:], step.frames[:, None]], axis=1)
        self._restart({env: step.frames[env] for env in np.flatnonzero(step.restarted).tolist()})
        return step

    def step(self, actions: Array) -> VectorStep:
        self.send(actions)
        return self.receive()

    def state_dict(self) -> State:
        self._send("state_dict", dict.fromkeys(range(self.num_envs), ()))
        players = self._receive()
        return {"players": [players[env] for env in range(self.num_envs)], "stacks": self.stacks}

    def load_state_dict(self, state: State) -> list[int]:
        """Restores every env, and returns those that had to start a new episode instead."""
        self._send("load_state_dict", {env: (p,) for env, p in enumerate(state["players"])})
        first_frames = {env: frame for env, frame in self._receive().items() if frame is not None}
        self.stacks = state["stacks"]
        self._restart(first_frames)
        return sorted(first_frames)

    def close(self) -> None:
        for group in self._groups:
            group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _restart(self, first_frames: dict[int, Array]) -> None:
        if first_frames:
            self.stacks = self.stacks.copy()
        for env, frame in first_frames.items():
            self.stacks[env] = 0 if self.spec.zero_padding else frame
            self.stacks[env, -1] = frame

    def _gather(self) -> VectorStep:
        played = self._receive()
        steps = [
            played.get(env) or PlayerStep(self.stacks[env, -1]) for env in range(self.num_envs)
        ]
        *columns, final_frames, episodes = zip(*steps, strict=True)
        frames, rewards, terminated, truncated, life_lost, bad_reward, bad_observation = map(
            np.array, columns
        )
        return VectorStep(
            frames,
            rewards,
            terminated,
            truncated,
            life_lost,
            bad_reward,
            bad_observation,
            {env: frame for env, frame in enumerate(final_frames) if frame is not None},
            [episode for episode in episodes if episode],
        )

    def _send(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        count = len(self._groups)
        for first, group in enumerate(self._groups):
            group.send(method, {env: a for env, a in arguments.items() if env % count == first})

    def _receive(self) -> dict[int, Any]:
        return {env: result for group in self._groups for env, result in group.receive().items()}
