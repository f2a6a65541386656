"""Callbacks, which read and steer a run from inside its loop, and the built-in ones."""

from dqn.training.callbacks.base import Callback, LiveRun

__all__ = ["Callback", "LiveRun"]
