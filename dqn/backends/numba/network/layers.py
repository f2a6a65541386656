"""A dense layer or a convolution, as a product with a matrix whose rows are its inputs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dqn.backends.numba.network import layer_kernels as kernels
from dqn.backends.numba.network.buffers import as_array, empty, multiply
from dqn.backends.numba.network.onednn import FEWEST_WEIGHTS, times_transposed, uses_onednn
from dqn.networks.layers import NoisyDense, Use
from dqn.types import Array

GradientOf = Callable[[Tensor], Array]
"""Gives the array into which a parameter's gradient goes, in the shape of `as_array`."""
Defer = Callable[[Callable[[], None], int], None]
"""Takes a task and its multiplications. It may run the task on another core."""


class Norm:
    """Layer norm and then ReLU."""

    def __init__(self, norm: nn.LayerNorm, rows: int, gradient_of: GradientOf | None) -> None:
        self._eps, self._gain, self._shift = norm.eps, as_array(norm.weight), as_array(norm.bias)
        self._standard, self._factors = empty(rows, len(self._gain)), empty(rows)
        if gradient_of:
            self._gain_gradient = gradient_of(norm.weight)
            self._shift_gradient = gradient_of(norm.bias)

    def forward(self, values: Array, bias: Array) -> None:
        kernels.normalize(
            values, bias, self._eps, self._gain, self._shift, self._standard, self._factors
        )

    def backward(self, gradient: Array, outputs: Array) -> None:
        kernels.add_bias_backward(gradient, outputs, True, self._shift_gradient)
        kernels.normalize_backward(
            gradient, self._gain, self._standard, self._factors, self._gain_gradient
        )


class Layer:
    """relu(norm(inputs @ weight.T + bias)) for up to `rows` inputs. A norm needs the ReLU.

    What `forward` returns is overwritten by its next call. Only with `gradient_of` is there a
    backward pass.
    """

    def __init__(
        self,
        linear: nn.Linear | nn.Conv2d,
        norm: nn.Module | None,
        relu: bool,
        rows: int,
        gradient_of: GradientOf | None,
    ) -> None:
        assert linear.bias is not None
        self._weight, self._bias = as_array(linear.weight), as_array(linear.bias)
        self.width, self.depth = len(self._bias), self._weight.size // len(self._bias)
        self._relu = relu
        self._norm = Norm(norm, rows, gradient_of) if isinstance(norm, nn.LayerNorm) else None
        self._is_large = self._weight.size >= FEWEST_WEIGHTS
        self._onednn = self._is_large and uses_onednn()
        self._buffer = empty(rows, self.width)
        self._used_weight = self._weight
        if gradient_of:
            self._weight_gradient = gradient_of(linear.weight)
            self._bias_gradient = gradient_of(linear.bias)

    def draw_noise(self, count: int, use: Use) -> None:
        """Takes from torch's generator what the plain layer would, for the next `forward`."""

    def forward(self, inputs: Array) -> Array:
        self._inputs = inputs
        bias = self._multiply_inputs()
        if self._norm:
            self._norm.forward(self.outputs, bias)
        else:
            kernels.add_bias(self.outputs, bias, self._relu)
        return self.outputs

    def backward(
        self, gradient: Array, defer: Defer, into: Array | None = None, add: bool = False
    ) -> None:
        """From the outputs' `gradient`, which it overwrites, to the parameters' and the inputs'.

        That of the inputs is written or added to `into`.
        """
        if self._norm:
            self._norm.backward(gradient, self.outputs)
        relu = self._relu and not self._norm
        kernels.add_bias_backward(gradient, self.outputs, relu, self._bias_gradient)
        self._differentiate(gradient, defer, into, add)

    def _differentiate(self, gradient: Array, defer: Defer, into: Array | None, add: bool) -> None:
        """From the gradient of the product."""
        if into is None:
            self._differentiate_weights(gradient)
            return
        defer(lambda: self._differentiate_weights(gradient), gradient.size * self.depth)
        if self._onednn and not add:
            into[:] = times_transposed(gradient, self._used_weight.T)
        else:
            multiply(gradient, self._used_weight, into, add)

    def _multiply_inputs(self) -> Array:
        """Fills `outputs`, and returns the bias that is yet to be added."""
        self.outputs = self._buffer[: len(self._inputs)]
        self._apply(self._inputs, self._used_weight, self.outputs)
        return self._bias

    def _differentiate_weights(self, gradient: Array) -> None:
        multiply(gradient.T, self._inputs, self._weight_gradient)

    def _apply(self, inputs: Array, weight: Array, outputs: Array) -> None:
        """A library copies its second factor into a layout of its own, so that is the smaller."""
        if self._onednn:
            outputs[:] = times_transposed(weight, inputs).T
        elif self._is_large:
            outputs[:] = (torch.from_numpy(weight) @ torch.from_numpy(inputs.T)).numpy().T
        else:
            multiply(inputs, weight.T, outputs)


