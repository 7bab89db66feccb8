import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tf_offrl as rl
from tf_offrl.data import arrays, hidden_state, holdout, overlap


def numbered(lengths, terminates=False):
    """Each observation is its row's number, and so is its reward."""
    rows = np.arange(sum(lengths), dtype=float)
    ends = np.isin(rows, np.cumsum(lengths) - 1)
    return rl.Dataset.from_arrays(
        rows, rows, rows, ends & terminates, ends & ~np.bool_(terminates), rows + 1
    )


@given(st.lists(st.integers(1, 300), min_size=2, max_size=12), st.booleans(), st.floats(0.05, 0.6))
def test_every_step_is_on_one_side_and_none_is_invented(lengths, terminates, share):
    whole = numbered(lengths, terminates)
    kept, held = holdout.split(whole, share)
    assert sorted([*kept.rewards, *held.rewards]) == list(whole.rewards)
    assert kept.terminated.sum() + held.terminated.sum() == whole.terminated.sum()
    for part in (kept, held):
        positions = arrays.spans(part.observation_starts, part.lengths)
        assert (part.observations[positions, 0] == part.rewards).all()
        assert (part.observations[positions + 1, 0] == part.rewards + 1).all()
        assert part.returns.sum() == part.rewards.sum(dtype=float)
    assert set(held.rewards) <= set(holdout.split(whole, share + 0.2)[1].rewards)


def test_with_a_clock_the_latest_episodes_are_held_out():
    whole = numbered([5] * 10, terminates=True)
    times = np.repeat([3, 9, 0, 1, 8, 2, 4, 5, 6, 7], 5) * 100.0 + np.tile(np.arange(5), 10)
    held = holdout.split(dataclasses.replace(whole, times=times), 0.2)[1]
    assert list(held.rewards[held.starts]) == [5, 20]


def test_one_long_episode_is_held_out_in_blocks_or_by_its_clock():
    whole = numbered([1000])
    held = holdout.split(whole, 0.2)[1]
    assert held.n_transitions == 200 and held.n_episodes > 1
    kept, held = holdout.split(dataclasses.replace(whole, times=np.arange(1000.0)), 0.2)
    assert (list(kept.lengths), list(held.rewards)) == ([800], list(range(800, 1000)))


def test_what_never_stops():
    days = numbered([50] * 20)
    resets = np.random.default_rng(0).permutation(days.observations)
    assert holdout.never_stops(days) and holdout.never_stops(numbered(range(20, 60)))
    assert not holdout.never_stops(dataclasses.replace(days, observations=resets))
    assert not holdout.never_stops(numbered([50] * 20, terminates=True))


def test_too_little_data_is_refused():
    with pytest.raises(rl.InputError, match="Nothing can be held out"):
        holdout.split(numbered([5], terminates=True), 0.2)


def bandit(seed, n_contexts, n=2000):
    """With no `n_contexts`, each row has its own."""
    rng = np.random.default_rng(seed)
    seen = rng.integers(n_contexts, size=n) if n_contexts else rng.normal(size=n)
    return rl.Dataset.from_arrays(seen, *rng.integers(2, size=(2, n)), np.ones(n))


@pytest.mark.parametrize("n_contexts", [0, 3, 30, 300, 3000])
def test_the_same_rows_are_noticed_in_any_order_and_a_fresh_log_is_not(n_contexts):
    whole = bandit(0, n_contexts)
    sketches = overlap.sketches(overlap.remembering(holdout.split(whole, 0.3)[0], whole))
    assert overlap.repeats(whole.select(np.arange(2000)[::-1]), sketches)
    assert overlap.repeats(whole.select(np.arange(900)), sketches)
    assert not any(overlap.repeats(bandit(seed, n_contexts), sketches) for seed in range(1, 30))


@pytest.mark.parametrize(("n_contexts", "shuffled"), [(0, False), (0, True), (3, False)])
def test_copies_fall_on_one_side(n_contexts, shuffled):
    rows = np.random.default_rng(0).permutation(4000) if shuffled else np.arange(4000)
    group = holdout.groups(bandit(0, n_contexts).select(rows % 2000))[rows.argsort()]
    assert (group[:2000] == group[2000:]).all() and group.max() > 1990


def test_rows_that_are_equal_by_chance_stay_apart():
    assert holdout.groups(bandit(0, 3)).max() == 1999


def test_a_plants_overlapping_exports_fall_on_one_side():
    twice = numbered([3000]).stretches(np.array([0, 1130]), np.array([2000, 1870]))
    kept, held = holdout.split(twice, 0.3)
    assert not set(kept.rewards) & set(held.rewards)
    assert kept.n_transitions + held.n_transitions == 3870


def test_repeated_steps_are_noticed_whatever_their_rewards():
    kept, held = holdout.split(whole := numbered([100] * 40, terminates=True), 0.5)
    sketch = overlap.sketches(kept)
    assert not overlap.repeats(held, sketch) and not overlap.repeats(held.select([0]), sketch)
    assert overlap.repeats(dataclasses.replace(whole, rewards=0 * whole.rewards), sketch)
    assert overlap.repeats(kept.select([1, 2, 3, 4]), sketch)


@pytest.mark.parametrize("n_entries", [2, 50, 128])
def test_a_sketch_is_the_same_whatever_the_size_of_the_blocks(monkeypatch, n_entries):
    log = numbered([40, 1, 33, 20], terminates=True)
    at_once = overlap.sketches(log)
    assert len(at_once[1].hashes) == log.n_transitions - 31
    monkeypatch.setattr(arrays, "_BLOCK_ENTRIES", n_entries)
    assert overlap.sketches(log) == at_once


@pytest.mark.parametrize(("n_shown", "helps"), [(2, False), (1, True)])
def test_history_helps_only_where_part_of_the_state_is_hidden(n_shown, helps):
    pushes, states = np.random.default_rng(0).uniform(-1, 1, 2000), [(0.0, 0.0)]
    for push in pushes[:-1]:
        angle, speed = states[-1]
        states.append((angle + 0.2 * speed, 0.9 * speed - 0.3 * np.sin(angle) + 0.1 * push))
    dataset = rl.Dataset.from_arrays(np.array(states)[:, :n_shown], pushes, 0 * pushes)
    assert (hidden_state.frames_needed(dataset) > 1) == helps


def test_a_hidden_speed_takes_two_frames_however_curved_its_effect():
    rng, rows = np.random.default_rng(0), []
    for angle, speed in rng.uniform(-3, 3, (60, 2)):
        for push in rng.uniform(-2, 2, 200):
            rows.append((np.cos(angle), np.sin(angle), push))
            speed = np.clip(speed + 0.75 * np.sin(angle) + 0.15 * push, -8, 8)
            angle += 0.05 * speed
    table, ends = np.array(rows), np.arange(len(rows)) % 200 == 199
    dataset = rl.Dataset.from_arrays(table[:, :2], table[:, 2], table[:, 0], timeouts=ends)
    assert hidden_state.frames_needed(dataset) == 2
