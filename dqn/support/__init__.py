"""Code that knows nothing of learning belongs here: files, signals, hardware and the terminal."""
