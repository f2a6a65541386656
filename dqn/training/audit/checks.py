"""Runs the checks on the data, and gives a verdict for each."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch

from dqn.envs.trial import room_for
from dqn.errors import DqnError
from dqn.networks.inputs import InputScaler
from dqn.replay import ReplayBuffer
from dqn.settings import Crop, Settings
from dqn.training.audit.stages import Stages, watch_stages
from dqn.training.audit.tally import Tally
from dqn.training.audit.witness import Witness
from dqn.types import Array, Batch, EnvSpec

BATCH = 64
STORED_SAMPLES = 1_000
STEPS_FOR_A_CHANGE = 300  # in each env; some games open with a still screen
BEYOND_CHANCE = 1e-6
logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    outcome: Literal["pass", "warning", "FAIL"]
    check: str
    detail: str


def audit(
    settings: Settings,
    witness: Witness,
    replay: ReplayBuffer,
    scaler: InputScaler,
    stages: Stages | None,
    strict: bool,
    stored: ReplayBuffer | None = None,
) -> list[Verdict]:
    """Checks `replay` against the witness's record, and `stored`, a saved replay, by itself.

    The statistical checks can fail only if `strict`, which is for play that is wholly random.
    """
    faults, compared = _compare(witness, replay)
    tally, also = witness.tally, ""
    if stored:
        faults += _inconsistencies(stored, settings)
        tally, also = Tally.of(stored), " The saved replay agrees with itself."
    ends = witness.tally.terminations + witness.tally.truncations

    def exact(kind: str, check: str, detail: str) -> Verdict:
        found = [f"{count:,} {what}" for (group, what), count in faults.items() if group == kind]
        return (
            Verdict("FAIL", check, f"Found {'; '.join(found)}.")
            if found
            else Verdict("pass", check, detail)
        )

    stacks = f"{compared:,} transitions equal a separate record of what the envs gave.{also}"
    verdicts = [
        exact("stacks", "Stacks are in order and never cross an episode", stacks),
        exact(
            "ends",
            "Ends are stored rightly",
            f"{ends:,} were seen." if ends else "None was seen, and none is stored.",
        ),
        exact(
            "values",
            "Actions and returns are stored rightly",
            f"In the same {compared:,} transitions.",
        ),
        _input_range(stored or replay, scaler, witness.spec, settings),
        *_statistical(tally, witness.spec, settings.runner.num_envs, strict),
    ]
    return verdicts + ([_crop(stages)] if stages else [])


def audit_training(
    settings: Settings, witness: Witness, replay: ReplayBuffer, scaler: InputScaler
) -> None:
    crops = settings.preprocessing.crop != Crop()
    has_room = crops and room_for(settings.env, settings.preprocessing)
    stages = watch_stages(settings.env, settings.preprocessing) if has_room else None
    verdicts = audit(settings, witness, replay, scaler, stages, strict=False)
    if failed := [f"\n  {v.check}: {v.detail}" for v in verdicts if v.outcome == "FAIL"]:
        raise DqnError(
            f"The data failed its checks before the first update:{''.join(failed)}\n"
            "`dqn inspect` with the same settings shows that data."
        )
    for verdict in verdicts:
        if verdict.outcome == "warning" and witness.tally.steps:
            logger.warning("Before the first update: %s", verdict.detail)


def _batches(replay: ReplayBuffer, ids: Array) -> Iterator[Batch]:
    for start in range(0, len(ids), BATCH):
        yield replay.gather(ids[start : start + BATCH] % replay.capacity)


def _compare(witness: Witness, replay: ReplayBuffer) -> tuple[Counter[tuple[str, str]], int]:
    faults = Counter[tuple[str, str]]()
    faults["stacks", "wrong observations given to the agent"] = witness.wrong_observations
    faults["ends", "steps whose flags disagree with the episodes scored"] = witness.unreported_ends
    faults["ends", "transitions too many or too few"] = abs(witness.slots - replay.windows.end)
    held = {e.id: e for e in witness.expected if replay.windows.first <= e.id < replay.windows.end}
    for batch in _batches(replay, np.array(list(held), np.int64)):
        for at, want in enumerate(held[id_] for id_ in batch.ids.tolist()):
            faults["stacks", "wrong states"] += witness.checksums(batch.states[at]) != want.state
            following = witness.checksums(batch.next_states[at])
            faults["stacks", "wrong next states"] += following != want.next_state
            flags = (batch.terminated[at], batch.truncated[at])
            faults["ends", "wrong flags"] += flags != (want.terminated, want.truncated)
            faults["ends", "wrong discounts"] += (
                abs(batch.discounts[at].item() - want.discount) > 1e-6
            )
            faults["values", "wrong actions"] += batch.actions[at].item() != want.action
            # Rewards are stored as float32, and large ones may cancel in a return.
            slack = 1e-4 * max(abs(want.reward), witness.largest_reward)
            reward = batch.rewards[at].item()  # an infinite one is for the guards
            faults["values", "wrong returns"] += slack < abs(reward - want.reward) < np.inf
    return +faults, len(held)


def _inconsistencies(replay: ReplayBuffer, settings: Settings) -> Counter[tuple[str, str]]:
    """Counts the faults that show in a replay without a witness's record."""
    faults, stack = Counter[tuple[str, str]](), replay.frames.spec.stack
    ids = np.arange(replay.windows.first, replay.windows.end)
    windows = replay.windows[ids]
    last, ended = (
        replay.frames.steps[windows["last_frame"]],
        windows["terminated"] | windows["truncated"],
    )
    may_go_on = last["life_lost"] & settings.life_loss_terminal & ~windows["truncated"]
    went_on = np.isin(windows["last_frame"], last["previous"])
    faults["stacks", "saved frames that follow an episode's last"] = int(
        (ended & went_on & ~may_go_on).sum()
    )
    short = windows["length"] < replay.shortest_n_step
    faults["ends", "saved returns cut short without an end"] = int((short & ~ended).sum())
    faults["ends", "saved lost lives that are not terminal"] = int((may_go_on & ~ended).sum())
    for batch in _batches(replay, ids[:: max(1, len(ids) // STORED_SAMPLES)]):
        for at, length in enumerate(replay.spans(batch.ids, settings.agent.n_step).length.tolist()):
            state, following = (s[at].reshape(stack, -1) for s in (batch.states, batch.next_states))
            shifted = np.array_equal(state[length:], following[: max(0, stack - length)])
            faults["stacks", "saved next states that do not continue their state"] += not shifted
    return +faults


def _input_range(
    replay: ReplayBuffer, scaler: InputScaler, spec: EnvSpec, settings: Settings
) -> Verdict:
    check = "Pixels are in range" if spec.is_image else "Inputs are finite"
    states = replay.gather(np.arange(0, replay.size, max(1, replay.size // 16))).states
    seen = scaler(torch.from_numpy(states).to(scaler.scale.device)).cpu().numpy()
    stored = ", ".join(
        f"{part.dtype} from {float(part.min()):.4g} to {float(part.max()):.4g}"
        for part in spec.unpack(states)[: len(spec.seen_parts)]
    )
    detail = (
        f"Stored as {stored}, and seen by the network from {seen.min():.3g} to {seen.max():.3g}."
    )
    right = bool(np.isfinite(seen).all())
    if spec.is_image and not scaler.fitted:
        frames = states.reshape(len(states), spec.stack, -1) / np.float32(255)
        if spec.stack > 1:
            frames -= (1 - settings.agent.network.still_gain) * frames.mean(1, keepdims=True)
        right &= states.dtype == np.uint8 and np.allclose(
            seen.reshape(frames.shape), frames, atol=1e-4
        )
    return (
        Verdict("pass", check, detail)
        if right
        else Verdict("FAIL", check, f"{detail} 255 should become 1.")
    )


def _statistical(tally: Tally, spec: EnvSpec, envs: int, strict: bool) -> Iterator[Verdict]:
    check = "The screen changes" if spec.is_image else "The observation changes"
    if tally.changed:
        yield Verdict("pass", check, f"In {tally.changed / tally.compared:.0%} of steps.")
    else:
        certain = strict and tally.compared >= STEPS_FOR_A_CHANGE * envs
        detail = f"Nothing that the agent sees changed in {tally.compared:,} steps."
        detail += " Check the crop." * spec.is_image
        yield Verdict("FAIL" if certain else "warning", check, detail)

    if absent := [name for at, name in enumerate(spec.action_names) if not tally.actions[at]]:
        chance = spec.num_actions * (1 - 1 / spec.num_actions) ** tally.steps
        certain = strict and chance < BEYOND_CHANCE and not spec.is_masked
        detail = f"In {tally.steps:,} steps these actions never occurred: {', '.join(absent)}."
        detail += " They may not have been legal." * spec.is_masked
        yield Verdict("FAIL" if certain else "warning", "Every action occurs", detail)
    else:
        yield Verdict(
            "pass", "Every action occurs", f"All {spec.num_actions} in {tally.steps:,} steps."
        )

    if rewarded := tally.steps - tally.rewards[0.0]:
        yield Verdict("pass", "Rewards occur", f"In {rewarded:,} of {tally.steps:,} steps.")
    else:
        detail = f"No reward came in {tally.steps:,} steps. Some games give none to random play."
        yield Verdict("warning", "Rewards occur", detail)


def _crop(stages: Stages) -> Verdict:
    check, lost = "The crop keeps what moves", stages.moving & ~stages.kept
    if not lost.any():
        return Verdict(
            "pass", check, "Nothing is cut." if stages.kept.all() else "Nothing moved outside it."
        )
    rows = np.flatnonzero(lost.any(1))
    spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    where = ", ".join(f"{span[0]} to {span[-1]}" for span in spans[:4]) + ", ..." * (len(spans) > 4)
    return Verdict(
        "warning", check, f"The crop cuts away {lost.sum():,} pixels that moved, in rows {where}."
    )
