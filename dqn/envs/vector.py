"""Steps N envs in lockstep and stacks their frames. The worker count changes no result."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import wait
from typing import Any, Self

import numpy as np

from dqn.envs.group import IDLE, OUTCOME, GameFactory, Group, StepReply, StepRequest
from dqn.envs.player import Snapshot
from dqn.envs.worker import WorkerGroup
from dqn.errors import EnvError
from dqn.support.watchdog import waiting_for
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
        bounds = [self.num_envs * group // count for group in range(count + 1)]
        self._shares = [range(start, stop) for start, stop in pairwise(bounds)]
        self._groups: list[Group | WorkerGroup] = [
            kind(make, {env: seeds[env] for env in share}) for share in self._shares
        ]
        self._playing: Array | None = None  # the envs that are stepping, unless all are

    @property
    def observations(self) -> Array:
        """Returns (N, *observation_shape), oldest frame first. Later steps never change it."""
        return self.stacks.reshape(self.num_envs, *self.spec.observation_shape)

    def reset(self) -> VectorStep:
        self._playing = None
        for group in self._groups:
            group.send("reset", StepRequest(None))
        step = self._gather()
        self._restart(dict(enumerate(step.frames)))
        return step

    def send(self, actions: Array, envs: Iterable[int] | None = None) -> None:
        """Starts a step in all envs, or only in `envs` while the others repeat their frame."""
        actions, self._playing = np.asarray(actions, np.int64), None
        if envs is not None:
            self._playing = np.zeros(self.num_envs, bool)
            self._playing[list(envs)] = True
            actions = np.where(self._playing, actions, IDLE)
        listed = actions.tolist()
        for group, share in zip(self._groups, self._shares, strict=True):
            group.send("step", StepRequest(listed[share.start : share.stop]))

    def receive(self) -> VectorStep:
        step = self._gather()
        self.stacks = np.concatenate([self.stacks[:, 1:], step.frames[:, None]], axis=1)
        for env in step.restarted.nonzero()[0].tolist():
            self._start_stack(env, step.frames[env])
        return step

    def step(self, actions: Array) -> VectorStep:
        self.send(actions)
        return self.receive()

    @staticmethod
    def first_to_answer(stepping: Sequence["VectorEnv"]) -> int:
        """Waits until one of them can `receive` without waiting, and returns its index."""
        silent = [
            {group.pipe for group in envs._groups if isinstance(group, WorkerGroup)}
            for envs in stepping
        ]
        with waiting_for("The env"):
            while all(silent):
                with suppress(InterruptedError):  # from Ctrl-C on Windows
                    answered = wait([pipe for own in silent for pipe in own])
                    silent = [own.difference(answered) for own in silent]
        return silent.index(set())

    def snapshot(self, env: int) -> Snapshot:
        snapshot: Snapshot = self._ask(env, "snapshot")
        return snapshot

    def wrapper_states(self, env: int) -> list[Any]:
        return list(self._ask(env, "wrapper_states"))

    def state_dict(self) -> State:
        self._send("state_dict", dict.fromkeys(range(self.num_envs), ()))
        players = self._receive()
        return {"players": [players[env] for env in range(self.num_envs)], "stacks": self.stacks}

    def load_state_dict(self, state: State) -> list[int]:
        """Restores every env, and returns those that had to start a new episode instead."""
        if state["stacks"].shape != self.stacks.shape:
            raise EnvError(
                f"This run was saved with frames of the shape {state['stacks'].shape[2:]}, and its "
                f"env now gives {self.spec.frame_shape}. Use the env that it was trained with."
            )
        self._send("load_state_dict", {env: (p,) for env, p in enumerate(state["players"])})
        first_frames = {env: frame for env, frame in self._receive().items() if frame is not None}
        self.stacks = state["stacks"]
        self._restart(first_frames)
        return sorted(first_frames)

    def changed_attributes(self, state: State) -> list[str]:
        """Right after `load_state_dict`, names what the envs held that it did not bring back."""
        self._send("changed_attributes", {env: (p,) for env, p in enumerate(state["players"])})
        return sorted({name for names in self._receive().values() for name in names})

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
            self._start_stack(env, frame)

    def _start_stack(self, env: int, frame: Array) -> None:
        self.stacks[env] = 0 if self.spec.zero_padding else frame
        self.stacks[env, -1] = frame

    def _gather(self) -> VectorStep:
        replies: list[StepReply] = [group.receive() for group in self._groups]
        outcomes = np.frombuffer(b"".join([reply.outcomes for reply in replies]), OUTCOME)
        frames = np.frombuffer(bytearray().join([r.frames for r in replies]), self.spec.dtype)
        frames = frames.reshape(-1, *self.spec.frame_shape)
        stepped = len(outcomes)
        if self._playing is not None:
            played = frames, outcomes
            frames, outcomes = self.stacks[:, -1].copy(), np.zeros(self.num_envs, OUTCOME)
            frames[self._playing], outcomes[self._playing] = played
        columns = {name: outcomes[name].copy() for name in OUTCOME.names or ()}
        return VectorStep(
            frames,
            **columns,
            final_frames={env: f for reply in replies for env, f in reply.final_frames.items()},
            episodes=[episode for reply in replies for episode in reply.episodes],
            stepped=stepped,
        )

    def _ask(self, env: int, method: str) -> Any:
        """Only between steps."""
        group = next(g for g, share in zip(self._groups, self._shares, strict=True) if env in share)
        group.send(method, {env: ()})
        return group.receive()[env]

    def _send(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        for group, share in zip(self._groups, self._shares, strict=True):
            group.send(method, {env: arguments[env] for env in share})

    def _receive(self) -> dict[int, Any]:
        return {env: result for group in self._groups for env, result in group.receive().items()}