class NoisyLayer(Layer):
    """Where a batch shares its noise, the noisy matrix is formed, which saves half the products."""

    def __init__(
        self,
        linear: NoisyDense,
        norm: nn.Module | None,
        relu: bool,
        rows: int,
        gradient_of: GradientOf | None,
    ) -> None:
        super().__init__(linear, norm, relu, rows, gradient_of)
        self._sigma, self._bias_sigma = as_array(linear.weight_sigma), as_array(linear.bias_sigma)
        self._noisy_weight = empty(self.width, self.depth)
        self._noisy_inputs, self._deviations = empty(rows, self.depth), empty(rows, self.width)
        self._use = Use.GREEDY
        if gradient_of:
            self._sigma_gradient = gradient_of(linear.weight_sigma)
            self._bias_sigma_gradient = gradient_of(linear.bias_sigma)

    def draw_noise(self, count: int, use: Use) -> None:
        self._use = use
        if use is not Use.GREEDY:
            shape = (count if use is Use.EXPLORE else 1, self.depth + self.width)
            noise = torch.randn(shape, dtype=torch.float32, device="cpu").numpy()
            kernels.signed_roots(noise.ravel())
            self._input_noise, self._output_noise = noise[:, : self.depth], noise[:, self.depth :]

    def _multiply_inputs(self) -> Array:
        shared = self._use in (Use.LEARN, Use.TARGET)
        self._used_weight = self._noisy_weight if shared else self._weight
        if shared:
            noises = self._input_noise[0], self._output_noise[0]
            kernels.perturb(self._weight, self._sigma, *noises, self._noisy_weight)
            bias: Array = super()._multiply_inputs() + self._bias_sigma * noises[1]
            return bias
        super()._multiply_inputs()
        if self._use is Use.EXPLORE:
            count = len(self._inputs)
            inputs, deviations = self._noisy_inputs[:count], self._deviations[:count]
            np.multiply(self._inputs, self._input_noise, out=inputs)
            self._apply(inputs, self._sigma, deviations)
            deviations += self._bias_sigma
            deviations *= self._output_noise
            self.outputs += deviations
        return self._bias

    def _differentiate_weights(self, gradient: Array) -> None:
        super()._differentiate_weights(gradient)
        noises = self._input_noise[0], self._output_noise[0]
        kernels.perturb_backward(self._weight_gradient, *noises, self._sigma_gradient)
        with np.errstate(all="ignore"):  # the guards report what is not finite
            np.multiply(self._bias_gradient, noises[1], out=self._bias_sigma_gradient)


def dense_layer(
    linear: nn.Linear, norm: nn.Module | None, relu: bool, rows: int, gradient_of: GradientOf | None
) -> Layer:
    if isinstance(linear, NoisyDense):
        return NoisyLayer(linear, norm, relu, rows, gradient_of)
    return Layer(linear, norm, relu, rows, gradient_of)
