"""The training loop. The order of its events is fixed, so workers and saves change no result."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from dqn.agent import Agent
from dqn.agent.exploration import epsilon_at
from dqn.agent.guards import Guards
from dqn.agent.held_out import measure
from dqn.agent.rewards import RewardTerms
from dqn.envs import VectorEnv
from dqn.evaluation.evaluator import mean_score
from dqn.networks import Recall
from dqn.replay import ReplayBuffer
from dqn.runs.evaluations import policy_code
from dqn.runs.policy import Policy
from dqn.settings import Settings
from dqn.support.devices import ran_out_of_gpu_memory
from dqn.support.named_metrics import collecting
from dqn.support.progress import Progress, Stopwatch
from dqn.training.callbacks.dispatch import Callbacks
from dqn.training.data_checks import check_warm_up
from dqn.training.evaluation import Evaluation
from dqn.training.learner import Learner
from dqn.training.reporter import Reporter
from dqn.types import Array, State, VectorStep

logger = logging.getLogger(__name__)


class StoredStep(NamedTuple):
    observations: Array  # that the agent acted on
    actions: Array
    step: VectorStep
    reward_terms: Array | None


class Supervisor(Protocol):
    """The world outside the loop: the clock, signals, the screen and the disk."""

    def out_of_time(self) -> bool: ...

    def poll(self, evaluating: bool = False) -> None:
        """Called between vector steps. It may save, and may raise to end the run."""

    def save(self) -> None: ...

    def evaluated(self, score: float) -> None: ...


@dataclass
class Runner:
    settings: Settings
    envs: VectorEnv
    replay: ReplayBuffer
    agent: Agent
    learner: Learner
    evaluation: Evaluation
    guards: Guards
    reporter: Reporter
    watch: Stopwatch
    rewards: RewardTerms
    callbacks: Callbacks
    recall: Recall
    held_out: ReplayBuffer | None = None
    progress: Progress = field(default_factory=Progress)
    data_checked: bool = False  # which is done once, before the first update
    between_steps: bool = True  # false from when the envs get actions until their step is stored
    stopped_by_evaluation: bool = False  # which was then picked for its score

    def __post_init__(self) -> None:
        self.code = policy_code(self.settings.env, self.settings.agent.network)
        """As it was imported, whatever is edited during the run."""

    def run(self, supervisor: Supervisor, after_last_save: Callable[[], None] | None = None) -> str:
        """Train until a budget runs out or a callback stops the run, and return which it was."""
        progress, budget = self.progress, self.settings.runner
        period = budget.iteration_steps
        while True:
            if progress.steps // period > progress.iteration_start // period:
                self._end_iteration(supervisor)
                supervisor.save()
            spent = progress.steps >= budget.total_steps or supervisor.out_of_time()
            if spent or self.callbacks.requests.stop:
                break
            self.advance()
            supervisor.poll()
        within_iteration = progress.steps > progress.iteration_start
        if within_iteration or (self.agent.updates and not progress.steps):
            # Saved first: a longer run has no evaluation here, so a resume must not have had one.
            supervisor.save()
        self.stopped_by_evaluation = not (spent or within_iteration)
        if after_last_save:
            after_last_save()
        if within_iteration:
            self._end_iteration(supervisor)
        if stop := self.callbacks.requests.stop:
            return stop[0].removeprefix("runner.")
        return "total_steps" if progress.steps >= budget.total_steps else "max_minutes"

    def advance(self) -> None:
        """One turn of the loop. With recorded play to learn from, that is one update."""
        if not (self.settings.dataset or self.learner.source.is_pretraining):
            self.step()
            return
        progress, started = self.progress, time.monotonic()
        with collecting(self.learner.logged):
            self.learner.learn(progress.steps, 1)
        if self.settings.dataset:  # where an update counts as a step
            seconds = time.monotonic() - started
            self.reporter.stepped(progress.steps, 1, seconds, [], {})
            progress.steps += 1
            progress.learning_steps += 1
            progress.learning_seconds += seconds
            self._report(1)

    def step(self) -> StoredStep:
        """Act, learn while the envs step, and store what they return."""
        with collecting(self.learner.logged):
            return self._step()

    def _step(self) -> StoredStep:
        progress, count = self.progress, self.envs.num_envs
        started, learning = time.perf_counter(), not self.warming_up
        if not self.data_checked and learning and self.learner.source.is_ready(count):
            check_warm_up(self.settings, self.replay, self.agent.online.scaler)
            self.data_checked = True
        observations = self.envs.observations
        q_values, at_random = self.learner.backend.q_values, self._plays_at_random
        actions = self.agent.act(
            observations, self.epsilon, progress.steps, at_random, q_values, self.recall
        )
        self.between_steps = False
        self.envs.send(actions)
        self.watch.lap("acting")
        try:
            if learning:
                self.learner.learn(progress.steps, count)
        except Exception as error:
            if ran_out_of_gpu_memory(error):  # with this step stored, the run can still be saved
                self._store(observations, actions, started, learning)
            raise
        return self._store(observations, actions, started, learning)

    def _store(
        self, observations: Array, actions: Array, started: float, learning: bool
    ) -> StoredStep:
        progress, count = self.progress, self.envs.num_envs
        step = self.envs.receive()
        self.watch.lap("emulator")
        terms = self.rewards.apply(
            observations, actions, step, self.envs.observations, progress.steps
        )
        self.recall.advance(actions, step)
        self.replay.add(actions, step, terms)
        seconds = time.perf_counter() - started  # on Windows, `monotonic` has ticks of 16 ms
        self.reporter.stepped(progress.steps, count, seconds, step.episodes, self.rewards.finished)
        signals = (step.rewards, step.potentials, terms)
        progress.rewards += max(int(np.count_nonzero(s)) for s in signals if s is not None)
        progress.steps += count
        progress.learning_steps += count * learning
        progress.learning_seconds += seconds * learning
        self.between_steps = True
        self.guards.check_envs(step, actions, progress.steps)
        for episode in step.episodes:
            self.callbacks.call("on_episode_end", episode, env=episode.env)
        self._report(count)
        self.watch.lap("storing")
        return StoredStep(observations, actions, step, terms)

    def _report(self, new_steps: int) -> None:
        self._report_callbacks()
        if self.reporter.frequent_ticker.advance(new_steps):
            self._report_frequent()

    @property
    def warming_up(self) -> bool:
        filled = self.progress.steps - self.progress.fill_start
        return filled < self.settings.runner.warmup_steps and not self.settings.dataset

    @property
    def _plays_at_random(self) -> bool:
        settings = self.settings
        is_taught = settings.warm_start or (settings.demonstrations and self.agent.updates)
        return self.progress.steps < settings.runner.warmup_steps and not is_taught

    @property
    def epsilon(self) -> float:
        if self._plays_at_random:
            return 1.0
        progress, warmup_steps = self.progress, self.settings.runner.warmup_steps
        return epsilon_at(self.settings.agent, progress.steps, warmup_steps, progress.rewards)

    def start_callbacks(self, resumed: bool) -> None:
        self.callbacks.start(lambda: self.progress.steps, resumed)
        self._report_callbacks()

    def end_callbacks(self, status: str) -> None:
        self.callbacks.end(status)
        self._report_callbacks()

    def _report_callbacks(self) -> None:
        if self.callbacks.requests.logged:
            self.reporter.write(self.progress.steps, self.callbacks.take_logged())

    def start(self) -> None:
        if self.settings.dataset:
            return
        first = self.envs.reset()
        self.replay.start(first.frames[:, None])
        self.guards.check_envs(first, np.zeros(self.envs.num_envs, np.int64), 0)

    def policy(self, score: float | None = None) -> Policy:
        """The policy as it is now. `score` is that of its evaluation."""
        settings, weights = self.settings, self.agent.policy.weights()
        described = (settings.preprocessing, settings.agent.network, self.envs.spec)
        return Policy(self.evaluation.policy_env(), *described, weights, self.progress.steps, score)

    def _end_iteration(self, supervisor: Supervisor) -> None:
        progress = self.progress
        self.learner.review()
        self.learner.check_weights(progress.steps)
        episodes = self.evaluation.play(progress.steps, partial(supervisor.poll, evaluating=True))
        if episodes:
            supervisor.evaluated(mean_score(episodes))
            self.callbacks.call("after_evaluation", mean_score(episodes), episodes)
            self._report_callbacks()
        measured: dict[str, float] = {}
        if self.held_out:
            trace = self.settings.buffer.trace_lambda
            measured = measure(self.agent, self.held_out, progress.steps, trace)
            self.watch.lap("evaluation")
        self.reporter.iteration(progress, episodes, measured)
        progress.iteration += 1
        progress.iteration_start = progress.steps

    def _report_frequent(self) -> None:
        steps = self.progress.steps
        values = self.learner.take_statistics() | {
            "Learner/LearningRate": self.agent.learning_rate(steps),
            "Exploration/Epsilon": self.epsilon,
            "Replay/Fill": self.replay.size / self.replay.capacity,
            "Replay/Megabytes": self.replay.nbytes / 1e6,
        }
        if self.settings.dataset:
            del values["Exploration/Epsilon"]
        values |= {f"RewardWeight/{term.name}": term.weight(steps) for term in self.rewards.terms}
        self.reporter.frequent(steps, values)
        self.reporter.guard_counts(steps, self.guards.counts)

    def state_dict(self) -> State:
        """With the replay's journals, all that the rest of the run depends on."""
        self.learner.review()
        self.learner.check_weights(self.progress.steps)
        parts = ("envs", "replay", "agent", "learner", "guards", "reporter", "watch", "rewards")
        state = {name: getattr(self, name).state_dict() for name in (*parts, "callbacks", "recall")}
        return state | {"progress": asdict(self.progress)}

    def load_state_dict(self, state: State, replay_lost: bool = False) -> list[int]:
        """Call once the journals are loaded. Returns the envs that could not be restored."""
        self.progress = Progress(**state["progress"])
        for name in ("agent", "guards", "watch", "rewards", "recall"):
            getattr(self, name).load_state_dict(state[name])
        self.callbacks.load_state_dict(state["callbacks"])
        self.reporter.load_state_dict(state["reporter"], self.progress)
        self.learner.load_state_dict(state["learner"], replay_lost)
        restarted = self.envs.load_state_dict(state["envs"])
        self.rewards.restart(restarted)
        self.recall.restart(restarted)
        if replay_lost:
            self.progress.fill_start = self.progress.steps
            self.replay.start(self.envs.stacks)
        else:
            self.replay.load_state_dict(state["replay"])
            for env in restarted:
                self.replay.restart(env, self.envs.stacks[env, -1])
        self.data_checked = bool(self.agent.updates)
        return restarted
