"""What a layer does around its matrix product: bias, noise, layer norm and ReLU."""

import numpy as np

from dqn.backends.jit import BOOL, FLOAT, kernel, read, write
from dqn.types import Array

VECTOR, MATRIX = read("float32"), read("float32", 2)
OUT_VECTOR, OUT_MATRIX = write("float32"), write("float32", 2)


@kernel(MATRIX, VECTOR, VECTOR, FLOAT, OUT_MATRIX, exact=True)
def standardize(values: Array, mean: Array, scale: Array, limit: float, scaled: Array) -> None:
    """What `InputScaler` does to vectors."""
    for row in range(len(values)):
        for k in range(len(mean)):
            value = (values[row, k] - mean[k]) * scale[k]
            scaled[row, k] = limit if value > limit else -limit if value < -limit else value


@kernel(OUT_MATRIX, VECTOR, BOOL)
def add_bias(values: Array, bias: Array, relu: bool) -> None:
    lowest = np.float32(0 if relu else -np.inf)
    for row in range(len(values)):
        for k in range(len(bias)):
            value = values[row, k] + bias[k]
            values[row, k] = lowest if value < lowest else value  # which keeps a NaN


@kernel(OUT_MATRIX, MATRIX, BOOL, OUT_VECTOR)
def add_bias_backward(gradient: Array, outputs: Array, relu: bool, bias_gradient: Array) -> None:
    for k in range(len(bias_gradient)):
        bias_gradient[k] = 0
    for row in range(len(gradient)):
        for k in range(len(bias_gradient)):
            value = np.float32(0) if relu & (outputs[row, k] <= 0) else gradient[row, k]
            gradient[row, k] = value
            bias_gradient[k] += value


@kernel(OUT_MATRIX, VECTOR, FLOAT, VECTOR, VECTOR, OUT_MATRIX, OUT_VECTOR)
def normalize(
    values: Array,
    bias: Array,
    eps: float,
    gain: Array,
    shift: Array,
    standard: Array,
    factors: Array,
) -> None:
    """relu(layer_norm(values + bias)). It keeps each standardised row, and 1 over its deviation."""
    width = len(gain)
    for row in range(len(values)):
        mean = variance = np.float32(0)
        for k in range(width):
            values[row, k] += bias[k]
            mean += values[row, k]
        mean /= np.float32(width)
        for k in range(width):
            centred = values[row, k] - mean
            variance += centred * centred
        factor = factors[row] = np.float32(1) / np.sqrt(variance / np.float32(width) + eps)
        for k in range(width):
            value = standard[row, k] = (values[row, k] - mean) * factor
            value = value * gain[k] + shift[k]
            values[row, k] = np.float32(0) if value < 0 else value


@kernel(OUT_MATRIX, VECTOR, MATRIX, VECTOR, OUT_VECTOR)
def normalize_backward(
    gradient: Array, gain: Array, standard: Array, factors: Array, gain_gradient: Array
) -> None:
    """dx = (g - mean(g) - z * mean(g * z)) / deviation, for standardised z and g = gain * dy."""
    width = len(gain)
    for k in range(width):
        gain_gradient[k] = 0
    for row in range(len(gradient)):
        mean = along = np.float32(0)
        for k in range(width):
            product = gradient[row, k] * standard[row, k]
            mean += gradient[row, k] * gain[k]
            along += product * gain[k]
            gain_gradient[k] += product
        mean, along, factor = mean / np.float32(width), along / np.float32(width), factors[row]
        for k in range(width):
            gradient[row, k] = (
                gradient[row, k] * gain[k] - mean - standard[row, k] * along
            ) * factor


@kernel(OUT_VECTOR)
def signed_roots(noise: Array) -> None:
    """f(e) = sign(e) * sqrt(|e|)."""
    for k in range(len(noise)):
        root = np.sqrt(abs(noise[k]))
        noise[k] = -root if noise[k] < 0 else root


@kernel(MATRIX, MATRIX, VECTOR, VECTOR, OUT_MATRIX)
def perturb(weight: Array, sigma: Array, inputs: Array, outputs: Array, noisy: Array) -> None:
    """noisy = weight + sigma * outer(outputs, inputs)."""
    for row in range(len(outputs)):
        factor = outputs[row]
        for k in range(len(inputs)):
            noisy[row, k] = weight[row, k] + sigma[row, k] * (factor * inputs[k])


@kernel(MATRIX, VECTOR, VECTOR, OUT_MATRIX)
def perturb_backward(gradient: Array, inputs: Array, outputs: Array, sigma_gradient: Array) -> None:
    for row in range(len(outputs)):
        factor = outputs[row]
        for k in range(len(inputs)):
            sigma_gradient[row, k] = gradient[row, k] * (factor * inputs[k])


@kernel(write("float32", 3), OUT_MATRIX)
def duel(advantages: Array, values: Array) -> None:
    """Turns (batch, actions, n) advantages into V + A - mean(A). It overwrites `values`."""
    count, actions, width = advantages.shape
    for sample in range(count):
        for action in range(actions):
            for k in range(width):
                values[sample, k] -= advantages[sample, action, k] / np.float32(actions)
        for action in range(actions):
            for k in range(width):
                advantages[sample, action, k] += values[sample, k]


@kernel(MATRIX, VECTOR, OUT_VECTOR)
def weigh(rows: Array, weights: Array, sums: Array) -> None:
    for row in range(len(rows)):
        total = np.float32(0)
        for k in range(len(weights)):
            total += rows[row, k] * weights[k]
        sums[row] = total


@kernel(MATRIX, read("int64"), FLOAT, write("float32", 3))
def spread(taken: Array, actions: Array, share: float, gradient: Array) -> None:
    """From the gradient of the taken action's outputs to that of all actions'.

    `share` is 1 / actions for a dueling head, which subtracts their mean, and otherwise 0.
    """
    count, choices, width = gradient.shape
    for sample in range(count):
        for action in range(choices):
            factor = np.float32(action == actions[sample]) - share
            for k in range(width):
                gradient[sample, action, k] = factor * taken[sample, k]
