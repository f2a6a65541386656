"""`dqn inspect`: what the agent sees, as tables, pictures and one page."""
