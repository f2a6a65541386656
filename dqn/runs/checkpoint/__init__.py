"""This folder holds the code that writes, verifies and prunes a run's `checkpoints/` folder."""

from dqn.runs.checkpoint.store import Checkpoint, CheckpointStore

__all__ = ["Checkpoint", "CheckpointStore"]
