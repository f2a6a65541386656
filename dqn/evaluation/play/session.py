"""Plays episode after episode in real time, and does what the page asks."""

import time
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from dqn.data.recorder import Recorder
from dqn.errors import DqnError, explain
from dqn.evaluation.evaluator import Evaluator, game_seed
from dqn.evaluation.play.episode import LiveEpisode
from dqn.evaluation.play.follower import Follower
from dqn.evaluation.play.keyboard import Keyboard
from dqn.evaluation.play.pictures import describe_input, png
from dqn.networks import ILLEGAL_Q, QNetwork
from dqn.settings import PlaySettings, Section
from dqn.settings.commands import Speed
from dqn.types import Array

TRACE_STEPS = 200
RESULTS_SHOWN = 8
RULED_OUT = ILLEGAL_Q / 2  # by a mask, or by BCQ
END_SECONDS = 1.0  # for which an episode's last screen stays


class Request(Section):
    """What the page may ask for. A field that it leaves out stays as it is."""

    paused: bool | None = None
    human: bool | None = None
    follow: bool | None = None
    speed: Speed | None = None
    keys: Annotated[tuple[str, ...], Field(max_length=20)] | None = None  # held, oldest first
    step: bool = False
    action: Annotated[int, Field(ge=0)] | None = None  # one step with this action
    restart: bool = False
    pretrained: str | None = None  # the game whose shipped policy is to play instead


