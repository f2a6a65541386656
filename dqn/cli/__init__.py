"""Each `dqn` command has a module here that reads its arguments and starts the work."""

from dqn.cli.main import main

__all__ = ["main"]
