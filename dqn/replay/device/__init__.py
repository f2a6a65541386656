"""The replay on the learner's device, where batches are assembled by tensor operations."""
