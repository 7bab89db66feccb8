"""No transition is invented, and none is dropped in silence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.logs import LEVELS, counts, episode, load, warned
from tf_offrl import InputError

CLOCKS = {
    "no time": lambda e: {},
    "steps": lambda e: {"step": range(5)},
    "seconds from the start": lambda e: {"time": np.arange(5) / 10 + e / 100},
    "dates": lambda e: {"time": [f"2024-03-0{1 + e // 2} 10:{e % 2}{t}" for t in range(5)]},
    "next observations": lambda e: {"next_obs": 10 * e + LEVELS[1:]},
}
STOPS = [0, 0, 0, 0, 1]


def side_by_side(*episodes):
    return [row for rows in zip(*episodes, strict=True) for row in rows]


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("in_one_file", [False, True])
def test_two_sessions_that_count_from_0_are_kept_apart(clock, in_one_file):
    parts = [episode(e, episode=e % 2, **CLOCKS[clock](e)) for e in range(4)]
    days = [parts[0] + parts[1], parts[2] + parts[3]]
    dataset = load(days[0] + days[1] if in_one_file else days)
    assert sorted(dataset.returns) == [5, 10, 15, 20]
    assert "id comes back in 2 places" in warned(dataset) and "line" in warned(dataset)


@pytest.mark.parametrize("clock", CLOCKS)
def test_shards_that_continue_an_episode_join(clock):
    rows = [row for e in range(3) for row in episode(e, episode=e, **CLOCKS[clock](e))]
    shards = [rows[:3], rows[3:7], rows[7:]]
    assert load(shards).fingerprint == load(rows).fingerprint
    assert load(shards, join=False).n_episodes == 5


@pytest.mark.parametrize("more", [{}, {"episode": 0}, {"step": range(5)}, {"terminated": 0}])
def test_a_file_ends_its_episode(more):
    assert counts(load([episode(e, **more) for e in range(3)])) == (3, 12, 10)


def test_joining_files_can_be_asked_for_and_one_episode_is_mentioned():
    dataset = load([episode(e) for e in range(3)], join=True)
    assert counts(dataset) == (1, 14, 30) and "read as one episode" in warned(dataset)


@given(st.permutations(range(15)), st.integers(1, 14), st.sampled_from(["step", "time"]))
def test_shuffling_rows_among_files_changes_nothing(order, split, name):
    times = range(5) if name == "step" else [f"2024-01-01 10:0{t}" for t in range(5)]
    rows = [row for e in range(3) for row in episode(e, episode=e, **{name: times})]
    mixed = [rows[index] for index in order]
    assert load([mixed[:split], mixed[split:]]).fingerprint == load(rows).fingerprint


@pytest.mark.parametrize("key", ["env_id", "agent_index", "trajectory_id"])
@pytest.mark.parametrize("more", [{}, {"step": range(5)}])
def test_episodes_that_ran_side_by_side(key, more):
    rows = side_by_side(*(episode(e, **{key: e}, terminated=STOPS, **more) for e in range(3)))
    assert load(rows).returns.tolist() == [5, 10, 15]


def test_an_ignored_id_is_asked_about_and_keys_may_be_compound():
    rows = [row for e in range(4) for row in episode(e, unit=e % 2, day=e // 2)]
    with pytest.raises(InputError, match='"unit" changes where the observation jumps'):
        load(rows, episode="day")
    dataset = load(rows, episode=["unit", "day"])
    assert dataset.returns.tolist() == [5, 15, 10, 20] and not warned(dataset)


def test_a_pause_is_named_and_max_gap_cuts_there():
    times = [[f"2026-0{month}-01 00:{5 * t:02}" for t in range(5)] for month in (1, 3)]
    rows = episode(0, timestamp=times[0]) + episode(1, timestamp=times[1])
    assert "58 days, 23:40:00, before log.csv, line 7" in " ".join(load(rows).notes)
    assert counts(load(rows)) == counts(load(rows, max_gap="10min")) == (2, 8, 7.5)
    assert load(rows, max_gap="60d").n_episodes == 1
    with pytest.raises(InputError, match="max_gap must be"):
        load(rows, max_gap="ten minutes")


def test_dates_cross_a_century_and_summer_time_and_an_impossible_one_is_refused():
    def levels(times):
        return load(episode(0, time=times)[::-1]).observations.ravel().tolist()

    in_order = LEVELS[:5].tolist()
    assert levels(["30/12/99", "31/12/99", "01/01/00", "02/01/00", "03/01/00"]) == in_order
    clocks = ["1:20 AM CDT", "1:50 AM CDT", "1:20 AM CST", "1:50 AM CST", "2:20 AM CST"]
    assert levels([f"06-Nov-22 {clock}" for clock in clocks]) == in_order
    with pytest.raises(InputError, match='"31/02/2024" is not a step number or a time'):
        levels([f"{day}/02/2024" for day in (26, 27, 28, 29, 31)])


def final(e, **more):
    return {"obs": 10 * e + LEVELS[5], "action": "", "reward": "", **more}


LAST_ROWS = {
    "blank": lambda e: [*episode(e, episode=e, terminal=STOPS), final(e, episode=e, terminal="")],
    "flag on it": lambda e: [*episode(e, terminal=0), final(e, terminal=1)],
    "no step": lambda e: [*episode(e, episode=e, t=range(5), terminal=STOPS), final(e, episode=e)],
    "RLDS": lambda e: [
        *episode(e, is_first=[1, 0, 0, 0, 0], is_last=0, is_terminal=0),
        final(e, action=0, reward=0, is_first=0, is_last=1, is_terminal=1),
    ],
    "reward on arrival": lambda e: [
        *episode(e, terminal=0, reward=["", *[e + 1] * 4]),
        final(e, reward=e + 1, terminal=1),
    ],
}


@pytest.mark.parametrize("way", LAST_ROWS)
def test_a_row_that_holds_only_the_last_observation(way):
    dataset = load([row for e in range(3) for row in LAST_ROWS[way](e)])
    assert counts(dataset) == (3, 15, 10) and dataset.terminated.all()
    assert dataset.observations[:6, 0].tolist() == LEVELS.tolist()


def test_is_last_alone_marks_a_step_and_a_lost_action_is_no_last_row():
    rows = [row for e in range(3) for row in episode(e, is_last=STOPS, terminal=STOPS)]
    assert counts(load(rows)) == (3, 15, 10)
    rows[-1]["action"] = ""
    with pytest.raises(InputError, match='line 16, column "action"'):
        load(rows)


def test_done_with_a_time_limit_is_a_truncation():
    rows = episode(0, done=STOPS, truncated=STOPS) + episode(1, done=STOPS, truncated=0)
    assert load(rows).terminated.tolist() == [False, True]


def test_one_step_decisions():
    rows = episode(0, timestamp="2024-01-01", visit=range(5))
    for dataset in (load(rows, one_step=True), load(rows, episode="visit")):
        assert counts(dataset) == (5, 5, 1) and dataset.terminated.all()


def test_an_unclosed_quote_does_not_swallow_rows(tmp_path):
    (tmp_path / "log.csv").write_text('obs,action,reward,note\n1,1,1,"5 in\n2,1,1,\n3,1,1,\n')
    with pytest.raises(InputError, match="line 2: a quote opens"):
        load("log.csv")


def test_episodes_know_when_they_began_unless_the_clock_restarts():
    def starts(times, **columns):
        rows = [row for e in range(3) for row in episode(e, episode=e, time=times(e))]
        return load(rows, **columns).select([2, 0, 1]).start_times

    def dates(e):
        return [f"2024-03-0{3 - e} 10:0{t}" for t in range(5)]

    assert starts(dates).astype("M8[m]").astype(str).tolist() == [
        f"2024-03-0{day}T10:00" for day in (1, 3, 2)
    ]
    assert starts(dates, one_step=True).argsort().tolist() == [1, 2, 0]
    assert starts(lambda e: np.arange(5) - 10 * e).tolist() == [-20, 0, -10]
    assert starts(lambda e: np.arange(5) + e / 100) is None
