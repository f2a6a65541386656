"""The learner for a GPU: it reads the device's replay, and replays its work as graphs."""
