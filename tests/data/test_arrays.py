import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tests.support import close, toy_dataset
from tf_offrl import Dataset, InputError
from tf_offrl.base import files
from tf_offrl.data import arrays, holdout, snapshot
from tf_offrl.data.summary import find_warnings
from tf_offrl.plots.dataset import draw_dataset

STEPS = np.arange(6.0)


def test_episode_ends_without_next_observations():
    both = [0, 1, 0, 0, 0, 0]
    dataset = Dataset.from_arrays(STEPS, STEPS, STEPS, terminals=both, timeouts=[0, 1, 0, 1, 0, 0])
    assert dataset.lengths.tolist() == [2, 1, 1]
    assert dataset.terminated.tolist() == [True, False, False]
    assert dataset.returns.tolist() == [1, 5, 9]  # A row that is not trained on still counts.
    assert dataset.observations.ravel().tolist() == [0, 1, 1, 2, 3, 4, 5]
    assert dataset.actions.ravel().tolist() == [0, 1, 2, 4]


def test_ignore_done_reads_terminations_as_truncations():
    dataset = Dataset.from_arrays(STEPS, STEPS, STEPS, [0, 0, 1, 0, 0, 1], ignore_done=True)
    assert dataset.lengths.tolist() == [2, 2] and not dataset.terminated.any()


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_every_logged_transition_survives_whatever_the_flags(flags):
    terminals, timeouts, jumps = np.array(flags).T
    observations = np.arange(len(flags), dtype=float)
    following = observations + 1 + 0.5 * jumps
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_BLOCK_ENTRIES", 4)  # So that episodes straddle blocks.
        dataset = Dataset.from_arrays(
            observations, observations, observations, terminals, timeouts, following
        )
    positions = np.arange(len(flags)) + np.repeat(np.arange(dataset.n_episodes), dataset.lengths)
    close(dataset.observations[positions, 0], observations)
    close(dataset.observations[positions + 1, 0], following)
    assert dataset.terminated.sum() == terminals.sum()


@pytest.mark.parametrize("name", ["observations", "actions", "rewards"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_values_that_are_not_finite_are_placed(name, value):
    given = {key: STEPS.copy() for key in ("observations", "actions", "rewards")}
    given[name][3] = value
    with pytest.raises(InputError, match=f"{name}, row 3"):
        Dataset.from_arrays(**given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": STEPS[:5]}, "rewards has 5 rows, but observations has 6"),
        ({"observations": [[1], [1, 2]] * 3}, "rows of different sizes"),
        ({"observations": list("abcdef")}, "must be numbers"),
        ({"observations": []}, "is empty"),
        ({"terminals": STEPS}, "terminals, row 2: .2.0. is not true or false"),
        ({"timeouts": np.ones(6)}, "no transition is usable"),
        ({"action_space": spaces.Discrete(2)}, "is not among the 2 choices"),
        ({"action_space": spaces.Box(-1, 1, (2,))}, "an action has 1 numbers"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**{"observations": STEPS, "actions": STEPS, "rewards": STEPS} | change)


@pytest.mark.parametrize(("bound", "message"), [(2, "beyond the bounds"), (20, "under 60%")])
def test_actions_that_do_not_fit_their_bounds_are_flagged(bound, message):
    dataset = Dataset.from_arrays(STEPS, STEPS, STEPS, action_space=spaces.Box(-bound, bound, (1,)))
    assert message in find_warnings(dataset)[0]


def test_unmarked_resets_and_runs_of_end_flags_are_flagged():
    walk = np.arange(3000.0) % 1000
    assert "jump in 2 steps" in find_warnings(Dataset.from_arrays(walk, walk, walk))[0]
    assert "have one step" in find_warnings(Dataset.from_arrays(walk, walk, walk, walk > 900))[0]


def test_subsampling_draws_whole_episodes_at_random():
    dataset = toy_dataset()
    draws = [dataset.subsample(20, seed) for seed in range(8)]
    assert all(
        draw.n_transitions <= 20 and set(draw.returns) <= set(dataset.returns) for draw in draws
    )
    assert len({draw.fingerprint for draw in draws}) > 1


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_log_whose_actions_hardly_vary_is_flagged(discrete, noise):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2000, 2))
    actions = np.tanh(states.sum(axis=1) + noise * rng.normal(size=2000))
    dataset = Dataset.from_arrays(states, actions > 0 if discrete else actions, states[:, 0])
    assert ("can teach little" in " ".join(find_warnings(dataset))) == (not noise)


def test_the_plot_survives_values_that_differ_only_by_rounding(tmp_path):
    dataset = dataclasses.replace(toy_dataset(), returns=np.array([0.3, 0.1 + 0.2] * 2))
    draw_dataset(tmp_path / "data.png", dataset)
    assert (tmp_path / "data.png").stat().st_size > 10_000


def test_the_order_of_arrays_in_memory_changes_nothing():
    rng = np.random.default_rng(0)
    given = rng.random((60, 3), "f4"), rng.random((60, 2), "f4"), rng.random(60)
    by_row, by_column = (
        Dataset.from_arrays(*map(order, given), np.arange(60) % 6 == 5)
        for order in (np.ascontiguousarray, np.asfortranarray)
    )
    assert by_row.fingerprint == by_column.fingerprint
    assert len({holdout.split(each, 0.3)[1].fingerprint for each in (by_row, by_column)}) == 1


def test_a_snapshot_is_private_and_clears_the_one_that_a_kill_left(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_OFFRL_CACHE", str(tmp_path))
    (left := tmp_path / "snapshots" / f"{files.SCRATCH_PREFIX}killed").mkdir(parents=True)
    with snapshot.taken(dataset := toy_dataset()) as folder:
        assert snapshot.read(folder).fingerprint == dataset.fingerprint
        assert not left.exists() and not folder.parent.stat().st_mode & 0o077
    assert not list(left.parent.iterdir())
