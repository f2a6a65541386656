"""Exploration rules choose each env's action in training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dqn.errors import ConfigError
from dqn.networks import QNetwork
from dqn.schedules import scheduled
from dqn.settings import AgentSettings
from dqn.settings.parts import ExplorationSettings
from dqn.support.named_metrics import log_metric
from dqn.support.plugins import blaming, load_callable
from dqn.support.watchdog import waiting_for
from dqn.types import Array, EnvSpec, State

KEY = "agent.exploration.rule"


@dataclass(frozen=True)
class ActingInputs:
    """What an exploration rule sees. It returns one action for each env."""

    observations: Array  # (envs, *observation_shape)
    network: QNetwork
    epsilon: float  # from the schedule under agent.epsilon
    steps: int
    rng: np.random.Generator  # its state is in the checkpoint
    _compute_q_values: Callable[[], Array]

    @cached_property
    def q_values(self) -> Array:
        """(envs, actions), with the noise of any noisy layers. The network runs when it is read."""
        return self._compute_q_values()

    @cached_property
    def legal_actions(self) -> Array:
        """(envs, actions) booleans, which are all true for an env without a mask."""
        return self.network.spec.legal_actions(self.observations)

    def best_actions(self) -> Array:
        best: Array = self.q_values.argmax(axis=1)
        return best


ExplorationRule = Callable[[ActingInputs], Array]


def epsilon_at(agent: AgentSettings, step: int, warmup_steps: int, rewards: int = 0) -> float:
    """Returns epsilon at `step`. It is 0 with noisy layers, unless `with_noise` asks for both."""
    epsilon = agent.epsilon
    replaced = agent.network.noisy and not epsilon.with_noise
    if (
        replaced
        or not agent.reads_epsilon
        or (epsilon.off_step is not None and step >= epsilon.off_step)
    ):
        return 0.0
    due = scheduled(
        epsilon.schedule, epsilon.start, epsilon.end, epsilon.decay_steps, step - warmup_steps
    )
    return max(due, epsilon.start / (1 + rewards)) if epsilon.waits_for_reward else due


def epsilon_greedy_rule(inputs: ActingInputs, epsilon: float | Array | None = None) -> Array:
    """Each env explores independently. The network runs only if some env acts greedily."""
    epsilon = inputs.epsilon if epsilon is None else epsilon
    explores = inputs.rng.random(len(inputs.observations)) < epsilon
    actions = inputs.network.spec.random_actions(inputs.observations, inputs.rng)
    return actions if explores.all() else np.where(explores, actions, inputs.best_actions())


class EzGreedyRule:
    """Dabney et al., 2021: a random action is held for n steps, with P(n) ~ 1 / n ** 2.

    Epsilon is the chance that such a hold begins. It ends early if its action becomes illegal.
    """

    def __init__(self, longest: int) -> None:
        chances = np.cumsum(np.arange(1.0, longest + 1) ** -2)
        self._up_to = chances / chances[-1]  # P(n <= 1), P(n <= 2), ...
        self._actions: Array = np.zeros(0, np.int64)
        self._steps_left: Array = np.zeros(0, np.int64)

    def __call__(self, inputs: ActingInputs) -> Array:
        envs, spec, rng = len(inputs.observations), inputs.network.spec, inputs.rng
        if len(self._actions) != envs:
            self._actions, self._steps_left = np.zeros((2, envs), np.int64)
        if spec.is_masked:
            self._steps_left *= inputs.legal_actions[np.arange(envs), self._actions]
        if (begins := (self._steps_left == 0) & (rng.random(envs) < inputs.epsilon)).any():
            self._actions[begins] = spec.random_actions(inputs.observations[begins], rng)
            self._steps_left[begins] = 1 + self._up_to.searchsorted(rng.random(begins.sum()))
        holds = self._steps_left > 0
        self._steps_left -= holds
        greedy = self._actions if holds.all() else inputs.best_actions()
        return np.where(holds, self._actions, greedy)

    def state_dict(self) -> State:
        return {"actions": self._actions.copy(), "steps_left": self._steps_left.copy()}

    def load_state_dict(self, state: State) -> None:
        self._actions, self._steps_left = state["actions"], state["steps_left"]


def per_env_epsilon_rule(inputs: ActingInputs, largest: float, alpha: float) -> Array:
    """Ape-X (Horgan et al., 2018): env i of N has epsilon ** (1 + alpha * i / (N - 1))."""
    epsilons = largest ** np.linspace(1, 1 + alpha, len(inputs.observations))
    log_metric("Exploration/MeanEpsilon", epsilons)
    return epsilon_greedy_rule(inputs, epsilons)


def boltzmann_rule(inputs: ActingInputs, temperature: float) -> Array:
    """Samples from softmax(Q / temperature), as the largest of those logits plus Gumbel noise."""
    shape = (len(inputs.observations), inputs.network.head.num_actions)
    unit = float(inputs.network.value_scale.scale) if inputs.network.value_scale.is_on else 1.0
    noise = temperature * unit * inputs.rng.gumbel(size=shape)
    actions: Array = (inputs.q_values + noise).argmax(axis=1)
    return actions


def noisy_rule(inputs: ActingInputs) -> Array:
    """Fortunato et al., 2018: greedy on Q-values that the noisy layers perturb."""
    return inputs.best_actions()


def build_exploration(settings: ExplorationSettings, spec: EnvSpec) -> ExplorationRule:
    rules: dict[str, ExplorationRule] = {
        "epsilon_greedy": epsilon_greedy_rule,
        "ez_greedy": EzGreedyRule(settings.longest_hold),
        "per_env_epsilon": partial(
            per_env_epsilon_rule, largest=settings.largest_epsilon, alpha=settings.alpha
        ),
        "boltzmann": partial(boltzmann_rule, temperature=settings.temperature),
        "noisy": noisy_rule,
    }
    return rules.get(settings.rule) or load_callable(
        KEY, settings.rule, ("inputs",), settings.options, spec=spec, num_actions=spec.num_actions
    )


def checked_actions(rule: ExplorationRule, path: str, inputs: ActingInputs) -> Array:
    """Calls the user's rule. A negative action would index the game's from the end."""
    with blaming(KEY, path), waiting_for(f"The exploration rule {path}"):
        actions = np.asarray(rule(inputs))
    envs, count = len(inputs.observations), inputs.network.head.num_actions
    fits = actions.shape == (envs,) and actions.dtype.kind in "iu"
    if not (fits and 0 <= actions.min() <= actions.max() < count):
        raise ConfigError(
            f"{KEY}={path} chose {actions!r}. Return {envs} whole numbers from 0 to {count - 1}."
        )
    if not inputs.legal_actions[np.arange(envs), actions].all():
        raise ConfigError(f"{KEY}={path} chose an illegal action. Keep to inputs.legal_actions.")
    return actions.astype(np.int64)
