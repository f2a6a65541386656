import numpy as np
import pytest

from dqn.replay import PrioritizedSampler, ReplayBuffer, UniformSampler
from dqn.replay.sampling import PRIORITY_FLOOR
from dqn.types import EnvSpec, VectorStep


def ring(capacity, stack=4, size=8, zero_padding=False, sampler=None, **options):
    spec = EnvSpec((1, size, size), "uint8", stack, ("a", "b"), zero_padding)
    replay = ReplayBuffer(spec, capacity, sampler or UniformSampler(0), **options)
    replay.start(np.full((1, 1, 1, size, size), 10, np.uint8))
    return replay


def write(replay, pixel, reward=0.0, size=8, **flags):
    frame = np.broadcast_to(np.asarray(pixel, np.uint8), (1, 1, size, size))
    names = ("terminated", "truncated", "life_lost", "bad_reward", "bad_observation")
    step = VectorStep(frame, np.array([reward]), *(np.array([flags.get(n, False)]) for n in names))
    if flags.get("terminated") or flags.get("truncated"):
        step.final_frames[0], step.frames = frame[0], np.full_like(frame, 100)
    replay.add(np.array([1]), step)


def pixels(observations):
    return observations[:, :, 0, 0].tolist()


def test_8_writes_into_5_slots():
    replay = ring(5)
    for pixel in range(11, 19):
        write(replay, pixel)
    assert (replay.capacity, replay.size, replay.write_index) == (5, 5, 3)
    assert replay.order().tolist() == [3, 4, 0, 1, 2]
    batch = replay.gather(replay.order())
    assert pixels(batch.states) == [list(range(first, first + 4)) for first in range(10, 15)]
    assert pixels(batch.next_states) == [list(range(first, first + 4)) for first in range(11, 16)]
    assert sorted(replay.sample(5).ids) == [3, 4, 5, 6, 7]
    with pytest.raises(ValueError, match="6 transitions"):
        replay.sample(6)


@pytest.mark.parametrize(("zeros", "first"), [(False, [10] * 4), (True, [0, 0, 0, 10])])
def test_an_episodes_first_stack_is_padded(zeros, first):
    replay = ring(5, zero_padding=zeros)
    write(replay, 11)
    batch = replay.sample(1)
    assert (pixels(batch.states), pixels(batch.next_states)) == ([first], [[*first[1:], 11]])


@pytest.mark.parametrize(
    ("flags", "discounts"),
    [
        ({"truncated": True}, [0.25, 0.5]),
        ({"terminated": True}, [0, 0]),
        ({"terminated": True, "truncated": True}, [0, 0]),
    ],
)
def test_a_window_cut_short(flags, discounts):
    replay = ring(5, stack=1, n_step=3, gamma=0.5)
    write(replay, 11, reward=1)
    assert replay.size == 0
    write(replay, 12, reward=2, **flags)
    batch = replay.gather(replay.order())
    assert (batch.rewards.tolist(), batch.discounts.tolist()) == ([2, 2], discounts)
    assert pixels(batch.next_states) == [[12], [12]]
    assert batch.terminated.tolist() == [flags.get("terminated", False)] * 2
    assert batch.truncated.tolist() == [flags.get("truncated", False)] * 2


def test_a_lost_life_cuts_the_bootstrap_and_not_the_stack():
    replay = ring(5, life_loss_terminal=True, clip_rewards=True)
    write(replay, 11, reward=-7, life_lost=True)
    write(replay, 12, reward=0.2)
    batch = replay.gather(replay.order())
    assert (batch.terminated.tolist(), batch.rewards.tolist()) == ([True, False], [-1, 1])
    assert pixels(batch.next_states)[1] == [10, 10, 11, 12]


