"""The network: all that a policy file needs in order to build it again."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.conditions import IMAGES, MEMORY, STACKED, shows, switched_on
from dqn.settings.fields import (
    Float,
    Fraction,
    Int,
    PositiveFloat,
    Section,
    built_in_or_plugin,
    is_plugin,
)
from dqn.settings.keys import FIXED, Condition, Situation

HEAD_RANGE = 10.0
"""With `scale_values`, a head predicts values from minus this to plus this."""
CONVOLUTION_STACKS = ("nature", "small", "medium", "pooled", "efficient")
Outputs = Annotated[Int, Field(ge=1, le=1024)]
Encoder = Annotated[
    str, built_in_or_plugin(*CONVOLUTION_STACKS, "impala", "hadamax", "grid", "mlp")
]


def _head_is(*names: str) -> Condition:
    """A head of the user's is given all the network's settings, and may read any of them."""
    return Condition(
        lambda now: (head := now.settings.agent.network.head) in names or is_plugin(head),
        f"agent.network.head is not {' or '.join(names)}",
    )


def _convolutional_encoders(now: Situation) -> set[str]:
    chosen = now.settings.agent.network.encoder
    has_grid = shows(now, "grid", "symbols") and chosen != "mlp" and not is_plugin(chosen)
    return {*[chosen] * shows(now, "screen", "image"), *["grid"] * has_grid}


def _encoder_is(*names: str) -> Condition:
    return Condition(
        lambda now: _convolutional_encoders(now) & set(names),
        f"the encoder in use is not {' or '.join(names)}",
    )


ENCODER_IS_USED = Condition(
    lambda now: (
        _convolutional_encoders(now)
        or now.section.encoder == "mlp"
        or is_plugin(now.section.encoder)
    ),
    "this env's observations are vectors, which get the MLP",
)
NUMBERS = Condition(
    lambda now: shows(now, "screen", "image", "vector", "grid"), "symbols are not normalised"
)


class ImpalaSettings(Section):
    width: Annotated[
        Int, Field(ge=1, le=16), FIXED("Multiplies the channels 16, 32 and 32.", "factor")
    ] = 1
    spectral_norm: Annotated[bool, FIXED("Use spectral norm in the residual blocks.")] = False
    pool_size: Annotated[
        Annotated[Int, Field(ge=1, le=64)] | None,
        FIXED("Max-pool the last feature map to this side; null leaves it.", "pixels"),
    ] = None


class CategoricalSettings(Section):
    atoms: Annotated[
        Outputs,
        Field(ge=2),
        FIXED(
            "The size of the support of C51 or HL-Gauss.", "atoms", elsewhere="n_atoms num_atoms"
        ),
    ] = 51
    low: Annotated[
        Float | None,
        FIXED(
            "The support's lower end; null follows the returns.", "reward", elsewhere="v_min vmin"
        ),
    ] = -HEAD_RANGE
    high: Annotated[
        Float | None,
        FIXED(
            "The support's upper end; null follows the returns.", "reward", elsewhere="v_max vmax"
        ),
    ] = HEAD_RANGE

    def keeping_typed(self, low: float, high: float) -> tuple[float, float]:
        """Fills in the ends that are null. If such an end is on the wrong side, it moves over."""
        width = high - low
        if self.low is not None:
            low, high = self.low, high if high > self.low else self.low + width
        if self.high is not None:
            low, high = low if low < self.high else self.high - width, self.high
        return low, high


class ImplicitSettings(Section):
    samples: Annotated[Outputs, FIXED("How many IQN predicts in an update.", "quantiles")] = 64
    target_samples: Annotated[Outputs, FIXED("How many make up its target.", "quantiles")] = 64
    acting_samples: Annotated[
        Outputs, FIXED("How many it averages to choose an action.", "quantiles")
    ] = 32
    cosines: Annotated[Outputs, FIXED("The size of a fraction's embedding.", "features")] = 64


class NetworkSettings(Section):
    encoder: Annotated[
        Encoder,
        FIXED(
            "nature, small, medium, pooled, efficient, impala, hadamax, grid, mlp, or your own as "
            "module.Name. In place of the first seven, grids get grid. Vectors get mlp.",
            "",
            ENCODER_IS_USED,
        ),
    ] = "nature"
    encoder_options: Annotated[dict[str, Any], FIXED("Arguments for your own encoder.")] = {}
    impala: Annotated[ImpalaSettings, _encoder_is("impala")] = ImpalaSettings()
    grid_channels: Annotated[
        tuple[Outputs, ...],
        Field(min_length=1, max_length=32),
        FIXED(
            "The width of each convolution of the grid encoder.", "channels", _encoder_is("grid")
        ),
    ] = (32, 32)
    grid_padding: Annotated[
        bool, FIXED("Pad those convolutions, so that they keep each cell.", "", _encoder_is("grid"))
    ] = True
    padding: Annotated[
        Literal["valid", "same"],
        FIXED(
            "valid for no padding in the convolutions, or same to pad as Flax does.",
            "",
            _encoder_is(*CONVOLUTION_STACKS),
        ),
    ] = "valid"
    conv_layer_norm: Annotated[
        bool,
        FIXED(
            "Apply LayerNorm over the channels after each convolution.",
            "",
            _encoder_is(*CONVOLUTION_STACKS, "impala", "grid"),
        ),
    ] = False
    memory: Annotated[
        Annotated[str, built_in_or_plugin("gru", "lstm")] | None,
        FIXED(
            "A recurrent layer before the head: gru, lstm, your own as module.Name, or null.",
            elsewhere="recurrent rnn use_lstm",
        ),
    ] = None
    memory_options: Annotated[dict[str, Any], FIXED("Arguments for your own memory.")] = {}
    memory_units: Annotated[
        Annotated[Int, Field(ge=1, le=16_384)] | None,
        FIXED("The memory's width; null for hidden_units.", "units", MEMORY),
    ] = None
    memory_skip: Annotated[
        bool, FIXED("Give the head the encoder's features beside the memory's output.", "", MEMORY)
    ] = True
    memory_reads_action: Annotated[
        bool, FIXED("Give the memory the last action too.", "", MEMORY)
    ] = True
    memory_reads_reward: Annotated[
        bool, FIXED("Give the memory the last reward too.", "", MEMORY)
    ] = False
    head: Annotated[
        str,
        built_in_or_plugin("scalar", "rescaled", "c51", "hl_gauss", "qr", "iqn", "bcq", "cloning"),
        FIXED(
            "What is predicted for an action: scalar, rescaled, c51, hl_gauss, qr, iqn, bcq, "
            "cloning, or your own as module.Name."
        ),
    ] = "scalar"
    head_options: Annotated[dict[str, Any], FIXED("Arguments for your own head.")] = {}
    c51: Annotated[CategoricalSettings, _head_is("c51", "hl_gauss")] = CategoricalSettings()
    hl_gauss_sigma: Annotated[
        PositiveFloat, FIXED("The spread of HL-Gauss's target.", "bins", _head_is("hl_gauss"))
    ] = 0.75
    quantiles: Annotated[
        Outputs, FIXED("How many QR-DQN predicts for each action.", "quantiles", _head_is("qr"))
    ] = 200
    iqn: Annotated[ImplicitSettings, _head_is("iqn")] = ImplicitSettings()
    kappa: Annotated[
        Float,
        Field(ge=0),
        FIXED(
            "The error at which the quantile loss turns linear.",
            "scaled reward",
            _head_is("qr", "iqn"),
        ),
    ] = 1.0
    bcq_threshold: Annotated[
        Fraction,
        FIXED(
            "BCQ takes only actions that are this likely in the data, as a share of the likeliest.",
            "fraction",
            _head_is("bcq"),
        ),
    ] = 0.3
    hidden_units: Annotated[
        Int, Field(ge=1, le=16_384), FIXED("The width of each hidden dense layer.", "units")
    ] = 512
    layer_norm: Annotated[bool, FIXED("Apply LayerNorm after each hidden dense layer.")] = False
    dueling: Annotated[bool, FIXED("Predict a state's value and each action's advantage.")] = False
    shared_hidden: Annotated[
        bool, FIXED("Give both dueling streams one hidden layer.", "", switched_on("dueling"))
    ] = False
    dueling_penalty: Annotated[
        Float,
        Field(ge=0),
        FIXED(
            "Regularised dueling: above 0, this weighs the squares of the value and the "
            "advantages, and their mean is not subtracted.",
            "factor",
            switched_on("dueling"),
            _head_is("scalar"),
        ),
    ] = 0.0
    noisy: Annotated[
        bool, FIXED("Explore through factorised noise in the head. Evaluation has no noise.")
    ] = False
    noise_sigma: Annotated[
        PositiveFloat,
        FIXED("The noise's first scale, the paper's sigma_0.", "factor", switched_on("noisy")),
    ] = 0.5
    initialization: Annotated[
        Literal["uniform", "xavier", "he"],
        FIXED("How the first weights are drawn: uniform (torch's default), xavier or he."),
    ] = "uniform"
    normalize_input: Annotated[
        bool | Literal["adaptive"],
        FIXED(
            "Centre and scale observations by those of the warm-up. adaptive also follows a "
            "number whose range widens later.",
            "",
            NUMBERS,
        ),
    ] = False
    scale_values: Annotated[
        bool,
        FIXED(
            "Learn in units that follow the returns, so that the rewards' own do not matter. On "
            "wherever rewards are not clipped.",
            elsewhere="scale_rewards normalize_reward norm_reward reward_scale",
        ),
    ] = False
    normalize_features: Annotated[
        bool, FIXED("Scale each sample's features to the range from 0 to 1, as SPR does.")
    ] = False
    still_gain: Annotated[
        Fraction,
        FIXED(
            "Multiplies the mean of a stack's frames. Below 1, what moves stands out.",
            "factor",
            IMAGES,
            STACKED,
        ),
    ] = 1.0

    @property
    def support(self) -> tuple[float, float]:
        """The ends of a categorical head's support, in the head's own units."""
        ends = (-HEAD_RANGE, HEAD_RANGE)
        return ends if self.scale_values else self.c51.keeping_typed(*ends)

    @property
    def head_has_own_loss(self) -> bool:
        """Such a head does not read `agent.loss`."""
        return self.head in ("c51", "hl_gauss", "qr", "iqn", "cloning")

    @property
    def has_large_encoder(self) -> bool:
        """On a CPU, such an encoder's updates take far longer than the emulator does."""
        return self.encoder in ("nature", "impala", "hadamax")

    @property
    def plugins(self) -> list[str]:
        return [name for name in (self.encoder, self.memory or "", self.head) if is_plugin(name)]
