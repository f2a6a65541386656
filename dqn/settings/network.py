"""The network: all that a policy file needs in order to build it again."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.fields import (
    Float,
    Fraction,
    Int,
    PositiveFloat,
    Section,
    built_in_or_plugin,
    is_plugin,
)

Outputs = Annotated[Int, Field(ge=1, le=1024)]
Encoder = Annotated[str, built_in_or_plugin("nature", "small", "efficient", "impala", "mlp")]


class ImpalaSettings(Section):
    width: Annotated[Int, Field(ge=1, le=16)] = 1
    spectral_norm: bool = False
    pool_size: Annotated[Int, Field(ge=1, le=64)] | None = None


class CategoricalSettings(Section):
    atoms: Annotated[Outputs, Field(ge=2)] = 51
    low: Float = -10.0
    high: Float = 10.0


class ImplicitSettings(Section):
    samples: Outputs = 64
    target_samples: Outputs = 64
    acting_samples: Outputs = 32
    cosines: Outputs = 64


class NetworkSettings(Section):
    encoder: Encoder = "nature"
    encoder_options: dict[str, Any] = {}
    impala: ImpalaSettings = ImpalaSettings()
    padding: Literal["valid", "same"] = "valid"
    conv_layer_norm: bool = False
    head: Annotated[str, built_in_or_plugin("scalar", "c51", "qr", "iqn")] = "scalar"
    head_options: dict[str, Any] = {}
    c51: CategoricalSettings = CategoricalSettings()
    quantiles: Outputs = 200
    iqn: ImplicitSettings = ImplicitSettings()
    kappa: Annotated[Float, Field(ge=0)] = 1.0
    hidden_units: Annotated[Int, Field(ge=1, le=16_384)] = 512
    layer_norm: bool = False
    dueling: bool = False
    shared_hidden: bool = False
    noisy: bool = False
    noise_sigma: PositiveFloat = 0.5
    initialization: Literal["uniform", "xavier", "he"] = "uniform"
    normalize_input: bool = False
    still_gain: Fraction = 1.0

    @property
    def plugins(self) -> list[str]:
        return [name for name in (self.encoder, self.head) if is_plugin(name)]
