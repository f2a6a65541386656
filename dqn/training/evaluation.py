"""The evaluation at the end of each iteration, which may also find that the goal is reached."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from dqn.agent.guards import Guards
from dqn.envs import VectorEnv
from dqn.envs.statistics import find_gatherers
from dqn.envs.trial import room_for
from dqn.evaluation.evaluator import Evaluator, game_seed, mean_score
from dqn.evaluation.tally import Tally, describe_stuck
from dqn.evaluation.video.encoders import clip_of
from dqn.evaluation.video.film import Film
from dqn.networks import QNetwork
from dqn.schedules import Stream, derive_seed
from dqn.settings import EnvSettings, EvaluateSettings, Settings
from dqn.support.progress import Stopwatch
from dqn.support.terminal import wrapped
from dqn.training.callbacks.dispatch import Callbacks
from dqn.training.reporter import Reporter
from dqn.training.verdict import confirm_goal
from dqn.types import Episode, VectorStep

QUOTABLE = EvaluateSettings()  # so that `dqn evaluate` finds its default work done
MOST_OF_A_RUN = 0.2
FEW_STEPS = 20_000  # outside Atari, these take seconds
FEWEST_AFTER_A_STOP = 10
logger = logging.getLogger(__name__)


@dataclass
class Evaluation:
    settings: Settings
    evaluator: Evaluator
    network: QNetwork
    envs: VectorEnv  # those of training
    guards: Guards
    reporter: Reporter
    watch: Stopwatch
    callbacks: Callbacks
    tally: Tally | None = None  # of the latest evaluation
    _told_of_stuck: bool = False

    def policy_env(self) -> EnvSettings:
        """Each env's wrappers gather statistics of their own, and the policy takes the first's."""
        if not self._gathering_layers:
            return self.settings.env
        states = enumerate(self.envs.wrapper_states(0))
        kept = [state if at in self._gathering_layers else None for at, state in states]
        return self.settings.env.with_wrapper_states(kept)

    @cached_property
    def _gathering_layers(self) -> set[int]:
        env, rules = self.settings.env, self.settings.preprocessing
        if self.settings.dataset or not env.wrappers:
            return set()
        if not (any(self.envs.wrapper_states(0)) and room_for(env, rules)):
            return set()
        found = find_gatherers(env, rules)
        return {one.layer for one in found if one.changes_observations and one.is_listed}

    def watching(self, poll: Callable[[], None], episodes: int) -> Callable[[VectorStep], None]:
        """Returns what an evaluation calls at each step."""
        self.tally = tally = Tally(episodes)

        def between_steps(step: VectorStep) -> None:
            tally.count(step)
            self.watch.lap("evaluation")
            poll()

        return between_steps

    def play(self, steps: int, poll: Callable[[], None]) -> list[Episode]:
        runner, actions, faults = self.settings.runner, list[int](), list[VectorStep]()
        if not runner.eval_episodes:
            return []
        if self._gathering_layers:
            self.evaluator = replace(self.evaluator, env=self.policy_env())
        watch = self.watching(poll, runner.eval_episodes)

        def between_steps(step: VectorStep) -> None:
            if step.bad_reward.any() or step.bad_observation.any():
                faults.append(step)
            watch(step)

        seed = derive_seed(self.settings.seed, Stream.EVALUATION, steps)
        play = partial(self.evaluator.play, self.network, seed=seed)
        episodes = play(runner.eval_episodes, on_step=between_steps, actions={0: actions})

        def fresh_scores(numbers: range) -> list[float]:
            on_step, start = self.watching(poll, len(numbers)), len(episodes) + numbers.start
            return [one.score for one in play(len(numbers), on_step=on_step, start=start)]

        goal, requests = runner.stop_at_score, self.callbacks.requests
        if goal is not None and mean_score(episodes) >= goal and not requests.stop:
            reason = confirm_goal(goal, len(episodes), fresh_scores)
            requests.stop = ("runner.stop_at_score", reason) if reason else None
        # Nothing is recorded before this, because an interrupted evaluation runs again whole.
        if runner.eval_clip_seconds:
            film = Film(self.evaluator, game_seed(seed, 0), actions, episodes[0])
            self.reporter.clip(steps, clip_of(film, runner.eval_clip_seconds))
        self.guards.count_evaluation_faults(faults, steps)
        if not self._told_of_stuck and (stuck := describe_stuck(episodes)):
            logger.warning(wrapped(stuck))
            self._told_of_stuck = True
        return episodes


def closing_episodes(settings: Settings, steps: int, episode_steps: float, stopped: bool) -> int:
    """`episode_steps` is that of earlier episodes: going by its own would bias the score.

    A run that was `stopped` by its score has no other final score than this one.
    """
    runner, is_atari = settings.runner, settings.env.is_atari
    if runner.final_eval_episodes != "auto" or not runner.eval_episodes:
        return 0 if runner.final_eval_episodes == "auto" else runner.final_eval_episodes
    allowed = max(MOST_OF_A_RUN * steps, 0 if is_atari else FEW_STEPS)
    fitting = min(int(allowed / episode_steps), QUOTABLE.episodes) if episode_steps else 0
    if is_atari and fitting < QUOTABLE.episodes and not stopped:
        return 0
    return max(fitting, runner.eval_episodes, FEWEST_AFTER_A_STOP * stopped)
