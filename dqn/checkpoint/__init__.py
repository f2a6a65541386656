"""The `checkpoints/` folder, and the lock on a run."""

from dqn.checkpoint.lock import run_lock
from dqn.checkpoint.store import Checkpoint, CheckpointStore

__all__ = ["Checkpoint", "CheckpointStore", "run_lock"]
