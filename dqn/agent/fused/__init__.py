"""The update for a CPU, without autograd. `dqn/agent/update.py` is its plain twin and its oracle.

Only `path.py` and `helper.py` can be imported without loading Numba.
"""
