"""The `checkpoints/` folder."""

from dqn.checkpoint.store import Checkpoint, CheckpointStore

__all__ = ["Checkpoint", "CheckpointStore"]
