"""The commands."""

from dqn.cli.main import main

__all__ = ["main"]
