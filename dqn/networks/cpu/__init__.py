"""CPU kernels belong here. Each computes what the plain layers do, in less time."""
