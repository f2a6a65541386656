"""Quicker routes through a network on a CPU, each of which equals the plain layers."""
