"""Describes in words the rules that a score was made under."""

from dqn.settings import Crop, EnvSettings, Preprocessing


def describe_protocol(env: EnvSettings, protocol: Preprocessing) -> str:
    if not env.is_atari:
        return "the env's own rules"
    noops = f"{protocol.noop_min_frames}-{protocol.noop_max_frames} no-op frames"
    crop = protocol.crop
    rules = [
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
