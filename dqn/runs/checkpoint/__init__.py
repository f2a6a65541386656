"""The `checkpoints/` folder."""

from dqn.runs.checkpoint.store import Checkpoint, CheckpointStore

__all__ = ["Checkpoint", "CheckpointStore"]
