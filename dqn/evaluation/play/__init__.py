"""`dqn play` shows a policy playing live, in a page that it serves on loopback."""
