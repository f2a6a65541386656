"""Describes in words the rules that a score was made under."""

from dqn.settings import Crop, EnvSettings, Preprocessing
from dqn.types import EnvSpec, Part


def describe_protocol(env: EnvSettings, protocol: Preprocessing) -> str:
    if not env.is_atari:
        return "the env's own rules"
    noops = f"{protocol.noop_min_frames}-{protocol.noop_max_frames} no-op frames"
    crop = protocol.crop
    variant = {"mode": env.mode, "difficulty": env.difficulty}
    rules = [
        *(f"{name} {value}" for name, value in variant.items() if value is not None),
        f"sticky actions {protocol.sticky_probability:g}"
        if protocol.sticky_probability
        else "no sticky actions",
        noops if protocol.noop_max_frames else "no no-ops",
        f"frame skip {protocol.frame_skip}",
        "all 18 actions" if protocol.full_action_set else "minimal actions",
        "automatic FIRE" if protocol.fire_on_life_start else "no automatic FIRE",
        f"at most {protocol.max_episode_frames:,} frames",
    ]
    if crop != Crop():
        rules.append(f"crop [{crop.top}:{crop.bottom or ''}, {crop.left}:{crop.right or ''}]")
    return ", ".join(rules)


def describe_part(spec: EnvSpec, part: Part) -> str:
    """As in `image: symbols (3, 7, 7) from 0 to 10`, with the shape of a whole stack."""
    values = f" from {part.low} to {part.low + part.count - 1}" if part.count else ""
    return f"{part.name}: " * bool(part.path) + f"{part.kind} {spec.stacked_shape(part)}{values}"


def describe_parts(spec: EnvSpec) -> str:
    return " and ".join(describe_part(spec, part) for part in spec.seen_parts)
