"""Time stepping and preprocessing on one core, against ALE's C++ vector env.

python benchmarks/envs.py

Our envs run in a worker on that same core, so the figure includes the messages. This needs Linux.
"""

import os
import time
from contextlib import closing
from functools import partial

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from dqn.envs import VectorEnv, describe_env, make_game
from dqn.settings import EnvSettings, Preprocessing

from harness import in_turns, verdict

TARGET = 0.85
ENVS, VECTOR_STEPS, ROUNDS = 16, 10, 30


def speed(envs, num_actions, rng):
    began = time.perf_counter()
    for actions in rng.integers(num_actions, size=(VECTOR_STEPS, ENVS)):
        envs.step(actions)
    return VECTOR_STEPS * ENVS / (time.perf_counter() - began)


def compare(game):
    env, protocol = EnvSettings(id=game), Preprocessing()
    spec, rng = describe_env(env, protocol), np.random.default_rng(0)
    same_protocol = {"repeat_action_probability": 0.25, "noop_max": 0, "use_fire_reset": False}
    with (
        closing(AtariVectorEnv(game, ENVS, num_threads=1, **same_protocol)) as peer,
        VectorEnv(partial(make_game, env, protocol), spec, range(ENVS), workers=1) as ours,
    ):
        peer.reset(seed=0), ours.reset()
        measures = [partial(speed, envs, spec.num_actions, rng) for envs in (peer, ours)]
        (peer_speed, _), (our_speed, ratio) = in_turns(measures, ROUNDS)
    print(f"{game}: {our_speed:,.0f} steps a second against {peer_speed:,.0f} ({ratio:.0%})")
    return ratio


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    ratios = [compare(game) for game in ("pong", "breakout", "ms_pacman")]
    verdict(min(ratios) >= TARGET, "85% of AtariVectorEnv")


if __name__ == "__main__":
    main()
