"""Logs whose values, and not their names, show how they must be read."""

import json

import numpy as np
import pandas as pd
import pytest

import tf_offrl as rl
from tests.data import logs

STEP = ["obs_0", "obs_1", "action", "reward"]
LENGTHS = (23, 41, 17, 35, 29, 52, 19, 33)
TIMES = pd.date_range("2024-03-15", periods=400, freq="5min")


def plant(lengths=LENGTHS, smooth=0.0, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for episode, length in enumerate(lengths):
        now, action = rng.normal(0, 3, 2), 0
        for step in range(length):
            action = smooth * action + rng.normal()
            later = now @ [[0.95, 0.1], [0, 0.9]] + [0.2 * action, 0] + rng.normal(0, 0.02, 2)
            rows.append([episode, step, *now, action, -abs(later[0]), *later, step == length - 1])
            now = later
    return pd.DataFrame(rows, columns=["episode", "step", *STEP, "next_0", "next_1", "end"])


def load(source, **settings):
    """Reads it twice, since a run must be able to replay what was decided."""
    if isinstance(source, pd.DataFrame):
        source.to_csv("log.csv", index=False)
        source = "log.csv"
    dataset = logs.load(source, **settings)
    assert logs.load(source, dataset.reading).fingerprint == dataset.fingerprint
    return dataset


LOG, RUN = plant(), plant([400])
FALLS = LOG.end & (LOG.episode % 2 == 0)
WHOLE = rl.load_dataset(LOG[STEP].assign(terminated=LOG.end)).fingerprint


@pytest.mark.parametrize("smooth", [0, 0.8])
def test_late_rows_keep_their_last_reward(smooth):
    log = plant(smooth=smooth)
    starts = log[log.step == 0].assign(step=-1, action=0, reward=0)
    late = pd.concat([starts, log.assign(obs_0=log.next_0, obs_1=log.next_1)])
    late = late.sort_values(["episode", "step"])
    dataset = load(late[STEP].assign(is_first=late.step < 0, is_last=late.end))
    assert np.allclose(dataset.actions[:, 0], log.action)
    assert np.allclose(dataset.rewards, log.reward)


def test_a_controller_that_starts_at_rest_is_not_shifted_unasked():
    rng, rows = np.random.default_rng(0), []
    for episode in range(10):
        levels, actions = [0.0, 0.0], [0.0] * 3
        for _ in range(100):
            actions.append(-levels[-1] - 3 * (levels[-1] - levels[-2]))
            rows.append({"episode": episode, "obs": levels[-1], "action": actions[-1], "reward": 0})
            levels.append(0.9 * levels[-1] + 0.1 * actions[-3] + rng.normal())
    with pytest.raises(rl.InputError, match="If the action answers that row, set it to 0"):
        load(pd.DataFrame(rows))


@pytest.mark.parametrize("filler", [-1, np.nan])
@pytest.mark.parametrize("is_left", [False, True])
def test_padding_of_any_value_on_either_side(filler, is_left):
    steps = np.full((8, 52, 5), float(filler))
    for episode, rows in LOG.groupby("episode"):
        steps[episode, 52 - len(rows) if is_left else 0 :][: len(rows)] = rows[[*STEP, "end"]]
    arrays = {"obs": steps[..., :2], "actions": steps[..., 2:3], "rewards": steps[..., 3]}
    np.savez("log.npz", **arrays, terminated=steps[..., 4] == 1)
    assert load("log.npz").fingerprint == WHOLE


@pytest.mark.parametrize("episodes", [0, slice(None)])
def test_one_more_observation_than_actions(episodes):
    steps = plant([31] * 4)[STEP].to_numpy().reshape(4, 31, 4)[episodes]
    np.savez("log.npz", obs=steps[..., :2], actions=steps[..., :-1, 2:3], rew=steps[..., :-1, 3])
    assert np.allclose(load("log.npz").observations, steps[..., :2].reshape(-1, 2))


def test_json_by_episode_and_by_column(tmp_path):
    lines = (json.dumps(rows[STEP].to_dict("list")) for _, rows in LOG.groupby("episode"))
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert (load("log.jsonl").lengths + 1).tolist() == list(LENGTHS)
    LOG[STEP].assign(terminated=LOG.end).to_json("log.json", double_precision=15)
    assert load("log.json").fingerprint == WHOLE


@pytest.mark.parametrize(
    "flags",
    [
        {"done": LOG.end, "mask": 1 - FALLS},
        {"terminals": LOG.end, "timeouts": LOG.end & ~FALLS},
        {"done": LOG.end, "truncated": np.where(LOG.end & ~FALLS, "True", "")},
    ],
)
def test_a_second_column_says_which_ends_are_terminations(flags):
    assert load(LOG[STEP].assign(**flags)).terminated.tolist() == [True, False] * 4


UNITS = plant([100] * 4)
UNITS[STEP[:2]] += 10 * UNITS[["episode"]].to_numpy()
TURNS = UNITS.sort_values("step", kind="stable")
DOUBTFUL = {
    '"alive" changes only': LOG[["episode", *STEP]].assign(alive=~FALLS),
    '"why" changes only': LOG[["episode", *STEP]].assign(
        why=np.select([FALLS, LOG.end], ["fell", "late"], "")
    ),
    "timeout='hit_time_limit'": LOG[STEP].assign(done=LOG.end, hit_time_limit=LOG.end & ~FALLS),
    '"fell" changes where': LOG[STEP].assign(fell=LOG.end),
    '"Anlage" changes where': UNITS[STEP].assign(time=TIMES, Anlage=UNITS.episode),
    "marks first rows": LOG[STEP].assign(done=LOG.end.shift(fill_value=False)),
    "share their times": TURNS[STEP].assign(time=TIMES[TURNS.step]),
    "take turns": TURNS[STEP],
    "sorted by episode, time": UNITS[["episode", *STEP]].assign(time=abs(RUN.action)),
    '"T" repeats or goes back': RUN[STEP].assign(T=UNITS.action.round(1)),
}


@pytest.mark.parametrize("message", DOUBTFUL)
def test_what_is_doubtful_is_asked_about(message):
    with pytest.raises(rl.InputError, match=message):
        load(DOUBTFUL[message])


def test_columns_that_only_describe_are_left_alone():
    assert load(LOG[STEP].assign(done=LOG.end, success=FALLS)).fingerprint == WHOLE
    assert load(LOG[["episode", *STEP]].assign(length=LOG.end * LOG.step)).n_episodes == 8
    by_day = RUN[STEP].assign(obs_1=RUN.step % 24, day=RUN.step // 24, due=TIMES[RUN.step % 3])
    assert load(by_day).n_episodes == 1


CLOCKS = {
    "Zeit": TIMES.strftime("%d.%m.%Y %H:%M"),
    "Date": pd.date_range("2024-01-15", periods=400, freq="B"),
    "elapsed": 5 * RUN.step,
    "timestamp": TIMES.strftime("%Y%m%d%H%M"),
    "time": (TIMES - TIMES[0]).astype(str),
    "t": 10 * RUN.step + np.random.default_rng(0).uniform(-2, 2, 400),
    "datetime": TIMES[0] + pd.to_timedelta(np.cumsum(np.where(RUN.step < 250, 1, 5)), "min"),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_cuts_at_a_lost_row_and_nowhere_else(name):
    log = RUN[STEP].assign(**{name: CLOCKS[name]}).drop(101)
    assert load(log).lengths.tolist() == [100, 297]


@pytest.mark.parametrize(("code", "count"), [(-200, 20), (4095, 10), (1e20, 120), (-9999, 240)])
def test_a_code_is_wild_however_often_it_comes(code, count):
    with pytest.raises(rl.InputError, match='line 2, column "obs_1".*keep_extremes'):
        load(RUN[STEP].assign(obs_1=RUN.obs_1.mask(RUN.step < count, code)))


@pytest.mark.parametrize(
    "values",
    [
        np.resize([49, 99, 199, 999], 400),
        RUN.reward + 1000 * RUN.end,
        RUN.action * np.where(RUN.step % 40 == 0, 300, 1e-7),
    ],
)
def test_prices_bonuses_and_contacts_are_not_wild(values):
    assert np.allclose(load(RUN[STEP].assign(reward=values, done=RUN.end)).rewards, values)


@pytest.mark.parametrize("name", ["log.csv.1", "_old.csv"])
def test_a_table_in_a_folder_is_not_passed_over(tmp_path, name):
    (tmp_path / "logs").mkdir()
    for file in ("log.csv", name):
        LOG[STEP].to_csv(tmp_path / "logs" / file)
    with pytest.raises(rl.InputError, match=f"{name} begins as log.csv does"):
        load(tmp_path / "logs")


@pytest.mark.parametrize("clock", [{"time": TIMES}, {"step": RUN.step, "episode": 0}])
def test_a_row_that_was_written_twice_counts_once(clock):
    log = RUN[STEP].assign(**clock)
    twice = log.iloc[np.sort([*range(len(log)), 7, 7, 90, len(log) - 1])]
    assert load(twice).fingerprint == load(log).fingerprint
