"""The conditions under which keys of several sections matter."""

from dqn.settings.keys import Condition

ATARI = Condition(lambda now: now.settings.env.is_atari, "this env is not an Atari game")
IMAGES = Condition(lambda now: now.is_image, "this env's observations are not images")
STACKED = Condition(
    lambda now: now.settings.preprocessing.frame_stack > 1, "preprocessing.frame_stack is 1"
)
REPLAY = Condition(
    lambda now: not now.settings.learns_from_rollouts,
    "buffer=rollout has neither a replay nor a target network",
)
DECAYING = Condition(lambda now: now.section.decay_steps, "decay_steps beside it is 0")


def switched_on(name: str) -> Condition:
    """The key `name` of the same section is neither false, 0 nor null."""
    return Condition(lambda now: getattr(now.section, name), f"{name} is off")


def one_of(name: str, *values: str) -> Condition:
    """The key `name` of the same section has one of `values`."""
    return Condition(
        lambda now: getattr(now.section, name) in values, f"{name} is not {' or '.join(values)}"
    )
