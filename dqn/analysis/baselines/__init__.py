"""Published results, to set beside ours."""
