"""Measure the steps a second on vectors and grids, on one core.

python benchmarks/small_speed.py

The default recipe runs beside its own plain backend. Plain DQN runs beside Stable-Baselines3, with
the settings that RL Zoo has for Acrobot: two layers of 256, batches of 128, and an update in each
step. This needs the extras minatar, minigrid and bench.
"""

import time
from functools import partial

from harness import advance, in_turns, learning, speeds_in_turns, verdict

ROUNDS, STEPS, WARMUP = 15, 512, 1_000
ONE_CORE = ("device=cpu", "runner.threads=1", "runner.workers=0", f"runner.warmup_steps={WARMUP}")
PRESETS = ("cartpole", "acrobot", "minatar", "minigrid")
ZOO = (
    "env=acrobot agent=dqn agent.network.hidden_units=256 agent.network.layer_norm=false "
    "agent.network.normalize_input=false agent.batch_size=128 agent.steps_per_update=1 "
    "agent.target.period_steps=250 agent.policy_average_updates=1 agent.epsilon.start=0.1 "
    "agent.optimizer.learning_rate=6.3e-4 buffer.capacity=50000"
)
OVER_PLAIN, OVER_PEER = 3, 2.5


def over_plain(preset):
    same = (f"env={preset}", "agent.epsilon.start=0.1", *ONE_CORE)
    with learning(*same, "runner.fused=false") as plain, learning(*same) as fused:
        advance(fused, 10 * STEPS), advance(plain, 10 * STEPS)  # episodes are short at first
        return speeds_in_turns([plain, fused], STEPS, ROUNDS)


def over_peer():
    from stable_baselines3 import DQN

    with learning(*ZOO.split(), *ONE_CORE) as runner:
        model = DQN(
            "MlpPolicy",
            "Acrobot-v1",
            learning_rate=6.3e-4,
            buffer_size=50_000,
            learning_starts=WARMUP,
            batch_size=128,
            train_freq=4,
            gradient_steps=-1,
            target_update_interval=250,
            exploration_initial_eps=0.1,
            exploration_final_eps=0.1,
            policy_kwargs={"net_arch": [256, 256]},
            seed=0,
            device="cpu",
        ).learn(WARMUP + 100)

        def peer():
            began = time.perf_counter()
            model.learn(STEPS // 2, reset_num_timesteps=False)
            return STEPS // 2 / (time.perf_counter() - began)

        return in_turns([peer, partial(advance, runner, STEPS // 2)], ROUNDS)


def report(name, other, speeds):
    (theirs, _), (ours, ratio) = speeds
    print(f"{name}: {ours:,.0f} steps a second, {ratio:.2f} times the {theirs:,.0f} of {other}")
    return ratio


def main():
    ratios = [report(preset, "the plain backend", over_plain(preset)) for preset in PRESETS]
    zoo = report("RL Zoo's Acrobot", "Stable-Baselines3", over_peer())
    verdict(min(ratios) >= OVER_PLAIN and zoo >= OVER_PEER, f"{OVER_PLAIN} and {OVER_PEER} times")


if __name__ == "__main__":
    main()
