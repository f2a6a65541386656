"""Turns what happens in a run into statistics and rows of `episodes.csv`."""

from collections import deque
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from dqn.metrics import CollectorDispatcher, StatisticsInstance
from dqn.runs.episodes import EpisodeLog
from dqn.schedules import Ticker
from dqn.settings import MetricsSettings
from dqn.support.progress import Progress, Stopwatch
from dqn.types import Episode, State

RECENT_EPISODES = 20


class Closing(NamedTuple):
    score: float
    human_normalized: float | None
    episodes: int
    stuck: str  # what to say of episodes that were stuck
    compared: dict[str, list[float]]  # the scores that the verdict rests on
    best_step: int | None  # of the best policy among them


class Reporter:
    def __init__(
        self,
        dispatcher: CollectorDispatcher,
        episode_log: EpisodeLog,
        settings: MetricsSettings,
        watch: Stopwatch,
    ) -> None:
        self.dispatcher = dispatcher
        self.episode_log = episode_log
        self._allowlist = settings.frequent_allowlist
        self._watch = watch
        self.frequent_ticker = Ticker(settings.frequent_period_steps)
        self._recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._recent_lengths: deque[int] = deque(maxlen=RECENT_EPISODES)
        self._eval_length = 0.0
        self.closing: Closing | None = None  # no checkpoint has it, as a resume goes past it
        self.eval_score: float | None = None
        self.eval_step: int | None = None
        self.held_out: dict[str, float] = {}  # the latest measures on such episodes
        self._guard_step = -1
        self._episodes, self._score_sum, self._seconds = 0, 0.0, 0.0  # of this iteration
        self._window_steps, self._window_seconds = 0, 0.0  # since the last frequent statistics

    @property
    def recent_score(self) -> float | None:
        return fmean(self._recent) if self._recent else None

    @property
    def episode_steps(self) -> float:
        """The mean length of recent episodes, in training or in evaluation if those are longer."""
        return max(fmean(self._recent_lengths or [0]), self._eval_length)

    def stepped(
        self,
        start: int,
        steps: int,
        seconds: float,
        episodes: list[Episode],
        term_totals: Mapping[int, Mapping[str, float]],
    ) -> None:
        """A vector step took the run from step `start` on by `steps`. The totals are by env."""
        self._seconds += seconds
        self._window_steps += steps
        self._window_seconds += seconds
        for episode in episodes:
            step = start + episode.env + 1  # each env's step has a number of its own
            self._log_episodes("train", step, [episode])
            self.write(step, {"Episode/Score": episode.score, "Episode/Length": episode.length})
            if totals := term_totals.get(episode.env):
                self.write(step, {f"Reward/{name}": total for name, total in totals.items()})
            self._recent.append(episode.score)
            self._recent_lengths.append(episode.length)
            self._episodes += 1
            self._score_sum += episode.score

    def frequent(self, step: int, values: Mapping[str, float]) -> None:
        speed = {"Speed/StepsPerSecond": self._window_steps / self._window_seconds}
        self._window_steps, self._window_seconds = 0, 0.0
        self.write(step, {**values, **speed})

    def iteration(
        self, progress: Progress, evaluated: list[Episode] | None, held_out: Mapping[str, float]
    ) -> None:
        """Dopamine's statistics. An average over no episodes is left out."""
        values: dict[str, float] = {"Train/NumEpisodes": self._episodes}
        if self._episodes:
            values["Train/AverageReturns"] = self._score_sum / self._episodes
        steps = progress.steps - progress.iteration_start
        values["Train/AverageStepsPerSecond"] = steps / self._seconds
        if evaluated:
            self.eval_score = fmean(episode.score for episode in evaluated)
            self.eval_step = progress.steps
            self._eval_length = fmean(episode.length for episode in evaluated)
            values |= {"Eval/NumEpisodes": len(evaluated), "Eval/AverageReturns": self.eval_score}
            self._log_episodes("eval", progress.steps, evaluated)
            self.write(progress.steps, {"Episode/EvalScore": self.eval_score})
        if held_out:
            self.held_out = dict(held_out)
            values |= held_out
        shares = self._watch.shares()
        self.write(progress.steps, {f"Time/{name.title()}": shares[name] for name in shares})
        self.dispatcher.write(_statistics(progress.iteration, values))
        self.dispatcher.flush()
        self._episodes, self._score_sum, self._seconds = 0, 0.0, 0.0

    def clip(self, step: int, gif: bytes | None) -> None:
        if gif:
            self.dispatcher.write(
                [StatisticsInstance("Eval/Clip", gif, step, "gif")], "tensorboard"
            )

    def guard_counts(self, step: int, counts: Mapping[str, int]) -> None:
        """Also called when a run ends, which may be at a step that has its counts already."""
        if counts and step > self._guard_step:
            self.write(step, {f"Guard/{link}": count for link, count in counts.items()})
            self._guard_step = step

    def _log_episodes(self, phase: str, step: int, episodes: list[Episode]) -> None:
        self.episode_log.write(phase, step, self._watch.seconds, episodes)
        statistics = [
            StatisticsInstance(f"{phase}_episode_{name}", value, step, "game")
            for episode in episodes
            for name, value in (("lengths", episode.length), ("returns", episode.score))
        ]
        self.dispatcher.write(statistics, "dopamine_logs")

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """To the collectors of the frequent statistics."""
        self.dispatcher.write(_statistics(step, values), self._allowlist)

    def state_dict(self) -> State:
        return {
            "collectors": self.dispatcher.state_dict(),
            "episodes": self.episode_log.state_dict(),
            "ticker": self.frequent_ticker.carried,
            "recent": list(self._recent),
            "recent_lengths": list(self._recent_lengths),
            "eval_length": self._eval_length,
            "eval_score": self.eval_score,
            "eval_step": self.eval_step,
            "held_out": self.held_out,
            "guard_step": self._guard_step,
            "iteration": [self._episodes, self._score_sum, self._seconds],
        }

    def load_state_dict(self, state: State, progress: Progress) -> None:
        """Also cuts every log back to where it stood."""
        self.dispatcher.load_state_dict(state["collectors"])
        self.episode_log.load_state_dict(
            state["episodes"], progress.steps, progress.iteration_start
        )
        self.eval_step, self.held_out = state["eval_step"], state["held_out"]
        self.frequent_ticker.restore(state["ticker"])
        self._recent = deque(state["recent"], maxlen=RECENT_EPISODES)
        self._recent_lengths = deque(state["recent_lengths"], maxlen=RECENT_EPISODES)
        self._eval_length = state["eval_length"]
        self.eval_score, self._guard_step = state["eval_score"], state["guard_step"]
        self._episodes, self._score_sum, self._seconds = state["iteration"]


def _statistics(step: int, values: Mapping[str, float]) -> list[StatisticsInstance]:
    return [StatisticsInstance(name, value, step) for name, value in values.items()]
