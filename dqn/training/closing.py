"""The closing evaluation, which scores the final policy on enough episodes to be quoted.

It is kept apart from the evaluations of the iterations. Callbacks, logs and checkpoints never see
it, so a run that is taken further equals one that never stopped here.
"""

import logging
from dataclasses import replace

from dqn.evaluation.scoring import Scoring
from dqn.runs.archive import stored_checksum
from dqn.runs.evaluations import Protocol, keep
from dqn.settings import EvaluateSettings, RunnerSettings
from dqn.training.reporter import Closing
from dqn.training.supervisor import RunSupervisor
from dqn.types import VectorStep

QUOTABLE = EvaluateSettings()  # so that `dqn evaluate` finds its default work done
MOST_OF_A_RUN = 0.2
logger = logging.getLogger(__name__)


def closing_episodes(runner: RunnerSettings, steps: int, episode_steps: float) -> int:
    """`episode_steps` is that of earlier episodes: going by its own would bias the score."""
    if runner.final_eval_episodes != "auto":
        return runner.final_eval_episodes
    is_cheap = episode_steps and QUOTABLE.episodes * episode_steps <= MOST_OF_A_RUN * steps
    return QUOTABLE.episodes if is_cheap and 0 < runner.eval_episodes < QUOTABLE.episodes else 0


def evaluate_closing(supervisor: RunSupervisor) -> None:
    """Call it right after a save, so that the policy file holds the weights that play."""
    runner, folder = supervisor.runner, supervisor.folder
    settings, steps = runner.settings, runner.progress.steps
    if not (episodes := closing_episodes(settings.runner, steps, runner.reporter.episode_steps)):
        return

    def between_steps(_: VectorStep) -> None:
        runner.watch.lap("evaluation")
        supervisor.poll(evaluating=True)

    default = Protocol.default(settings.env, settings.preprocessing)
    protocol = replace(default, epsilon=settings.runner.eval_epsilon)
    departures, policy = protocol.departures_from(default), folder.latest_policy
    scoring = Scoring(
        policy,
        stored_checksum(policy, "policy"),
        steps,
        runner.envs.spec,
        protocol,
        departures,
        departures,
        episodes,
        QUOTABLE.seed,
    )
    workers, fused = runner.evaluator.workers, runner.evaluator.fused
    _, result = scoring.play(runner.agent.policy, workers, between_steps, fused=fused)
    keep(scoring.kept_in(folder.path), result)
    if faults := result["non_finite_values"]:
        logger.warning("In the closing evaluation, the env gave %d non-finite values.", faults)
    runner.reporter.closing = Closing(result["mean"], episodes)
