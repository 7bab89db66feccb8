"""Operational tables: frames, categories, missing readings, formulas, and their policies."""

import shutil

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from gymnasium import spaces

import tf_offrl as rl
from tests.data.logs import LEVELS, counts, episode, load, warned
from tests.support import PROJECT, close, real_file
from tf_offrl import InputError, TableColumns
from tf_offrl.data.formats import minari_writer
from tf_offrl.envs import matching

MODES = ["eco", "comfort", "eco", "off", "eco"]
PLANT = [row for e in range(3) for row in episode(e, episode=e, mode=MODES, zone=[3, 1, 2, 3, 1])]
COLUMNS = {"observation": ["obs", "mode", "zone"], "categorical": ["zone"]}
QUICK = {"n_eval_episodes": 0, "jit_compile": False}


def test_frames_give_the_files_dataset():
    frame, expected = pd.DataFrame(PLANT), load(PLANT, **COLUMNS)
    assert expected.observations[1].tolist() == [0.25, 1, 0, 0, 1, 0, 0]
    typed = frame.astype({"mode": "category", "zone": float}).set_index("episode")
    typed["unused"] = [object()] * 15
    columns = frame.to_dict("list")
    for source in (frame, typed, pl.DataFrame(columns).lazy(), pa.table(columns), columns):
        assert load(source, **COLUMNS).fingerprint == expected.fingerprint
    with pytest.raises(InputError, match="not int"):
        rl.load_dataset(3)


def test_categories_agree_across_files_and_survive_conversion():
    files = [episode(0, state_sex="F"), episode(1, state_sex="M")]
    dataset = load(files, observation=["obs", "state_*"])
    assert dataset.observation_layout.names == ("obs", "state_sex=F", "state_sex=M")
    minari_writer.write(dataset, "tests/categories-v0", "")
    assert rl.load_dataset("tests/categories-v0").observation_layout == dataset.observation_layout


@pytest.mark.parametrize("form", ["tensor([{}])", "[np.float32({})]", "array([{}], dtype=float32)"])
def test_printed_numbers_are_numbers(form):
    printed = [row | {"action": form.format(row["action"])} for row in PLANT]
    assert load(printed).fingerprint == load(PLANT).fingerprint


@pytest.mark.parametrize("names", ["state_x action reward state_x_next", "s a r sp", "s a r s'"])
def test_a_next_state_stays_out_of_the_observation(names):
    rows = episode(0, later=LEVELS[1:]) + episode(1, later=10 + LEVELS[1:])
    dataset = load([dict(zip(names.split(), row.values(), strict=True)) for row in rows])
    assert counts(dataset) == (2, 10, 7.5) and dataset.observation_layout.size == 1


def test_a_file_with_no_header(tmp_path):
    np.savetxt("log.csv", [list(row.values()) for row in episode(0)], delimiter=",")
    with pytest.raises(InputError, match="has no header"):
        load("log.csv")
    named = load("log.csv", observation=[0], action=[1], reward=2)
    assert named.fingerprint == load(episode(0)).fingerprint


def test_large_ids_stay_exact_and_merged_values_are_mentioned():
    ids = [100_000_001, 100_000_002, 100_000_003, 100_000_001, 0]
    assert load(episode(0, action=ids)).action_layout.values == tuple(ids[:3])
    huge = [2**60 + t for t in range(5)]
    assert load(episode(0, action=huge)).action_layout.labels == tuple(map(str, huge[:4]))
    assert "precision" in warned(load(episode(0, obs=range(1_700_000_000, 1_700_000_005))))


def test_readings_are_held_within_an_episode_only():
    rows = episode(0, episode=0, obs=[1, -999, "", 4, 5]) + episode(
        1, episode=1, obs=[-999, 2, 3, "Bad", 5]
    )
    with pytest.raises(InputError, match="line 3.*missing reading.*fill='hold'"):
        load(rows, missing=[-999, "Bad"])
    dataset = load(rows, missing=[-999, "Bad"], fill="hold")
    assert dataset.observations.ravel().tolist() == [1, 1, 1, 4, 5, 2, 3, 3, 5]
    assert "1 rows were dropped" in warned(dataset) and "line 7" in warned(dataset)
    with pytest.raises(InputError, match='"Bad" is not a number'):
        load(rows, missing=[-999], fill="hold")
    with pytest.raises(InputError, match=r"missing=\[-999\]"):
        load(episode(0, obs=[1, -999, 3, 4, 5]))


