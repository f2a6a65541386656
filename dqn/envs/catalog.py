"""Lists the benchmark suites of Atari games."""

from dqn.envs.human_scores import reference_scores

# These are the games of the Atari 100k benchmark (Kaiser et al., 2020).
ATARI_26 = """alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command
crazy_climber demon_attack freeway frostbite gopher hero jamesbond kangaroo krull kung_fu_master
ms_pacman pong private_eye qbert road_runner seaquest up_n_down"""


def suites() -> dict[str, tuple[str, ...]]:
    return {"atari57": tuple(reference_scores()), "atari26": tuple(ATARI_26.split())}
