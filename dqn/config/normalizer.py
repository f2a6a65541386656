"""Moves the work of Gymnasium's NormalizeObservation into the network.

The wrapper's statistics differ from env to env, and lie outside the policy. The network's are one
set, which checkpoints, policy files and ONNX exports all hold.
"""

import re

from dqn.settings import Settings
from dqn.settings.env import is_normalizer

KEY = "agent.network.normalize_input"
# These do the same to an observation whether it is normalised before them or after.
INDIFFERENT = (
    r"gymnasium[.\w]*[.:](\w+Reward|\w+Action|TimeLimit|Record\w+"
    r"|(FrameStack|Flatten|Reshape|TimeAware|Normalize)Observation)"
)


def with_normalizer_in_network(settings: Settings) -> Settings:
    """For a new run. A wrapper that must stay has its state stored beside the weights."""
    env, agent = settings.env, settings.agent
    kept, is_last = [], True
    for entry in reversed(env.wrappers):
        if not (is_last and is_normalizer(entry)):
            kept.append(entry)
        is_last = is_last and bool(re.fullmatch(INDIFFERENT, entry.part))
    refused = KEY in settings.given_keys and not agent.network.normalize_input
    if refused or len(kept) == len(env.wrappers):
        return settings
    normalize = agent.network.normalize_input or "adaptive"
    network = agent.network.model_copy(update={"normalize_input": normalize})
    return settings.model_copy(
        update={
            "env": env.model_copy(update={"wrappers": tuple(reversed(kept))}),
            "agent": agent.model_copy(update={"network": network}),
        }
    )