@pytest.mark.parametrize(
    ("formula", "rewards"),
    [
        ("-abs(next.obs - 1) - 2 * action", [-1.25, -1.25, 0, -1.75]),
        ("(mode == 'eco') - (1 < zone <= 2)", [1, 0, 0, 0]),
        ("reward if obs > 0 and not zone == 3 else min(`zone`, 2, 5) ** 2", [4, 1, 1, 4]),
        ("action - prev.action", [0, 0.25, -0.75, 1]),
    ],
)
def test_reward_formulas(formula, rewards):
    dataset = load(PLANT, reward_formula=formula)
    assert dataset.lengths.tolist() == [4] * 3
    close(dataset.rewards[:4], rewards)


@pytest.mark.parametrize(
    "formula",
    [
        *("open('log.csv')", "obs.tofile('written')", "obs.__class__", "[x for x in obs]"),
        *("9 ** 9 ** 9", "1 / (obs - obs)", "mode * 2", "abs(obs, obs)", "ops + 1", "obs +"),
    ],
)
def test_a_formula_is_only_arithmetic(formula, tmp_path):
    with pytest.raises(InputError, match="reward_formula"):
        load(PLANT, reward_formula=formula)
    assert not (tmp_path / "written").exists()


ALLOWED = [[0, 2], [1], [0, 1, 2], [2, 3], [0]]
FLAGS = [[int(choice in allowed) for choice in range(4)] for allowed in ALLOWED]
MASKS = {
    "flags": {"action_mask": FLAGS},
    "bits": {"action_mask": ["".join(map(str, flags)) for flags in FLAGS]},
    "columns": {f"action_mask_{i}": [flags[i] for flags in FLAGS] for i in range(4)},
    "lists": {"allowed_actions": ALLOWED},
    "separated": {"allowed_actions": ["|".join(map(str, allowed)) for allowed in ALLOWED]},
}


@pytest.mark.parametrize("way", MASKS)
def test_masks_and_propensities_in_tables(way):
    rows = episode(0, action=[2, 1, 0, 2, 0], action_prob=[0.5, 1, 0.25, 0.5, 1], **MASKS[way])
    for source in (rows, pd.DataFrame(rows)):
        dataset = load(source)
        np.testing.assert_equal(dataset.extras["action_mask"], FLAGS[:4])
        np.testing.assert_equal(dataset.extras["next_action_mask"], FLAGS[1:])
        assert dataset.extras["propensity"].tolist() == [0.5, 1, 0.25, 0.5]
    rows[1]["action"] = 0
    with pytest.raises(InputError, match="line 3: the action 0 was taken"):
        load(rows)
    assert "action_mask" not in load(rows, action_mask="").extras


def test_masks_may_name_labels():
    rows = episode(0, action="off", allowed_actions=["off;heat", "off", "off;cool", "off", "off"])
    dataset = load(rows)
    assert dataset.action_layout.labels == ("cool", "heat", "off")
    np.testing.assert_equal(dataset.extras["action_mask"][:3], [[0, 1, 1], [0, 0, 1], [1, 0, 1]])


def test_a_policy_takes_raw_columns_by_name():
    frame = pd.DataFrame(PLANT)
    columns = TableColumns(**COLUMNS, missing=[-999], fill="hold")
    settings = rl.BC(train_steps=2, actor_layers=(8,), batch_size=4)
    policy = rl.train(settings, frame, "run", columns=columns, **QUICK).policy()
    expected = policy(load(frame, **COLUMNS).observations)
    assert np.ptp(expected) > 0
    for given in (frame[frame.columns[::-1]], pl.DataFrame(PLANT), frame.to_dict("list")):
        close(policy(given), expected)
    row = {"zone": 1.0, "mode": "comfort", "obs": 0.25}
    for given in (row, frame.iloc[1], row | {"obs": -999, "mode": None}):
        close(policy(given), expected[1])
    policy.reset()
    for given, message in (
        (row | {"obs": -999}, '"obs" has no reading'),
        (row | {"mode": "turbo"}, "\"mode\" holds 'turbo', which training never saw"),
        ({"zone": 1, "mood": "eco", "obs": 0}, r"lacks the columns \['mode'\].*\['mood'\]"),
        (row | {"wind": 3}, r"has the columns \['wind'\], which the training data did not"),
    ):
        with pytest.raises(InputError, match=message):
            policy(given)
    fewer = load([row for row in PLANT if row["mode"] != "off"], **COLUMNS)
    fitted = matching.fit_to_task(fewer, rl.Run("run").task)
    assert fitted.observations[1].tolist() == [0.25, 1, 0, 0, 1, 0, 0]


