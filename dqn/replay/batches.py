"""Assembles a batch from the replay's single steps: its stacks, n-step returns and sequences."""

from typing import NamedTuple, Protocol

import numpy as np

from dqn.replay.frames import NO_FRAME, FrameStore
from dqn.replay.links import Links
from dqn.types import Array, Batch, Horizon


class StoredSteps(Protocol):
    frames: FrameStore
    links: Links

    def rewards_of(self, steps: Array, gamma: float | None = None) -> Array: ...


class Span(NamedTuple):
    """Some steps in a row of one episode, for each transition of a batch."""

    last_frame: Array
    length: Array
    terminated: Array
    truncated: Array


def assemble(
    replay: StoredSteps,
    ids: Array,
    span: Span,
    weights: Array | None,
    horizon: Horizon,
    history: dict[str, Array] | None = None,
) -> Batch:
    _, gamma, sequence_steps = horizon
    frame, returns, actions = span.last_frame, np.zeros(len(ids)), np.zeros(len(ids), np.int64)
    for back in range(span.length.max(initial=0)):  # from each span's last step to its first
        inside, step = back < span.length, replay.frames.steps[frame]
        returns = np.where(inside, replay.rewards_of(step, gamma) + gamma * returns, returns)
        actions = np.where(inside, step["action"], actions)
        frame = np.where(inside, step["previous"], frame)
    if history:
        observations = history["observations"][
            np.r_[history["state_frames"], history["next_frames"]]
        ]
    else:
        observations = replay.frames.observations(np.concatenate([frame, span.last_frame]))
    with np.errstate(over="ignore"):  # the guard on targets reports an infinite return
        rewards = returns.astype(np.float32)
    return Batch(
        states=observations[: len(ids)],
        actions=actions,
        rewards=rewards,
        next_states=observations[len(ids) :],
        terminated=span.terminated,
        truncated=span.truncated,
        discounts=(gamma**span.length * ~span.terminated).astype(np.float32),
        ids=ids,
        weights=weights,
        history=history,
        **(_sequences(replay, frame, sequence_steps, gamma) if sequence_steps else {}),
    )


def _sequences(replay: StoredSteps, frame: Array, count: int, gamma: float) -> dict[str, Array]:
    """The `count` steps after each `frame`. Past the last real one, its state is repeated."""
    frames = np.empty((len(frame), count), np.int64)
    mask, going = np.empty(frames.shape, bool), np.ones(len(frame), bool)
    for ahead in range(count):
        following = replay.links[frame]["next"]
        mask[:, ahead] = going = going & (following != NO_FRAME)
        frames[:, ahead] = frame = np.where(going, following, frame)
        going = going & ~replay.links[frame]["terminated"]  # a lost life has a next frame
    steps, states = replay.frames.steps[frames], replay.frames.observations(frames.ravel())
    return {
        "sequence_actions": np.where(mask, steps["action"], 0).astype(np.int64),
        "sequence_rewards": np.where(mask, replay.rewards_of(steps, gamma), 0).astype("f4"),
        "sequence_states": states.reshape(*frames.shape, *states.shape[1:]),
        "sequence_terminated": mask & replay.links[frames]["terminated"],
        "sequence_mask": mask,
    }
