"""The built-in networks' forward and backward passes for a CPU, without autograd.

Kernels do all but the matrix products, in buffers that are allocated once. They work on the
network's own tensors, so whatever changes a weight in place is seen at once. Only `network.py` can
be imported without loading Numba.
"""
