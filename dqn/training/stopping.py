"""Decides whether a run has reached `runner.stop_at_score`."""

from collections.abc import Callable
from statistics import fmean

from dqn.training.verdict import is_clearly_better

FIRST_EPISODES = 10
MOST_EPISODES = 30


def confirm_goal(goal: float, evaluated: int, play: Callable[[range], list[float]]) -> str | None:
    """Of many evaluations, one is bound to be lucky. So fresh episodes must reach the goal too.

    `evaluated` is the size of an evaluation, and `play` scores the episodes of these numbers.
    Returns the reason to stop, if there is one.
    """
    scores = play(range(max(evaluated, FIRST_EPISODES)))
    goals = [goal] * len(scores)
    if not (is_clearly_better(scores, goals) or is_clearly_better(goals, scores)):
        scores += play(range(len(scores), MOST_EPISODES))
    if fmean(scores) < goal:
        return None
    return f"an evaluation reached {goal:g}, and so did {len(scores)} fresh episodes"
