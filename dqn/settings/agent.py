"""The algorithm."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.conditions import DECAYING, LIVES, MEMORY, ONLINE, REPLAY, one_of
from dqn.settings.fields import (
    Count,
    Float,
    Fraction,
    Int,
    Positive,
    PositiveFloat,
    Section,
    Shape,
    built_in_or_plugin,
    is_plugin,
)
from dqn.settings.keys import FIXED, LEARNING, Condition
from dqn.settings.network import NetworkSettings
from dqn.settings.parts import (
    ExplorationSettings,
    HorizonSettings,
    LossTermSettings,
    PartName,
    RedoSettings,
    ResetSettings,
    UnrollSettings,
)
from dqn.settings.rewards import RewardSettings

MUNCHAUSEN = Condition(
    lambda now: now.settings.agent.target.rule == "munchausen",
    "agent.target.rule is not munchausen",
)
NOISY = Condition(lambda now: now.settings.agent.network.noisy, "agent.network.noisy is off")
EPSILON_IS_USED = Condition(
    lambda now: now.section.with_noise or not now.settings.agent.network.noisy,
    "noisy layers take epsilon's place, unless agent.epsilon.with_noise=true",
)
EPSILON_MOVES = Condition(
    lambda now: now.section.start != now.section.end, "agent.epsilon.start equals agent.epsilon.end"
)
RULE_READS_EPSILON = Condition(
    lambda now: now.settings.agent.reads_epsilon, "agent.exploration.rule does not read it"
)
BY_STEPS = Condition(
    lambda now: now.section.period_updates is None, "agent.target.period_updates takes its place"
)
BUILT_IN_OPTIMIZER = Condition(
    lambda now: not is_plugin(now.section.name),
    "this optimiser takes its arguments from agent.optimizer.options",
)
SCALAR_LOSS = Condition(
    lambda now: not now.section.network.head_has_own_loss, "this head has a loss of its own"
)
NO_MEMORY = Condition(
    lambda now: not now.section.network.memory,
    "with memory, agent.unroll.sequences takes its place",
)
ONLINE_ACTS = Condition(lambda now: not now.section.target.acts, "agent.target.acts is on")
RATE_MOVES = Condition(
    lambda now: now.section.final_learning_rate_fraction != 1,
    "agent.optimizer.final_learning_rate_fraction is 1",
)
PROTOCOL_IGNORES_LIVES = Condition(
    lambda now: not now.settings.preprocessing.life_loss_terminal,
    "preprocessing.life_loss_terminal=true makes a lost life terminal anyway",
)


class MunchausenSettings(Section):
    temperature: Annotated[
        PositiveFloat, LEARNING("The soft policy's temperature, the paper's tau.", "scaled reward")
    ] = 0.03
    alpha: Annotated[Fraction, LEARNING("Multiplies the log-policy bonus.", "factor")] = 0.9
    lowest: Annotated[
        Float,
        Field(le=0),
        LEARNING("Where that bonus is clipped, the paper's l_0.", "scaled reward"),
    ] = -1.0
    online_bonus: Annotated[
        bool, LEARNING("Take the bonus from the online network, as BTR does.")
    ] = False


class TargetSettings(Section):
    rule: Annotated[
        str,
        built_in_or_plugin("max", "double", "munchausen"),
        LEARNING("How the next state is valued: max, double, munchausen, or your own."),
    ] = "max"
    options: Annotated[dict[str, Any], LEARNING("Arguments for your own rule.")] = {}
    munchausen: Annotated[MunchausenSettings, MUNCHAUSEN] = MunchausenSettings()
    period_steps: Annotated[
        Positive,
        LEARNING(
            "How often the target network moves towards the online one.",
            "steps",
            REPLAY,
            BY_STEPS,
            elsewhere="target_update_interval target_network_frequency target_update_period",
        ),
    ] = 8_000
    period_updates: Annotated[
        Positive | None, LEARNING("The same, in place of period_steps.", "updates", REPLAY)
    ] = None
    acts: Annotated[
        bool, LEARNING("Act, evaluate and store the policy with the target network.", "", REPLAY)
    ] = False
    tau: Annotated[
        Float,
        Field(gt=0, le=1),
        LEARNING("How far it moves: 1 copies, and less is Polyak averaging.", "fraction", REPLAY),
    ] = 1.0


class EpsilonSettings(Section):
    start: Annotated[
        Fraction,
        LEARNING(
            "The chance of a random action at the end of the warm-up.",
            "probability",
            EPSILON_IS_USED,
            DECAYING,
            elsewhere="start_e exploration_initial_eps",
        ),
    ] = 1.0
    end: Annotated[
        Fraction,
        LEARNING(
            "The final chance of a random action.",
            "probability",
            EPSILON_IS_USED,
            elsewhere="end_e exploration_final_eps epsilon_train",
        ),
    ] = 0.01
    decay_steps: Annotated[
        Count,
        LEARNING(
            "How long epsilon falls, from the end of the warm-up.",
            "steps",
            EPSILON_IS_USED,
            EPSILON_MOVES,
            elsewhere="epsilon_decay_period exploration_fraction",
        ),
    ] = 250_000
    schedule: Annotated[
        Shape,
        LEARNING(
            "linear, cosine or exponential. For the last, decay_steps is the time constant.",
            "",
            EPSILON_IS_USED,
            EPSILON_MOVES,
            DECAYING,
        ),
    ] = "linear"
    waits_for_reward: Annotated[
        bool,
        LEARNING(
            "After k rewards, epsilon is at least its start over 1 + k.",
            "",
            EPSILON_IS_USED,
            EPSILON_MOVES,
            DECAYING,
        ),
    ] = False
    off_step: Annotated[
        Count | None, LEARNING("From here on, epsilon is 0.", "steps", EPSILON_IS_USED)
    ] = None
    with_noise: Annotated[
        bool, LEARNING("Keep epsilon beside noisy layers, which otherwise replace it.", "", NOISY)
    ] = False


class OptimizerSettings(Section):
    name: Annotated[
        str,
        built_in_or_plugin("adam", "adamw", "radam", "rmsprop"),
        FIXED(
            "adam, adamw, radam, the 2015 paper's rmsprop (centred, eps inside the root), or any "
            "class such as torch.optim.SGD."
        ),
    ] = "adam"
    options: Annotated[dict[str, Any], LEARNING("Arguments for such a class, besides lr.")] = {}
    learning_rate: Annotated[
        PositiveFloat, LEARNING("The optimiser's step size at the start.", "factor", elsewhere="lr")
    ] = 6.25e-5
    final_learning_rate_fraction: Annotated[
        Fraction, LEARNING("The share of the learning rate that is left at the end.", "fraction")
    ] = 1.0
    decay_steps: Annotated[
        Count, LEARNING("When the learning rate gets there, from step 0.", "steps", RATE_MOVES)
    ] = 0
    schedule: Annotated[
        Shape,
        LEARNING("How it gets there: linear, cosine or exponential.", "", RATE_MOVES, DECAYING),
    ] = "linear"
    ramp_updates: Annotated[
        Count, LEARNING("How long the learning rate takes to rise from 0.", "updates")
    ] = 0
    eps: Annotated[
        PositiveFloat,
        LEARNING("Added to the optimiser's denominator.", "gradient", BUILT_IN_OPTIMIZER),
    ] = 1e-6
    weight_decay: Annotated[
        Float,
        Field(ge=0),
        LEARNING("AdamW's decoupled weight decay.", "factor", one_of("name", "adamw")),
    ] = 0.01
    decay_vectors: Annotated[
        bool, LEARNING("Also decay biases and other vectors.", "", one_of("name", "adamw"))
    ] = True
    max_gradient_norm: Annotated[
        PositiveFloat | None,
        LEARNING(
            "Clip the gradient to this norm; null does not clip.",
            "gradient",
            elsewhere="max_grad_norm",
        ),
    ] = None


class AugmentationSettings(Section):
    shift_pixels: Annotated[
        Int, Field(ge=0, le=64), LEARNING("The largest random shift of a sampled stack.", "pixels")
    ] = 0
    intensity: Annotated[
        Float,
        Field(ge=0, lt=0.5),
        LEARNING("The spread of a random factor on its brightness.", "fraction"),
    ] = 0.0


class AgentSettings(Section):
    network: NetworkSettings = NetworkSettings()
    target: TargetSettings = TargetSettings()
    exploration: Annotated[ExplorationSettings, ONLINE] = ExplorationSettings()
    epsilon: Annotated[EpsilonSettings, ONLINE, RULE_READS_EPSILON] = EpsilonSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    rewards: RewardSettings = RewardSettings()
    horizon: HorizonSettings = HorizonSettings()
    unroll: Annotated[UnrollSettings, MEMORY] = UnrollSettings()
    reset: ResetSettings = ResetSettings()
    redo: RedoSettings = RedoSettings()
    loss_terms: Annotated[
        dict[PartName, LossTermSettings],
        LEARNING("What is added to the loss, as NAME: {part, options, weight, ...}."),
    ] = {}
    loss: Annotated[
        Literal["huber", "mse", "half_mse"],
        LEARNING("The scalar head's loss: huber, mse or half_mse.", "", SCALAR_LOSS),
    ] = "huber"
    gamma: Annotated[
        Fraction, LEARNING("The discount for each step.", "factor", elsewhere="discount")
    ] = 0.99
    n_step: Annotated[
        Int,
        Field(ge=1, le=255),
        LEARNING(
            "How many rewards a return sums before it bootstraps.",
            "steps",
            elsewhere="n_steps update_horizon",
        ),
    ] = 1
    batch_size: Annotated[
        Int,
        Field(ge=1, le=65_536),
        LEARNING("How much one update learns from.", "transitions", NO_MEMORY),
    ] = 32
    steps_per_update: Annotated[
        Float,
        Field(ge=0.001),
        LEARNING(
            "How much is played for each update. Below 1, a step has several updates.",
            "steps",
            elsewhere="train_freq train_frequency update_period",
        ),
    ] = 4.0
    life_loss_terminal: Annotated[
        bool,
        FIXED(
            "Cut the bootstrap at a lost life, whatever the protocol says.",
            "",
            LIVES,
            PROTOCOL_IGNORES_LIVES,
        ),
    ] = False
    policy_average_updates: Annotated[
        Positive,
        LEARNING(
            "The policy that is evaluated and stored averages the weights over about this long.",
            "updates",
            ONLINE_ACTS,
        ),
    ] = 1
    precision: Annotated[
        Literal["float32", "bfloat16"],
        LEARNING("float32, or bfloat16 for the encoder in updates."),
    ] = "float32"

    @property
    def draws(self) -> int:
        """How many slots an update draws. With memory, each brings its whole sequence."""
        return self.unroll.sequences if self.network.memory else self.batch_size

    @property
    def draws_key(self) -> str:
        return "agent.unroll.sequences" if self.network.memory else "agent.batch_size"

    @property
    def frames_per_update(self) -> int:
        """How many observations the online network learns from at most."""
        return self.draws * (self.unroll.steps if self.network.memory else 1)

    @property
    def reads_epsilon(self) -> bool:
        rule = self.exploration.rule
        return rule in ("epsilon_greedy", "ez_greedy") or is_plugin(rule)

    @property
    def plugins(self) -> list[str]:
        """The import paths of the user's parts. Torch's own optimisers are not the user's code."""
        names = [self.target.rule, self.exploration.rule]
        names += [term.part for term in self.loss_terms.values()]
        if not re.fullmatch(r"torch\.optim\.[A-Z]\w*", self.optimizer.name):
            names.append(self.optimizer.name)
        return [*self.network.plugins, *filter(is_plugin, names), *self.rewards.plugins]
