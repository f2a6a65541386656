"""Measure the memory of a million transitions, and the time that compressing them costs.

python benchmarks/replay_memory.py [BREAKOUT_RUN_OR_POLICY]

A trained `agent=sprint` policy fills Breakout's replay: by default seed 0 of `scores.py`.
First, seven games are played at random, and their figures are scaled up from fewer steps.
"""

import sys

from dqn.config.groups import quote
from dqn.errors import DqnError

from harness import advance, in_new_process, learning, memory, speeds_in_turns, started, verdict

MILLION = 1_000_000
TARGET_BYTES, TARGET_COST = 4e8, 0.05
GAMES = "breakout pong seaquest qbert ms_pacman space_invaders enduro"
GAME_STEPS = 10_000
ONLY_PLAY = ("device=cpu", f"runner.warmup_steps={2 * MILLION}", f"buffer.capacity={2 * MILLION}")


def fill_breakout(policy):
    """Returns the growth in resident memory, its total, and the policy's recent score."""
    trained = ("agent=sprint", f"warm_start={quote(policy)}", "agent.epsilon.start=0.01")
    never_learn = ("buffer=uniform", "agent.n_step=1", "agent.steps_per_update=1e9")
    size = (f"buffer.capacity={MILLION}", "runner.workers=2", "device=cpu")
    with started("env=breakout", *trained, *never_learn, *size) as runner:
        before = memory()
        advance(runner, MILLION)
        assert runner.replay.size == MILLION
        return memory() - before, memory(), runner.reporter.recent_score


def bytes_for_each_transition(game):
    with started(f"env={game}", *ONLY_PLAY, "runner.workers=2") as runner:
        advance(runner, GAME_STEPS)
        replay = runner.replay
        return (replay.frames.used_bytes + replay.windows.nbytes) / replay.size


def compression_cost():
    """Both runs see the same frames and make the same updates."""
    same = ("env=breakout", "agent=dqn", "device=cpu", "runner.warmup_steps=5000")
    with learning(*same, "buffer.compress=false") as raw, learning(*same) as compressed:
        _, (_, ratio) = speeds_in_turns([raw, compressed], steps=20, rounds=200)
    return 1 - ratio


def main():
    for game in GAMES.split():
        print(f"{game}: {bytes_for_each_transition(game):,.0f} MB for a million", flush=True)
    policy = sys.argv[1] if sys.argv[1:] else "outputs/scores/breakout-seed0"
    try:
        grown, whole, score = in_new_process(fill_breakout, policy)
    except DqnError as error:
        sys.exit(f"{error}\nName a trained policy, or run: python benchmarks/scores.py")
    print(
        f"A million Breakout transitions, at a score of {score:.0f}: {grown / 1e6:,.0f} MB "
        f"(the whole process: {whole / 1e6:,.0f} MB)"
    )
    cost = compression_cost()
    print(f"Compression costs {cost:.1%} of agent=dqn's throughput")
    verdict(grown <= TARGET_BYTES and cost < TARGET_COST, "400 MB, for under 5% of the throughput")


if __name__ == "__main__":
    main()
