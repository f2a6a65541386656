"""The Q-network maps observations to one Q-value per action."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from dqn.networks.encoders import build_mapped_encoder
from dqn.networks.hadamax import HadamaxBlock
from dqn.networks.heads import CategoricalHead, Prediction, build_head
from dqn.networks.impala import Residual
from dqn.networks.layers import NoisyDense, Use, min_max_normalize
from dqn.networks.part_inputs import PartScaler, build_scaler, unpack
from dqn.networks.recurrence import Recurrence
from dqn.networks.value_scale import ValueScale
from dqn.settings import NetworkSettings
from dqn.support.plugins import blaming
from dqn.types import Array, EnvSpec, State

ACTION_ROWS = ("head.actions.", "head.cloning.")
"""Parameters with these prefixes have an equal block of rows for each action."""
ILLEGAL_Q = -1e20
"""The Q-value of an illegal action. It is finite, so that a probability of 0 cancels it."""


class QNetwork(nn.Module):
    def __init__(self, spec: EnvSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        # Where Hadamax's encoder gives way to another, the head must not take its GELU.
        if settings.encoder == "hadamax" and not spec.has_picture:
            settings = settings.model_copy(update={"encoder": "mlp"})
        self.scaler = build_scaler(spec, settings.normalize_input, settings.still_gain)
        plugins = " with ".join(settings.plugins)
        with blaming("agent.network", plugins) if plugins else nullcontext():
            self.encoder, feature_map = build_mapped_encoder(spec, self.scaler.shapes, settings)
            features, actions = math.prod(feature_map), spec.num_actions
            self.memory = memory = (
                Recurrence(features, actions, settings) if settings.memory else None
            )
            self.head = build_head(memory.output_size if memory else features, actions, settings)
        self.state_size = memory.state_size if memory else 0
        """The numbers that it carries from step to step."""
        self.reads_reward = bool(memory and settings.memory_reads_reward)
        self.value_scale = ValueScale(settings.scale_values)
        low, high = settings.c51.low, settings.c51.high
        is_typed = isinstance(self.head, CategoricalHead) and settings.scale_values
        if is_typed and low is not None and high is not None:
            self.value_scale.set_bounds(low, high)
        self.feature_shape = feature_map
        """(channels, height, width). Features are flattened with the channels last."""
        self._initialize(settings.initialization)
        for block in [module for module in self.modules() if isinstance(module, Residual)]:
            block.constrain()
        self._normed = [module for module in self.modules() if parametrize.is_parametrized(module)]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.scaler.scale.device

    def forward(
        self, observations: Tensor, bfloat16: bool = False, use: Use = Use.GREEDY
    ) -> Tensor:
        return self.predict(observations, use, bfloat16).q_values

    def predict(self, observations: Tensor, use: Use, bfloat16: bool = False) -> Prediction:
        """Its Q-values are in the env's units."""
        prediction = self.head(self.features(observations, bfloat16), use)
        return self.masked(self.value_scale.to_env(prediction), observations, use)

    def step(
        self, observations: Tensor, states: Tensor, use: Use = Use.GREEDY
    ) -> tuple[Tensor, Tensor]:
        """`forward` with memory. It also returns the next states, as after the greedy action."""
        parts = unpack(self.spec, observations)
        if self.spec.is_masked:
            parts[-1] = self.legal_actions(observations)
        return self.step_on_parts(parts, states, use)

    def step_on_parts(
        self, parts: Sequence[Tensor], states: Tensor, use: Use = Use.GREEDY
    ) -> tuple[Tensor, Tensor]:
        """For unpacked observations, as ONNX cannot read bytes as another dtype."""
        scaler = self.scaler
        features = self.encoder(
            scaler.join(parts) if isinstance(scaler, PartScaler) else scaler(*parts)
        )
        features = min_max_normalize(features) if self.settings.normalize_features else features
        if self.memory:
            features, states = self.memory.step(features, states, self.value_scale.scale)
        prediction = self.value_scale.to_env(self.head(features, use))
        q_values = self._masked(
            prediction, parts[-1] if self.spec.is_masked else None, use
        ).q_values
        if self.memory:
            action = (q_values.argmax(1, keepdim=True) + 1).to(states.dtype)
            states = torch.cat([states, action, torch.zeros_like(action)], 1)
        return q_values, states

    def legal_actions(self, observations: Tensor) -> Tensor:
        """Returns (batch, actions) booleans, which are all true for an env without a mask."""
        if not self.spec.is_masked:
            return observations.new_ones(len(observations), self.spec.num_actions, dtype=torch.bool)
        return unpack(self.spec, observations)[-1][:, -self.spec.num_actions :]

    def masked(
        self, prediction: Prediction, observations: Tensor, use: Use = Use.GREEDY
    ) -> Prediction:
        """Gives each illegal action `ILLEGAL_Q`, so that no maximum or softmax chooses it.

        Where an action is to be chosen, so do those that the head rules out.
        """
        legal = self.legal_actions(observations) if self.spec.is_masked else None
        return self._masked(prediction, legal, use)

    def _masked(self, prediction: Prediction, legal: Tensor | None, use: Use) -> Prediction:
        if use in (Use.GREEDY, Use.EXPLORE):
            legal = self.head.allowed(prediction, legal)
        if legal is None:
            return prediction
        return prediction._replace(q_values=prediction.q_values.where(legal, ILLEGAL_Q))

    def features(self, observations: Tensor, bfloat16: bool = False) -> Tensor:
        """Returns what the head reads, as (batch, features).

        `bfloat16` applies only to the encoder, as it is too coarse to tell Q-values apart.
        """
        if self.memory is None:
            return self._encoded(observations, bfloat16)
        encode = partial(self._encoded, bfloat16=bfloat16)
        features: Tensor = self.memory(observations, encode, self.value_scale.scale)
        return features

    def _encoded(self, observations: Tensor, bfloat16: bool = False) -> Tensor:
        features: Tensor
        if bfloat16:
            with torch.autocast(observations.device.type, torch.bfloat16):
                features = self.encoder(self.scaler(observations)).float()
        else:
            features = self.encode(observations)
        return min_max_normalize(features) if self.settings.normalize_features else features

    def encode(self, observations: Tensor) -> Tensor:
        features: Tensor = self.encoder(self.scaler(observations))
        return features

    def q_values(self, observations: Array | Tensor, use: Use = Use.GREEDY) -> Array:
        with torch.no_grad():
            values: Tensor = self(torch.as_tensor(observations, device=self.device), use=use)
        return values.cpu().numpy()

    def greedy_actions(self, observations: Array | Tensor, use: Use = Use.GREEDY) -> Array:
        actions: Array = self.q_values(observations, use).argmax(axis=1)
        return actions

    @torch.no_grad()
    def track_spectral_norms(self) -> None:
        """Runs one power iteration. It is outside the update, whose forward pass must be pure."""
        for layer in self._normed:
            _ = layer.train().weight
            layer.eval()

    def weights(self) -> State:
        """Returns the parameters and the scales as arrays. On a CPU they share its memory."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: State) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})

    def _initialize(self, scheme: str) -> None:
        """`uniform` is torch's default. Noisy layers keep it, and so do the outputs under `he`."""
        outputs = (self.head.actions, self.head.value)
        for layer in self.modules():
            if not isinstance(layer, nn.Conv2d | nn.Linear) or isinstance(layer, NoisyDense):
                continue
            if scheme == "xavier":
                nn.init.xavier_uniform_(layer.weight)
            elif scheme == "he" and layer not in outputs:
                nn.init.kaiming_normal_(layer.weight)
            if scheme != "uniform" and layer.bias is not None:
                nn.init.zeros_(layer.bias)
        for block in self.modules():
            if isinstance(block, HadamaxBlock):
                block.initialize()


def build_network(spec: EnvSpec, settings: NetworkSettings, seed: int = 0) -> QNetwork:
    """Builds a network on the CPU, whose initial weights depend only on `seed`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return QNetwork(spec, settings)
