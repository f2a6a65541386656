"""The loops behind `replay.py`. They round as NumPy does, so a batch is the same to the bit."""

import numpy as np

from dqn.backends.jit import BOOL, DOUBLE, INT, kernel, read, write
from dqn.replay.buffer import WINDOW_COLUMNS
from dqn.replay.frames import NO_FRAME, STEP_COLUMNS
from dqn.replay.links import LINK_COLUMNS
from dqn.types import Array

STORED, BLANK = -1, -2  # in place of the row that a frame repeats
NO_LINKS = np.zeros(0, LINK_COLUMNS)


@kernel(
    *(read("float64", 2), read("bool", 2), BOOL, INT, write("int64"), write("int64")),
    *(write(STEP_COLUMNS), INT, write(WINDOW_COLUMNS), INT),
    exact=True,
)
def store(
    numbers: Array,
    flags: Array,
    life_loss_terminal: bool,
    n_step: int,
    latest: Array,
    unfinished: Array,
    steps: Array,
    first_step: int,
    windows: Array,
    first_window: int,
) -> int:
    """Writes each env's step and the windows that it closes, and returns how many those are.

    `numbers` has the actions, rewards, terms and both potentials. `flags` says terminated,
    truncated and life lost.
    """
    closed = 0
    for env in range(len(latest)):
        step = steps[(first_step + env) % len(steps)]
        step["previous"], step["action"] = latest[env], np.int32(numbers[0, env])
        step["reward"], step["terms"] = numbers[1, env], numbers[2, env]
        step["potential_before"], step["potential_after"] = numbers[3, env], numbers[4, env]
        step["life_lost"] = flags[2, env]
        latest[env] = first_step + env
        unfinished[env] += 1
        terminated = flags[0, env] or (flags[2, env] and life_loss_terminal)
        while unfinished[env] >= (1 if terminated or flags[1, env] else n_step):
            window = windows[(first_window + closed) % len(windows)]
            window["last_frame"], window["length"] = latest[env], unfinished[env]
            window["terminated"], window["truncated"] = terminated, flags[1, env]
            unfinished[env] -= 1
            closed += 1
    return closed


@kernel(
    *(read(STEP_COLUMNS), read(WINDOW_COLUMNS), read(LINK_COLUMNS), read("int64"), INT),
    *(write("int64"), write("int64"), write("bool"), write("bool")),
)
def find_spans(
    steps: Array,
    windows: Array,
    links: Array,
    ids: Array,
    n_step: int,
    last_frames: Array,
    lengths: Array,
    terminated: Array,
    truncated: Array,
) -> None:
    """As `ReplayBuffer.spans`. Without `links`, it extends no window."""
    for at in range(len(ids)):
        window = windows[ids[at] % len(windows)]
        frame, length = window["last_frame"], np.int64(window["length"])
        ends = window["terminated"] and length <= n_step
        is_cut = window["truncated"] and length <= n_step
        while length > n_step:
            frame, length = steps[frame % len(steps)]["previous"], length - 1
        while len(links) and length < n_step and not (ends or is_cut):
            following = links[frame % len(links)]["next"]
            if following == NO_FRAME:
                break
            frame, length, link = following, length + 1, links[following % len(links)]
            ends, is_cut = link["terminated"], link["truncated"]
        last_frames[at], lengths[at], terminated[at], truncated[at] = frame, length, ends, is_cut


@kernel(
    read(STEP_COLUMNS),
    *[read("int64")] * 2,
    DOUBLE,
    DOUBLE,
    BOOL,
    BOOL,
    write("int64"),
    write("float32"),
    *[write("int64", 3)] * 2,
    exact=True,
)
def walk(
    steps: Array,
    last_frames: Array,
    lengths: Array,
    gamma: float,
    shaping_weight: float,
    clip: bool,
    zero_padding: bool,
    actions: Array,
    rewards: Array,
    stacks: Array,
    sources: Array,
) -> None:
    """Goes from each span's last step to its first, and on through both of its stacks.

    `stacks` gets the frames' ids, as (state or next state, batch, stack). `sources` gets where each
    comes from: the flat row of the same transition that shows it too, `STORED` or `BLANK`.
    """
    _, count, depth = stacks.shape
    for sample in range(count):
        frame, total = last_frames[sample], 0.0
        for _ in range(lengths[sample]):
            step = steps[frame % len(steps)]
            reward = np.sign(step["reward"]) if clip else step["reward"]
            shaping = gamma * step["potential_after"] - step["potential_before"]
            total = (reward + step["terms"] + shaping_weight * shaping) + gamma * total
            actions[sample], frame = step["action"], step["previous"]
        rewards[sample] = total
        for side in range(2):
            shown = frame = last_frames[sample] if side else frame
            for place in range(depth - 1, -1, -1):
                source = BLANK if shown == NO_FRAME else STORED
                for other in range(depth * side):
                    if stacks[0, sample, other] == shown != NO_FRAME:
                        source = sample * depth + other
                stacks[side, sample, place], sources[side, sample, place] = shown, source
                previous = steps[frame % len(steps)]["previous"]
                frame = frame if previous == NO_FRAME else previous
                shown = previous if zero_padding else frame


@kernel(read("int64"), write("uint8", 2))
def fill_repeats(sources: Array, frames: Array) -> None:
    for row in range(len(sources)):
        if sources[row] != STORED:
            frame, source = frames[row], frames[max(0, sources[row])]
            keep = np.uint8(0 if sources[row] == BLANK else 255)
            for k in range(len(frame)):
                frame[k] = source[k] & keep


@kernel(read("float64", 2), write("int64"), write("float64"), exact=True)
def descend(level: Array, nodes: Array, mass: Array) -> None:
    """Moves each draw to the child that holds its mass, and takes off what lies before that."""
    fan_out = level.shape[1]
    for draw in range(len(nodes)):
        total = 0.0
        for child in range(fan_out):
            total += level[nodes[draw], child]
        # Rounding must not carry a draw past the last child that has any mass.
        left = min(max(mass[draw], 0.0), np.nextafter(total, 0.0))
        child, bound = 0, level[nodes[draw], 0]
        while bound <= left and child < fan_out - 1:
            child += 1
            bound += level[nodes[draw], child]
        mass[draw] = left - (bound - level[nodes[draw], child])
        nodes[draw] = nodes[draw] * fan_out + child
