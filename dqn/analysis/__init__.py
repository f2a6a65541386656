"""`dqn status` and `dqn report` live here. They only read run folders, and never import torch."""
