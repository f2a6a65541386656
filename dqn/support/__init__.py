"""Plumbing that knows nothing of learning: files, locks, signals, hardware and the screen."""
