"""Policy files: loading, playing and saving them."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn.agent import Agent
from dqn.api.observing import Observer, stacked
from dqn.api.runs import Run
from dqn.api.settings import EnvFactory, with_env
from dqn.envs import VectorEnv, make_game
from dqn.envs.actions import action_table, action_values
from dqn.envs.statistics import find_gatherers
from dqn.errors import ConfigError
from dqn.evaluation import Evaluator
from dqn.evaluation.arithmetic import stored_tf32
from dqn.evaluation.evaluator import game_seed
from dqn.evaluation.tally import describe_stuck, showing_progress, shown
from dqn.evaluation.video.encoders import encode_gif
from dqn.evaluation.video.film import Film
from dqn.networks import QNetwork, Recall
from dqn.networks.mps import place
from dqn.runs.policy import Policy, find_policy, open_policy
from dqn.settings import EvaluateSettings, Settings, Workers
from dqn.settings.commands import ExportSettings
from dqn.settings.validation import parse
from dqn.support.devices import choose_device, computing_on
from dqn.support.files import user_path
from dqn.support.notebook import card
from dqn.support.terminal import say, wrapped
from dqn.training.checks import Purpose, check_settings
from dqn.types import Array, Episode, VectorStep


class _PolicyEnvs(VectorEnv):
    def step(self, actions: Array) -> VectorStep:
        """Takes the env's own actions. `send` takes their indices."""
        table = action_table(self.spec.action_names)
        rows, given = table.reshape(len(table), -1), np.reshape(actions, (self.num_envs, 1, -1))
        if given.shape[2] != rows.shape[1] or not (same := (given == rows).all(2)).any(1).all():
            raise ConfigError(
                f"One of {np.asarray(actions).tolist()} is no action of this env. Pass what act() "
                "returns, or env_action() of an index."
            )
        return super().step(same.argmax(1))


@dataclass(frozen=True)
class Clip:
    gif: bytes = field(repr=False)  # a file's content
    episode: Episode

    def _repr_html_(self) -> str:
        score, length = shown(self.episode.score), self.episode.length
        return card(f"This episode scores {score} in {length:,} steps", {}, self.gif)


