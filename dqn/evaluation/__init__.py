"""Using a trained policy: scoring it on whole episodes, filming it and exporting it."""

from dqn.evaluation.evaluator import Evaluator, game_seed, mean_score

__all__ = ["Evaluator", "game_seed", "mean_score"]