class Session:
    def __init__(
        self,
        evaluator: Evaluator,
        network: QNetwork,
        follower: Follower,
        settings: PlaySettings,
        recorder: Recorder | None = None,
    ) -> None:
        self.human, self._recorder = bool(recorder or settings.game), recorder
        # An Atari game needs no key to go on, and would be recorded before its player is ready.
        self.paused = settings.paused or bool(recorder and evaluator.env.is_atari)
        self.follow, self.speed = settings.follow, settings.speed
        self.no_picture: str | None = None  # the reason
        self._evaluator, self._network, self._follower = evaluator, network, follower
        self._seed, self._number = settings.seed, 0
        self._keyboard = Keyboard(evaluator.spec.action_names, evaluator.env.is_atari)
        self._held: tuple[str, ...] = ()
        self._tapped: list[str] = []  # pressed since the last step, however briefly
        self._results: deque[dict[str, Any]] = deque(maxlen=RESULTS_SHOWN)
        self._due = 0.0
        self._q_values: Array
        self._trace: deque[tuple[float | None, float]] = deque(maxlen=TRACE_STEPS)
        self._begin_episode()

    @property
    def seconds_to_wait(self) -> float | None:
        """Returns the time until the next step, or None if only a request can bring one."""
        if self.paused or (self._action() is None and not self._episode.ended):
            return None
        return max(0.0, self._due - time.monotonic())

    def obey(self, request: Request) -> None:
        if request.human is not None:
            self.human, self._held, self._tapped = request.human, (), []
        self.paused = self.paused if request.paused is None else request.paused
        self.follow = self.follow if request.follow is None else request.follow
        if request.speed:
            self.speed, self._due = request.speed, 0.0
        if request.keys is not None:
            pressed = [key for key in request.keys if key not in self._held]
            self._held, self._tapped = request.keys, [*dict.fromkeys(self._tapped + pressed)]
            if self.human and self.paused and pressed:
                self.advance()
        if request.restart:
            self._next_episode()
        if request.step:
            self.paused = True
            self.advance()
        if request.action in self._episode.legal:
            self.paused = True
            self.advance(request.action)

    def advance(self, chosen: int | None = None) -> None:
        """Takes one step, or begins the next episode if this one has ended."""
        episode, began = self._episode, time.monotonic()
        action = self._action() if chosen is None else chosen
        self._tapped = []
        if episode.ended:
            self._next_episode()
        elif action is not None:
            by_human = self.human or chosen is not None
            self._human_steps += by_human
            self._trace.append((_number(self._q_values.max()), episode.step(action, by_human)))
            self._q_values = self._episode.q_values()
            seconds = episode.step_seconds / self.speed
            # A step that is a little late is made up for, and a long wait is not.
            self._due = (self._due if began - self._due < seconds else began) + seconds
            if episode.ended:
                self._due = began + END_SECONDS / self.speed
                result = {"score": episode.score, "steps": episode.steps, "episode": self._number}
                result |= {
                    "human_steps": self._human_steps,
                    "policy_steps": self._follower.policy.steps,
                }
                self._results.appendleft(result)

    def follow_run(self) -> bool:
        """Takes the run's newest weights, and says whether the page has anything new to show."""
        follower = self._follower
        policy, before = follower.policy, (follower.run_state, follower.problem)
        follower.update(self.follow)
        if follower.policy is not policy:
            # The new weights belong with the statistics that the env's wrappers had by then.
            self._evaluator = replace(self._evaluator, env=follower.policy.env)
            self._episode.load_wrapper_states(follower.policy.env.wrapper_states)
            self._q_values = self._episode.q_values()
        return follower.policy is not policy or before != (follower.run_state, follower.problem)

    def view(self) -> dict[str, Any]:
        """Returns all that the page shows. The Q-values are those of the screen that it shows."""
        episode, spec, follower = self._episode, self._evaluator.spec, self._follower
        legal = np.isin(range(spec.num_actions), episode.legal).tolist()
        actions = zip(spec.action_names, self._keyboard.labels, self._q_values, legal, strict=True)
        return {
            "paused": self.paused,
            "human": self.human,
            "follow": self.follow,
            "speed": self.speed,
            "episode": self._number,
            "step": episode.steps,
            "score": episode.score,
            "ended": episode.ended,
            "screens": [png(screen) for screen in episode.screens],
            "step_seconds": episode.step_seconds / self.speed,
            "input": describe_input(spec, episode.observation),
            "actions": [
                {"name": name, "keys": keys, "q": _number(q), "legal": allowed}
                | ({"ruled_out": True} if allowed and q <= RULED_OUT else {})
                for name, keys, q, allowed in actions
            ],
            "greedy": int(self._q_values.argmax()),
            "next": None if episode.ended else self._action(),
            "trace": list(self._trace),
            "results": list(self._results),
            "policy_steps": follower.policy.steps,
            "run_state": follower.run_state,
            "recording": self._recording(),
            "notes": [note for note in (self.no_picture, follower.problem) if note],
        }

    def close(self) -> None:
        self._episode.close()

    def _recording(self) -> dict[str, Any] | None:
        if not (recorder := self._recorder):
            return None
        writer, steps = recorder.writer, recorder.writer.steps + recorder.open_steps
        return {"dataset": writer.name, "episodes": writer.episodes, "steps": steps}

    def _action(self) -> int | None:
        if not self.human:
            random = self._episode.random_action
            return int(self._q_values.argmax()) if random is None else random
        action = self._keyboard.action([*self._held, *self._tapped])
        return action if action in self._episode.legal else None

    def _next_episode(self) -> None:
        self._episode.close()
        if self._recorder:
            self._recorder.cut()
        self._begin_episode()

    def _begin_episode(self) -> None:
        seed = game_seed(self._seed, self._number)
        begin = partial(LiveEpisode, self._evaluator, self._network, seed, recorder=self._recorder)
        try:
            self._episode = begin(render=not self.no_picture)
        except DqnError as error:
            self._episode = begin(render=False)
            self.no_picture = f"The env cannot draw itself, so there is no screen. {explain(error)}"
        self._number += 1
        self._human_steps, self._q_values = 0, self._episode.q_values()
        self._trace.clear()


def _number(value: float) -> float | None:
    """JSON has no NaN, which a run that diverges may give. An illegal action has no value."""
    return float(f"{value:.6g}") if np.isfinite(value) and value > RULED_OUT else None