def test_an_array_in_the_files_order_of_columns_is_noticed(capsys):
    frame = pd.DataFrame({"obs_room": [21, 22, 23], "obs_outside": [0, 5, 9], "action": [0, 1, 0]})
    run = rl.train(rl.BC(train_steps=2, actor_layers=(8,), batch_size=4), frame, "run", **QUICK)
    run.policy()([7, 22.5])
    assert "An array must hold" not in capsys.readouterr().err
    run.policy()([22, 5])
    assert "An array must hold obs_outside, obs_room, in that order" in capsys.readouterr().err


class Switches(gymnasium.Env):
    observation_space = spaces.Box(-99, 99, (1,))
    action_space = spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f4"), {}

    def step(self, action):
        assert action in self.action_space
        return np.zeros(1, "f4"), float(action[0] - action[1]), True, False, {}


def test_several_switches_are_one_choice(cli):
    gymnasium.register("Switches-v0", Switches)
    rows = episode(0, action_0=[1, 1, 0, 1, 1], action_1=[0, 0, 1, 0, 0], terminal=1)
    frame = pd.DataFrame(rows).drop(columns="action").assign(obs=0)
    assert "If they are switches" in " ".join(load(frame).notes)
    dataset = load(frame, action_type="discrete")
    assert dataset.actions.tolist() == [2, 2, 1, 2, 2]
    minari_writer.write(dataset, "tests/switches-v0", "")
    assert rl.load_dataset("tests/switches-v0").fingerprint == dataset.fingerprint
    settings = rl.BC(train_steps=40, actor_layers=(8,), batch_size=8, actor_learning_rate=0.05)
    run = rl.train(
        settings, frame, "run", env_name="Switches-v0", n_eval_episodes=1, jit_compile=False
    )
    assert run.policy()({"obs": 0}).tolist() == [1, 0] and run.evaluations[-1]["return_mean"] == 1
    spread = run.policy(policy="sample").distribution({"obs": [0, 0]})
    chances = spread.prob(np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]]))
    close(np.sum(chances, axis=0), [1, 1])
    assert np.argmax(chances, axis=0).tolist() == [2, 2] and spread.sample(3).shape == (3, 2, 2)
    assert spread.mode().numpy().tolist() == [[1, 0]] * 2
    cli("collect_data", "--root_dir=run", "--dataset_id=tests/tried-v0", "--n_steps=40")
    tried = rl.load_dataset("tests/tried-v0")
    close(tried.rewards, np.array([0, -1, 1, 0])[tried.actions])


def test_a_run_from_1_0_0_goes_on_reading_its_table_as_it_did(cli, tmp_path):
    shutil.copytree(PROJECT / "tests/stored/format_1/table", tmp_path, dirs_exist_ok=True)
    assert load("logs").n_episodes == 2 and "action_mask" in load("logs").extras
    for total in (6, 8):
        flags = ("--gin_file=run/config.gin", "--root_dir=run", f"--total_train_steps={total}")
        printed = cli("train_offline", *flags, "--dataset=logs")
        assert "Resuming" in printed.err and "Data: 1 episode," in printed.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "gin", "expected"),
    [("open_fdd/joined.csv", "air_handler", 0), ("open_bandit/bts_men.csv", "shop", 10_000)],
)
def test_public_logs_train_from_a_short_gin_file(cli, name, gin, expected):
    flags = (f"--dataset={real_file(name)}", f"--gin_file={PROJECT}/docs/examples/{gin}.gin")
    quick = ("--total_train_steps=2", "--gin_bindings=Experiment.jit_compile=False")
    assert f"{expected:,} transitions" in cli("train_offline", *flags, *quick, "--root_dir=run").err


def test_other_spellings_join_an_episode_and_are_mentioned_among_labels():
    rows = episode(0, episode=["run\u00a01", *["run 1"] * 4], action=["on", "\uff4f\uff4e", *"ooo"])
    dataset = load(rows)
    assert dataset.n_episodes == 1 and "were kept apart" in warned(dataset)
