"""Hydra: the config groups, what people type, and the way from there to settings."""
