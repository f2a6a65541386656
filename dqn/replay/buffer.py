"""The replay buffer, which is a ring of n-step transitions."""

import numpy as np

from dqn.replay.frames import NO_FRAME, FrameStore
from dqn.replay.log import Log
from dqn.replay.sampling import UniformSampler
from dqn.types import Array, Batch, EnvSpec, State, VectorStep

WINDOW_COLUMNS = [("last_frame", "i8"), ("length", "u1"), ("terminated", "?"), ("truncated", "?")]


class ReplayBuffer:
    """Holds the latest `capacity` transitions, each of which can be sampled.

    A transition is a window of up to `n_step` steps, stored as its last frame and its length. It
    takes a slot once its window is complete. Stacks and returns are assembled when it is sampled.
    """

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        sampler: UniformSampler,
        *,
        num_envs: int = 1,
        n_step: int = 1,
        gamma: float = 0.99,
        clip_rewards: bool = False,
        life_loss_terminal: bool = False,
        compress: bool = True,
    ) -> None:
        self.capacity = capacity
        self.sampler = sampler
        self._n_step = n_step
        self._gamma = gamma
        self._clip_rewards = clip_rewards
        self._life_loss_terminal = life_loss_terminal
        # How far a window and its stack reach back, if each env stores two frames in each step.
        self._history = 2 * num_envs * (n_step + spec.stack + 2)
        self.frames = FrameStore(spec, capacity * 21 // 20 + 2 * self._history, compress)
        self.windows = Log(WINDOW_COLUMNS, capacity + num_envs * n_step)
        self._latest = np.full(num_envs, NO_FRAME)  # each env's newest frame
        self._open = np.zeros(num_envs, np.int64)  # each env's steps that have no slot yet

    @property
    def size(self) -> int:
        return len(self.windows)

    @property
    def write_index(self) -> int:
        return self.windows.end % self.capacity

    @property
    def nbytes(self) -> int:
        return self.frames.nbytes + self.windows.nbytes + self.sampler.nbytes

    @property
    def unfinished(self) -> Array:
        """For each env, how many of its latest steps have no slot yet."""
        return self._open.copy()

    def order(self) -> Array:
        """Returns the slots in use, oldest first."""
        return np.arange(self.windows.first, self.windows.end) % self.capacity

    def start(self, stacks: Array) -> None:
        """Truncates running episodes, and starts from `stacks`, (envs, frames, *frame_shape)."""
        envs = np.arange(len(stacks))
        for env in envs.tolist():
            self._fill_slots(self._close(env, terminated=False, truncated=True))
        self._latest[:] = NO_FRAME
        for depth in range(stacks.shape[1]):
            self._store_start(envs, stacks[:, depth])

    def restart(self, env: int, first_frame: Array) -> None:
        """Truncates one env's episode where it stands, and starts another."""
        self._fill_slots(self._close(env, terminated=False, truncated=True))
        self._latest[env] = NO_FRAME
        self._store_start(np.array([env]), first_frame[None])

    def add(self, actions: Array, step: VectorStep, terms: Array | None = None) -> None:
        """Stores one step of each env. `terms` is added to the rewards after any clipping."""
        envs = np.flatnonzero(~step.bad_observation | step.terminated | step.truncated)
        self._latest[envs] = self.frames.append(
            [step.final_frames.get(env, step.frames[env]) for env in envs.tolist()],
            previous=self._latest[envs],
            action=actions[envs],
            reward=step.rewards[envs],
            terms=np.zeros(len(envs)) if terms is None else terms[envs],
            life_lost=step.life_lost[envs],
        )
        self._open[envs] += 1
        terminated = step.terminated | (step.life_lost & self._life_loss_terminal)
        windows = []
        for env in envs.tolist():
            if terminated[env] or step.truncated[env]:
                windows += self._close(env, terminated[env], step.truncated[env])
            elif self._open[env] == self._n_step:
                windows.append((self._latest[env], self._n_step, False, False))
                self._open[env] -= 1
        self._fill_slots(windows)
        for env in np.flatnonzero(step.restarted).tolist():
            self.restart(env, step.frames[env])

    def sample(self, count: int, importance: float = 1.0) -> Batch:
        """Draws a batch. `importance` is the exponent of prioritized sampling's correction."""
        self._require(count)
        return self.gather(*self.sampler.draw(self.size, count, importance))

    def gather(self, slots: Array, weights: Array | None = None) -> Batch:
        """Assembles the transitions in `slots`, with the n-step rewards sum_k gamma ** k * r_k."""
        ids = self.windows.first + (slots - self.windows.first) % self.capacity
        windows = self.windows[ids]
        frame, lengths = windows["last_frame"], windows["length"]
        returns = np.zeros(len(ids))
        actions = np.zeros(len(ids), np.int64)
        for back in range(self._n_step):  # from each window's last step to its first
            inside, step = back < lengths, self.frames.steps[frame]
            reward = np.sign(step["reward"]) if self._clip_rewards else step["reward"]
            returns = np.where(inside, reward + step["terms"] + self._gamma * returns, returns)
            actions = np.where(inside, step["action"], actions)
            frame = np.where(inside, step["previous"], frame)
        observations = self.frames.observations(np.concatenate([frame, windows["last_frame"]]))
        with np.errstate(over="ignore"):  # the guard on targets reports an infinite return
            rewards = returns.astype(np.float32)
        return Batch(
            states=observations[: len(ids)],
            actions=actions,
            rewards=rewards,
            next_states=observations[len(ids) :],
            terminated=windows["terminated"].copy(),
            truncated=windows["truncated"].copy(),
            discounts=(self._gamma**lengths * ~windows["terminated"]).astype(np.float32),
            ids=ids,
            weights=weights,
        )

    def successors(self) -> Array:
        """For each one-step transition in `order`, gives the index of its episode's next, or -1."""
        frames = self.windows[np.arange(self.windows.first, self.windows.end)]["last_frame"]
        starts = self.frames.steps[frames]["previous"].tolist()
        indices = {frame: index for index, frame in enumerate(starts)}
        return np.array([indices.get(frame, -1) for frame in frames.tolist()])

    def update_priorities(self, ids: Array, errors: Array) -> None:
        """Sets priorities from TD errors, except in slots that were overwritten since the draw."""
        kept = (ids >= self.windows.first) & np.isfinite(errors)
        self.sampler.update(ids[kept] % self.capacity, errors[kept])

    def journals(self) -> dict[str, FrameStore | Log]:
        """Returns the bulk of the state, which is append-only and is saved piece by piece."""
        return {"frames": self.frames, "windows": self.windows}

    def state_dict(self) -> State:
        """Returns the state that is not in the journals."""
        sampler = self.sampler.state_dict(self.size)
        return {"latest": self._latest.copy(), "open": self._open.copy(), "sampler": sampler}

    def load_state_dict(self, state: State) -> None:
        self._latest, self._open = state["latest"].copy(), state["open"].copy()
        self.sampler.load_state_dict(state["sampler"])

    def _require(self, count: int) -> None:
        if count > self.size:
            raise ValueError(f"Cannot draw {count} transitions from the {self.size} stored.")

    def _store_start(self, envs: Array, frames: Array) -> None:
        zeros = dict.fromkeys(("action", "reward", "terms", "life_lost"), np.zeros(len(envs)))
        self._latest[envs] = self.frames.append(list(frames), previous=self._latest[envs], **zeros)

    def _close(self, env: int, terminated: bool, truncated: bool) -> list[tuple[int, ...]]:
        lengths = range(self._open[env], 0, -1)
        self._open[env] = 0
        return [(self._latest[env], length, terminated, truncated) for length in lengths]

    def _fill_slots(self, windows: list[tuple[int, ...]]) -> None:
        if not windows:
            return
        columns = zip(WINDOW_COLUMNS, zip(*windows, strict=True), strict=True)
        ids = self.windows.append(**{name: list(values) for (name, _), values in columns})
        self.sampler.written(ids % self.capacity)
        self.windows.forget_before(self.windows.end - self.capacity)
        oldest = int(self.windows[self.windows.first]["last_frame"])
        self.frames.forget_before(oldest - self._history)