def test_a_bad_observation_leaves_no_transition():
    replay = ring(5, stack=1, n_step=2, gamma=0.5)
    write(replay, 11, reward=1)
    write(replay, 50, reward=9, bad_observation=True)  # 50 begins a new episode
    write(replay, 51), write(replay, 52)
    batch = replay.gather(replay.order())
    assert (pixels(batch.states), pixels(batch.next_states)) == ([[10], [50]], [[11], [52]])
    assert (batch.rewards.tolist(), batch.discounts.tolist()) == ([1, 0], [0.5, 0.25])


def test_uniform_sampling_is_even_seeded_and_without_repeats():
    draws = []
    for _ in range(2):
        replay = ring(10)
        for pixel in range(25):
            write(replay, pixel)
        draws.append(np.array([replay.sample(5).ids for _ in range(1000)]))
    np.testing.assert_array_equal(*draws)
    assert all(len(set(batch)) == 5 for batch in draws[0].tolist())
    np.testing.assert_allclose(np.bincount(draws[0].ravel() - 15), 500, rtol=0.12)


def test_noise_is_kept_whole_and_memory_stays_flat():
    replay, rng, sizes = ring(300, stack=1, size=84), np.random.default_rng(0), []
    frames = rng.integers(256, size=(2000, 84, 84), dtype=np.uint8)
    for frame in frames:
        write(replay, frame, size=84)
        sizes.append(replay.nbytes)
    np.testing.assert_array_equal(replay.gather(replay.order()).next_states[:, 0], frames[-300:])
    assert 300 * 84 * 84 < max(sizes[1000:]) == max(sizes[:1000]) < 2.1 * 300 * 84 * 84


def test_plain_frames_take_little_memory():
    replay = ring(2000, size=84)
    for pixel in range(2000):
        write(replay, pixel % 256, size=84)
    assert replay.nbytes < 2000 * 84 * 84 / 10


def test_prioritized_draws_follow_the_priorities():
    sampler = PrioritizedSampler(0, capacity=1500, exponent=0.5)
    slots = np.array([0, 31, 32, 1030])
    sampler.update(slots, np.array([1, -4, 9, 16]) - PRIORITY_FLOOR * np.array([1, -1, 1, 1]))
    drawn, weights = sampler.draw(1031, 1000, importance=0.5)
    assert [(drawn == slot).sum() for slot in slots] == [100, 200, 300, 400]
    np.testing.assert_allclose(weights[[0, 150, 450, 999]], np.array([1, 2, 3, 4]) ** -0.5, 1e-6)


def test_extreme_priorities_draw_only_valid_slots_and_do_not_drift():
    sampler, rng = PrioritizedSampler(0, capacity=3001, exponent=1), np.random.default_rng(0)
    sampler.written(np.arange(1500))
    for _ in range(500):
        slots, weights = sampler.draw(1500, 64, importance=1)
        assert 0 <= slots.min() <= slots.max() < 1500
        assert np.isfinite(weights).all()
        sampler.update(slots, 10 ** rng.uniform(-8, 6, 64))
    sampler.update(np.arange(1500), np.zeros(1500))
    assert sampler.draw(1500, 1500, importance=1)[0].tolist() == list(range(1500))


def test_a_new_transition_gets_the_largest_priority_so_far():
    replay = ring(3, sampler=PrioritizedSampler(0, 3, exponent=0.5))
    write(replay, 0)
    for error in (9, 4):
        replay.update_priorities(np.array([0]), np.array([error - PRIORITY_FLOOR]))
    write(replay, 1)
    assert replay.sampler.priorities[:2].tolist() == pytest.approx([2, 3])


def test_an_overwritten_slot_keeps_its_new_priority():
    replay = ring(3, sampler=PrioritizedSampler(0, 3, exponent=1))
    for pixel in range(3):
        write(replay, pixel)
    ids = replay.gather(replay.order()).ids
    write(replay, 3)
    replay.update_priorities(ids, np.array([5, 7, np.nan]))
    assert replay.sampler.priorities[:3].tolist() == [1, 7 + PRIORITY_FLOOR, 1]
