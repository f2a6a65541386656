"""This package scores a trained policy on whole episodes, films it and exports it."""

from dqn.evaluation.evaluator import Evaluator, game_seed, mean_score

__all__ = ["Evaluator", "game_seed", "mean_score"]
