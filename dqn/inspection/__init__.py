"""`dqn inspect` lives here. It shows what the agent sees as tables, pictures and one page."""