class LoadedPolicy:
    """A stored policy. It takes one observation, or a batch of them."""

    def __init__(self, stored: Policy, network: QNetwork, tf32: bool | str) -> None:
        self.spec = stored.spec
        self.network = network
        self.exploration_rate = EvaluateSettings().epsilon
        """The chance of a random action in `predict`, unless it is `deterministic`."""
        self._rng = np.random.default_rng(0)
        self._stored, self._observer = stored, Observer(stored)
        self._computing = partial(computing_on, network.device, tf32)
        self._actions = action_table(stored.spec.action_names)
        self._state: tuple[Array, ...] | None = None  # of `step`

    def q_values(self, observations: Array) -> Array:
        """Returns the Q-values, with a column for each of `spec.action_names`.

        That of an illegal action is `dqn.networks.ILLEGAL_Q`.
        """
        given, spec = np.asarray(observations), self.spec
        single = given.shape == spec.observation_shape
        if (not single and given.shape[1:] != spec.observation_shape) or (
            (spec.is_image or spec.is_packed) and given.dtype != np.uint8
        ):
            raise ConfigError(
                f"This policy takes {spec.dtype} {spec.observation_shape}, or a batch of that, "
                f"and got {given.dtype} {given.shape}. Its make_envs() gives such observations, "
                "and its step() takes an env's own."
            )
        batch = np.array(given[None] if single else given, spec.dtype, order="C")
        with self._computing():
            values = self.network.q_values(batch)
        return values[0] if single else values

    def act(self, observations: Array) -> Any:
        """Returns the greedy action for each observation, as the env and `make_envs` take it."""
        return self._actions[self.action_index(observations)].copy()

    def action_index(self, observations: Array) -> Any:
        """Returns the greedy action's column in `q_values`, for each observation."""
        return self.q_values(observations).argmax(-1)

    def env_action(self, index: int | Array) -> Any:
        """Returns the env's own action for an index, or an array of them for several.

        On Atari, that is the emulator's id.
        """
        actions = np.array(action_values(self.spec.action_names))[index]
        return actions if actions.ndim else actions.item()

    def reset(self) -> None:
        """Tells `step` that a new episode begins, so that it forgets the last."""
        self._state = None

    def step(self, observation: Any, action_mask: Any = None, reward: float | None = None) -> Any:
        """Takes a Gymnasium env's own observation, and returns its own greedy action.

        It preprocesses and stacks as training did. Give `action_mask` if the policy was trained
        with one that is not in the observation. The policy applies the wrappers whose statistics
        it holds, and those outside them, so leave these out. `reward` is what the last action
        paid, for a memory that reads it.
        """
        frames, starts = self._observer.frame(observation, action_mask)[None], self._state is None
        indices, self._state = self._choose(frames, self._state, starts, reward, 0.0)
        return self._observer.game.actions[int(indices[0])]

    def predict(
        self,
        observation: Any,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | bool | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
        reward: Array | float | None = None,
    ) -> tuple[Any, tuple[Array, ...] | None]:
        """Returns the env's own actions and the next `state`, as a Stable-Baselines3 model does.

        It takes what `step` takes, or a vector env's batch of that. On Atari it takes resized
        frames or whole stacks, with the channels first or last. `state` holds the earlier frames
        of a policy that has to stack them, and any memory. `episode_start` says which envs must
        forget theirs.
        """
        observations, batched = self._observer.frames(observation, action_masks)
        epsilon = 0.0 if deterministic else self.exploration_rate
        indices, state = self._choose(observations, state, episode_start, reward, epsilon)
        actions = self._actions[indices]
        return actions if batched else actions[0], state or None

    def _choose(
        self,
        observations: Array,
        state: tuple[Array, ...] | None,
        starts: Any,
        rewards: Any,
        epsilon: float,
    ) -> tuple[Array, tuple[Array, ...]]:
        """A state holds the stacks, unless they are given whole, and then any memory's states."""
        spec, network, count = self.spec, self.network, len(observations)
        stacks = observations.shape[1:] != spec.observation_shape
        shapes = [(count, *spec.observation_shape)] * stacks
        shapes += [(count, network.state_size)] * bool(network.memory)
        fits = state is None or [np.shape(part) for part in state] == shapes
        if shapes and (starts is None or np.size(starts) not in (1, count) or not fits):
            keeps = "has memory" if network.memory else f"sees the last {spec.stack} steps"
            raise ConfigError(
                f"This policy {keeps}. Pass predict() the state= that it last returned for these "
                "envs, and episode_start= with a flag for each."
            )
        if stacks:
            observations = stacked(spec, observations, state[0] if state else None, starts)
        recall = Recall(network, count, self.q_values)
        if (
            network.memory
            and state
            and (going_on := ~np.broadcast_to(starts, count).astype(bool)).any()
        ):
            if network.reads_reward and (rewards is None or np.size(rewards) != count):
                raise ConfigError(
                    "This policy's memory reads the rewards. Pass reward= with what each env's "
                    "last action paid."
                )
            recall.states[:] = state[-1]
            recall.states[:, -1] = np.ravel(rewards) if network.reads_reward else 0
            recall.restart(~going_on)
        with self._computing():
            indices = recall.q_values(observations).argmax(1)
        if epsilon:
            explores = self._rng.random(count) < epsilon
            indices = np.where(explores, spec.random_actions(observations, self._rng), indices)
        memory = [recall.after(indices, np.zeros(count))] if network.memory else []
        return indices, (*[observations] * stacks, *memory)

    def make_envs(self, count: int = 1, seed: int = 0) -> VectorEnv:
        """Returns envs that are reset, with the preprocessing that the policy was trained on."""
        make = partial(make_game, self._stored.env, self._stored.preprocessing)
        envs = _PolicyEnvs(make, self.spec, [game_seed(seed, index) for index in range(count)])
        envs.reset()
        return envs

    def evaluate(
        self, episodes: int = 30, seed: int = 0, epsilon: float = 0.001, workers: Workers = "auto"
    ) -> list[Episode]:
        """Plays whole episodes as `dqn evaluate` does, and writes nothing."""
        given = {"episodes": episodes, "seed": seed, "epsilon": epsilon, "workers": workers}
        checked, stored = parse(EvaluateSettings, given), self._stored
        evaluator = Evaluator(
            stored.env, stored.preprocessing, self.spec, checked.epsilon, workers=checked.workers
        )
        with showing_progress(checked.episodes) as on_step, self._computing():
            played = evaluator.play(self.network, checked.episodes, checked.seed, on_step)
        if stuck := describe_stuck(played):
            say(wrapped(f"Warning: {stuck}"))
        return played

    def film(self, seconds: float = 15, seed: int = 0) -> Clip:
        """Plays `evaluate`'s first episode, and films its start. A notebook shows the result."""
        stored, actions = self._stored, list[int]()
        evaluator = Evaluator(stored.env, stored.preprocessing, self.spec)
        with self._computing():
            (episode,) = evaluator.play(self.network, 1, seed, actions={0: actions})
        film = Film(evaluator, game_seed(seed, 0), actions, episode)
        return Clip(encode_gif(film.pictures(enlarge=False, steady=True), seconds), episode)

    def export(self, path: Path | str, card: bool = False, episodes: int = 30) -> Path:
        """Writes an `.onnx` or `.pt2` file, or a folder with a `card`, as `dqn export` does."""
        from dqn.evaluation.export.command import export_policy

        settings = parse(ExportSettings, {"output": str(path), "card": card, "episodes": episodes})
        return export_policy(self._stored, settings, Path("policy.onnx"))


def load_policy(
    source: Run | Path | str,
    device: str = "cpu",
    trust: bool = False,
    env: EnvFactory | None = None,
) -> LoadedPolicy:
    """Loads from a run, its folder, a policy file, `pretrained:GAME` or `hf://OWNER/NAME`.

    `trust` lets it import the code that it names. `env` is what made the env, if the policy was
    trained with `env=`.
    """
    path = find_policy(str(source.folder if isinstance(source, Run) else source), "source")
    stored = open_policy(path, trust, env)
    chosen = choose_device(device)
    return LoadedPolicy(stored, place(stored.build(), chosen), stored_tf32(path, chosen))


def save_policy(
    agent: Agent,
    settings: Settings,
    path: Path | str,
    steps: int = 0,
    env: EnvFactory | None = None,
) -> Path:
    """Writes the agent's policy as a file that evaluation, export and warm starts take."""
    network, file = agent.policy, user_path(path)
    if check_settings(settings := with_env(settings, env), Purpose.PLAY) != network.spec:
        raise ConfigError("This agent was made for another env. Pass the settings that made it.")
    for one in find_gatherers(settings.env, settings.preprocessing):
        if one.changes_observations:
            raise ConfigError(
                f"The wrapper {one.name} has statistics that are not in the agent, so the file "
                "would play differently. Use train(), whose policy files hold them."
            )
    if not agent.is_finite():
        raise ConfigError("This agent's weights are not finite, so they are not saved.")
    file.parent.mkdir(parents=True, exist_ok=True)
    described = (settings.env, settings.preprocessing, network.settings, network.spec)
    Policy(*described, network.weights(), steps).save(file)
    return file
