"""The replay buffer, which is a ring of n-step transitions."""

import numpy as np

from dqn.replay.batches import Span, assemble
from dqn.replay.frames import NO_FRAME, STEP_COLUMNS, FrameStore
from dqn.replay.histories import Histories
from dqn.replay.links import Links
from dqn.replay.log import Log
from dqn.replay.sampling import UniformSampler
from dqn.settings.parts import UnrollSettings
from dqn.types import Array, Batch, EnvSpec, Horizon, State, VectorStep

WINDOW_COLUMNS = [("last_frame", "i8"), ("length", "u1"), ("terminated", "?"), ("truncated", "?")]


def _history(num_envs: int, n_step: int, spec: EnvSpec) -> int:
    """How far a window and its stack reach back, if each env stores two frames in each step."""
    return 2 * num_envs * (n_step + spec.stack + 2)


def frame_room(capacity: int, num_envs: int, n_step: int, spec: EnvSpec) -> int:
    """The frames that a full replay holds, if its episodes last 20 steps or more."""
    return capacity * 21 // 20 + 2 * _history(num_envs, n_step, spec)


def potentials_of(step: VectorStep) -> Array:
    return np.zeros((2, len(step.rewards))) if step.potentials is None else step.potentials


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
        shaping_weight: float = 0.0,
        memory: tuple[int, UnrollSettings] | None = None,
    ) -> None:
        """`memory` is the size of a network's state, and how that network is unrolled."""
        self.capacity = capacity
        self.sampler = sampler
        self._n_step = n_step
        self.shortest_n_step = n_step
        """The least n under which any of its windows was stored."""
        self._gamma = gamma
        self.horizon = Horizon(n_step, gamma)
        """What `sample` reads unless it is given another. It may change between any two batches."""
        self.shaping_weight = shaping_weight
        """Multiplies the stored potentials. One weight for all keeps the best policy the best."""
        self.is_fixed = False
        """Whether it holds a data set, which never changes and so is in no checkpoint."""
        self.clips_rewards = clip_rewards
        self._life_loss_terminal = life_loss_terminal
        self._context = memory[1].context if memory else 0
        self._history = _history(num_envs, n_step + self._context, spec)
        room = frame_room(capacity, num_envs, n_step + self._context, spec)
        self.frames = FrameStore(spec, room, compress)
        self.windows = Log(WINDOW_COLUMNS, capacity + num_envs * n_step)
        self.histories = Histories(self.frames, self.windows, *memory, room) if memory else None
        self.links = self.histories.links if self.histories else Links(self.frames, self.windows)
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
        parts = (self.frames, self.windows, self.sampler, self.links, self.histories)
        return sum(part.nbytes for part in parts if part is not None)

    @property
    def unfinished(self) -> Array:
        """For each env, how many of its latest steps have no slot yet."""
        return self._open.copy()

    def order(self) -> Array:
        """Returns the slots in use, oldest first."""
        return np.arange(self.windows.first, self.windows.end) % self.capacity

    @property
    def latest(self) -> Array:
        """The id of each env's newest frame."""
        return self._latest

    def start(self, stacks: Array) -> None:
        """Truncates running episodes, and starts from `stacks`, (envs, frames, *frame_shape)."""
        self._start(np.arange(len(stacks)), stacks)

    def restart(self, env: int, first_frame: Array) -> None:
        """Truncates one env's episode where it stands, and starts another."""
        self._start(np.array([env]), first_frame[None, None])

    def add(self, actions: Array, step: VectorStep, terms: Array | None = None) -> None:
        """Stores one step of each env. `terms` is added to the rewards after any clipping."""
        envs = np.flatnonzero(~step.bad_observation | step.terminated | step.truncated)
        before, after = potentials_of(step)[:, envs]
        if self.histories:
            states = None if step.memories is None else step.memories[envs]
            self.histories.add(self._latest[envs], len(envs), states)
        self._latest[envs] = self.frames.append(
            step.reached_frames[envs],
            previous=self._latest[envs],
            action=actions[envs],
            reward=step.rewards[envs],
            terms=np.zeros(len(envs)) if terms is None else terms[envs],
            potential_before=before,
            potential_after=after,
            life_lost=step.life_lost[envs],
        )
        self._open[envs] += 1
        terminated = step.terminated | (step.life_lost & self._life_loss_terminal)
        self._close_windows(envs, terminated[envs], step.truncated[envs])
        for env in np.flatnonzero(step.restarted).tolist():
            self.restart(env, step.frames[env])

    def add_episode(
        self, frames: Array, actions: Array, rewards: Array, life_lost: Array, terminated: bool
    ) -> None:
        """Stores a whole episode at once, as `add` would. It has one more frame than steps."""
        ids, steps = self.frames.end + np.arange(len(frames)), np.arange(len(actions))
        columns = {name: np.zeros(len(frames), kind) for name, kind in STEP_COLUMNS}
        columns["previous"] = np.r_[NO_FRAME, ids[:-1]]
        for name, values in (("action", actions), ("reward", rewards), ("life_lost", life_lost)):
            columns[name][1:] = values
        self.frames.append(frames, **columns)
        for at in range(len(frames) if self.histories else 0):
            assert self.histories
            self.histories.add(ids[at - 1 : at] if at else None, 1)
        terminal = life_lost & self._life_loss_terminal
        terminal[-1] |= terminated
        ends = np.flatnonzero(terminal | (steps == steps[-1]))
        last = np.minimum(steps + self._n_step - 1, ends[ends.searchsorted(steps)])
        slots = self.windows.append(
            last_frame=ids[last + 1],
            length=last + 1 - steps,
            terminated=terminal[last],
            truncated=(last == steps[-1]) & (not terminated),
        )
        self._give_slots(slots)

    def sample(self, count: int, importance: float = 1.0, horizon: Horizon | None = None) -> Batch:
        """Draws a batch. `importance` is the exponent of prioritized sampling's correction."""
        self._require(count)
        return self.read(*self.sampler.draw(self.size, count, importance), horizon or self.horizon)

    def read(
        self, slots: Array, weights: Array | None = None, horizon: Horizon | None = None
    ) -> Batch:
        """What an agent learns from these slots. With memory, each brings its whole sequence."""
        if self.histories is None:
            return self.gather(slots, weights, horizon)
        horizon = horizon or Horizon(self._n_step, self._gamma)
        sequences = self.histories.sequences(self._ids(slots), horizon.n_step)
        span = self.spans(ids := self.histories.transitions(sequences), horizon.n_step)
        history = self.histories.assemble(sequences, span.length)
        sizes = np.array([len(one.learned) for one in sequences])
        drawn = 1.0 if weights is None else weights[[one.drawn for one in sequences]]
        weights = (drawn * sizes.mean() / sizes).repeat(sizes).astype(np.float32)
        return assemble(self, ids, span, weights, horizon, history)

    def gather(
        self, slots: Array, weights: Array | None = None, horizon: Horizon | None = None
    ) -> Batch:
        """Assembles the transitions in `slots`, with the n-step rewards sum_k gamma ** k * r_k.

        Without a `horizon`, n and gamma are those that the replay was made with.
        """
        ids, horizon = self._ids(slots), horizon or Horizon(self._n_step, self._gamma)
        return assemble(self, ids, self.spans(ids, horizon.n_step), weights, horizon)

    def _ids(self, slots: Array) -> Array:
        ids: Array = self.windows.first + (slots - self.windows.first) % self.capacity
        return ids

    def spans(self, ids: Array, n_step: int) -> Span:
        """Each slot's window, cut or extended to `n_step` as far as its episode is stored."""
        windows = self.windows[ids]
        frame, length = windows["last_frame"], windows["length"].astype(np.int64)
        terminated, truncated = (windows[flag] & (length <= n_step) for flag in Span._fields[2:])
        while (long := length > n_step).any():
            frame = np.where(long, self.frames.steps[frame]["previous"], frame)
            length -= long
        short = (length < n_step) & ~(terminated | truncated)
        while short.any():
            following = self.links[frame]["next"]
            short &= following != NO_FRAME
            frame = np.where(short, following, frame)
            length += short
            ends = self.links[frame]
            terminated |= short & ends["terminated"]
            truncated |= short & ends["truncated"]
            short &= (length < n_step) & ~(terminated | truncated)
        return Span(frame, length, terminated, truncated)

    def rewards_of(self, steps: Array, gamma: float | None = None) -> Array:
        """The rewards that learning sees, for rows of `frames.steps`.

        Shaping (Ng et al., 1999) adds gamma * potential(s') - potential(s), by default with
        the horizon's gamma.
        """
        gamma = self.horizon.gamma if gamma is None else gamma
        reward: Array = np.sign(steps["reward"]) if self.clips_rewards else steps["reward"]
        shaping = gamma * steps["potential_after"].astype(np.float64) - steps["potential_before"]
        total: Array = reward + steps["terms"] + self.shaping_weight * shaping
        return total

    def successors(self) -> Array:
        """For each one-step transition in `order`, gives the index of its episode's next, or -1."""
        frames = self.windows[np.arange(self.windows.first, self.windows.end)]["last_frame"]
        starts = self.frames.steps[frames]["previous"].tolist()
        indices = {frame: index for index, frame in enumerate(starts)}
        return np.array([indices.get(frame, -1) for frame in frames.tolist()])

    def update_priorities(self, ids: Array, errors: Array) -> None:
        """Sets priorities from TD errors, except in slots that were overwritten since the draw."""
        kept = (ids >= self.windows.first) & np.isfinite(errors)
        ids, errors = ids[kept], errors[kept]
        if self.histories and len(ids):
            errors = self.histories.shared_errors(ids, errors)
        self.sampler.update(ids % self.capacity, errors)

    def journals(self) -> dict[str, FrameStore | Log]:
        """Returns the bulk of the state, which is append-only and is saved piece by piece."""
        if self.is_fixed:
            return {}
        more = {"marks": kept.marks, "states": kept.states} if (kept := self.histories) else {}
        return {"frames": self.frames, "windows": self.windows, **more}

    def state_dict(self) -> State:
        """Returns the state that is not in the journals."""
        sampler = self.sampler.state_dict(self.size)
        state = {"latest": self._latest.copy(), "open": self._open.copy(), "sampler": sampler}
        return state | {"shortest_n_step": self.shortest_n_step}

    def load_state_dict(self, state: State) -> None:
        self._latest, self._open = state["latest"].copy(), state["open"].copy()
        self.sampler.load_state_dict(state["sampler"])
        # Windows that were stored under a larger n reach further back.
        lengths = self.windows[np.arange(self.windows.first, self.windows.end)]["length"]
        longest = max(self._n_step, int(lengths.max(initial=0)), int(self._open.max()))
        stored_under = state["shortest_n_step"] or int(lengths.max(initial=1))
        self.shortest_n_step = min(self._n_step, stored_under)
        self._history = _history(len(self._open), longest + self._context, self.frames.spec)

    def _require(self, count: int) -> None:
        if count > self.size:
            raise ValueError(f"Cannot draw {count} transitions from the {self.size} stored.")

    def _start(self, envs: Array, stacks: Array) -> None:
        self._close_windows(envs, np.zeros(len(envs), bool), np.ones(len(envs), bool))
        self._latest[envs] = NO_FRAME
        zeros = {name: np.zeros(len(envs)) for name, _ in STEP_COLUMNS if name != "previous"}
        for frames in stacks.swapaxes(0, 1):
            previous = self._latest[envs]
            self._latest[envs] = self.frames.append(frames, previous=previous, **zeros)
            if self.histories:
                self.histories.add(None, len(envs))

    def _close_windows(self, envs: Array, terminated: Array, truncated: Array) -> None:
        """Gives a slot to each window that has n steps or whose episode ended, longest first."""
        lengths = self._open[envs]
        # Several have n steps at once after a resume with a smaller n.
        counts = np.where(
            terminated | truncated, lengths, np.maximum(lengths - self._n_step + 1, 0)
        )
        if not len(rows := np.arange(len(envs)).repeat(counts)):
            return
        self._open[envs] -= counts
        earlier = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        ids = self.windows.append(
            last_frame=self._latest[envs[rows]],
            length=lengths[rows] - earlier,
            terminated=terminated[rows],
            truncated=truncated[rows],
        )
        self._give_slots(ids)

    def _give_slots(self, ids: Array) -> None:
        self.sampler.written(ids % self.capacity)
        self.windows.forget_before(self.windows.end - self.capacity)
        oldest = int(self.windows[self.windows.first]["last_frame"])
        self.frames.forget_before(oldest - self._history)
        if self.histories:
            self.histories.forget()
