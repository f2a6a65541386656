"""Vectors of rewards, and tuples as arguments."""

import copy
from contextlib import closing

import pytest
from scored_envs import Shapes

from dqn import api
from dqn.envs import make_game
from dqn.envs.player import Player
from dqn.errors import ConfigError, EnvError


def game_of(name, *keys):
    settings = api.configure("env=gym", f"env.id=scored_envs:{name}-v0", *keys)
    return closing(make_game(settings.env, settings.preprocessing, 0))


def test_the_first_wrapper_that_makes_a_number_of_the_rewards_gives_the_score():
    scaled = "{_target_:scored_envs.Weighted,weights:100}"
    wrappers = f"env.wrappers=[{{_target_:scored_envs.Weighted,weights:[2,3]}},{scaled}]"
    with game_of("TwoGoals", wrappers) as game:
        last = Player(game, 0).play_at_random(2)[-1]
    assert (last.reward, last.episode.score) == (3200, 64)


def test_a_vector_of_rewards_needs_such_a_wrapper():
    with game_of("TwoGoals") as game, pytest.raises(EnvError, match=r"one number.*env\.wrappers"):
        Player(game, 0).play_at_random(1)


def test_a_copy_of_a_wrapped_env_steps_by_itself():
    with game_of("Dice", "env.wrappers=[scored_envs.Weighted]") as game:
        game.reset()
        copy.deepcopy(game.layers[0]).step(0)
        assert game.layers[-1].steps == 0


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("size=[5,7]", (5, 7)),
        ("size=(5, 7)", (5, 7)),
        ("goals=[[1,2],[3,4]]", ((1, 2), (3, 4))),
        ("hint=[1]", (1,)),
        ("more=(3,)", (3,)),
        ("other=[(1,2),[3]]", [(1, 2), [3]]),
        ("other='(1,2)'", "(1,2)"),
    ],
)
def test_an_env_gets_a_tuple_where_it_declares_one_or_one_is_typed(typed, expected):
    with game_of("Shapes", f"+env.kwargs.{typed}") as game:
        assert game.layers[-1].given[typed.partition("=")[0]] == expected


def test_a_factory_and_a_wrapper_get_tuples_too():
    settings = api.configure("env=gym", "+env.kwargs.size=[5,7]", env=Shapes)
    assert api.make_envs(settings).spec.frame_shape == (2, 5, 7)
    resized = "env.wrappers=[{_target_:gymnasium.wrappers.ResizeObservation,shape:[40,50]}]"
    settings = api.configure("env=pong", resized)
    with closing(make_game(settings.env, settings.preprocessing, 0)) as game:
        assert game.layers[0].observation_space.shape == (40, 50)


def test_a_list_that_fails_gets_the_way_to_write_a_tuple():
    with pytest.raises(ConfigError, match=r"write '\+env\.kwargs\.more=\(2,3\)'"):
        game_of("Shapes", "+env.kwargs.more=[2,3]")
