"""Other libraries' layouts, each written here as its makers describe it."""

import importlib.util
import json

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from tests.data.logs import LAST, LEVELS, arrays, counts, episode, load, warned
from tests.data.test_readers import write_hdf5, write_minari
from tests.support import real_file
from tf_offrl import Dataset, InputError
from tf_offrl.data.formats import minari_writer

LOG = arrays()
OBSERVATIONS, ACTIONS, REWARDS, FOLLOWING = LOG.values()
TERMINATED = Dataset.from_arrays(**LOG, terminals=LAST).fingerprint
WITH_LAST = np.insert(OBSERVATIONS, [5, 10, 15], FOLLOWING[LAST], axis=0)


def by_episode(array):
    return np.split(array, 3)


def side_by_side(array):
    return np.stack(by_episode(array), axis=1)


ARRAYS = {
    "other names": {"states": OBSERVATIONS, "acts": ACTIONS, "rewards": REWARDS, "dones": LAST},
    "episode ids": LOG | {"episode_id": np.arange(15) // 5, "terminations": LAST},
    "Stable-Baselines3": {k: side_by_side(v) for k, v in (LOG | {"dones": LAST}).items()},
    "imitation": {"obs": WITH_LAST, "acts": ACTIONS, "rews": REWARDS}
    | {"indices": [5, 10], "terminal": [True] * 3},
    "OGBench": LOG | {"terminals": LAST, "masks": ~LAST},
}


@pytest.mark.parametrize("layout", ARRAYS)
def test_npz_and_flat_hdf5_share_their_layouts(layout):
    np.savez("log.npz", **ARRAYS[layout])
    for path in ("log.npz", write_hdf5("log.h5", ARRAYS[layout])):
        assert load(path, scaled_actions=False).fingerprint == TERMINATED


def test_flat_hdf5_says_what_it_ignored_and_takes_a_mapping():
    path = write_hdf5(
        "log.h5", {"x": OBSERVATIONS, "u": ACTIONS, "rewards": REWARDS, "reset": LAST}
    )
    with pytest.raises(InputError, match='"reset" changes where the observation jumps'):
        load(path, observation="x", action="u")
    assert counts(load(path, observation="x", action="u", timeout="reset")) == (3, 12, 10)


def test_a_reset_is_not_a_next_observation():
    leaky = LOG | {"next_observations": np.append(OBSERVATIONS[1:], FOLLOWING[-1:], axis=0)}
    dataset = load(write_hdf5("log.h5", leaky | {"timeouts": LAST}))
    assert counts(dataset) == (3, 13, 10) and "That is a reset" in warned(dataset)


def test_a_replay_buffers_time_limits_and_unused_slots():
    stored = LOG | {"dones": LAST, "timeouts": np.arange(15) == 14}
    np.savez("log.npz", **{k: np.concatenate([v, 0 * v])[:, None] for k, v in stored.items()})
    dataset = load("log.npz", scaled_actions=False)
    assert counts(dataset) == (3, 15, 10) and dataset.terminated.tolist() == [True, True, False]


def test_ogbench_ends_a_task_only_by_its_masks():
    np.savez("log.npz", **LOG, terminals=LAST, masks=np.arange(15) != 2)
    dataset = load("log.npz")
    assert dataset.lengths.tolist() == [3, 2, 5, 5] and dataset.terminated.tolist() == [1, 0, 0, 0]
    np.savez("raw.npz", observations=OBSERVATIONS, actions=ACTIONS, terminals=LAST)
    raw = load("raw.npz")
    assert raw.lengths.tolist() == [4] * 3 and not raw.terminated.any() and not raw.has_rewards


def test_d3rlpy_files_with_early_rewards_or_whole_amounts():
    common = {"observations": OBSERVATIONS, "actions": ACTIONS, "rewards": 1.0 * LAST}
    early = load(write_hdf5("early.h5", common | {"terminals": LAST, "episode_terminals": LAST}))
    assert counts(early) == (3, 12, 1) and (early.actions[early.rewards == 1] == 0.75).all()
    prices = {"num_episodes": 1, "terminated_0": True, "actions_0": 100 + 4 * OBSERVATIONS}
    path = write_hdf5("prices.h5", prices | {"observations_0": OBSERVATIONS, "rewards_0": REWARDS})
    assert "read as choices" in " ".join(load(path).notes)
    assert load(path, action_type="continuous").action_layout.high == (185,)


def test_robomimic_has_one_episode_a_demo():
    columns = {
        "obs/x": OBSERVATIONS,
        "next_obs/x": FOLLOWING,
        "obs/y": ACTIONS,
        "next_obs/y": ACTIONS,
    }
    columns |= {"actions": ACTIONS, "rewards": REWARDS, "dones": np.arange(15) % 5 > 2}
    demos = {
        f"data/demo_{(2, 9, 10)[e]}/{name}": by_episode(values)[e]
        for name, values in columns.items()
        for e in range(3)
    }
    assert load(write_hdf5("demos.hdf5", demos), observation="x").fingerprint == TERMINATED


def test_lerobot_leaves_out_video(tmp_path):
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    (tmp_path / "meta").mkdir()
    features = {"observation.images.top": {"dtype": "video"}}
    (tmp_path / "meta/info.json").write_text(json.dumps({"features": features}))
    frames = {"observation.state": OBSERVATIONS.tolist(), "action": ACTIONS.tolist()}
    frames |= {"episode_index": np.arange(15) // 5, "frame_index": np.arange(15) % 5}
    frames |= {"next.reward": REWARDS, "next.done": np.arange(15) % 5 > 2}
    pyarrow.parquet.write_table(pa.table(frames), tmp_path / "data/chunk-000/file-000.parquet")
    dataset = load(tmp_path)
    assert dataset.fingerprint == TERMINATED and "observation.images.top" in dataset.notes[1]


def test_rllib_batches_are_read_unless_pickled(tmp_path):
    columns = {"obs": OBSERVATIONS, "new_obs": FOLLOWING, "actions": ACTIONS, "rewards": REWARDS}
    columns |= {"dones": LAST, "eps_id": np.arange(15) // 5}
    batches = [
        {"type": "SampleBatch"} | {name: values[rows].tolist() for name, values in columns.items()}
        for rows in (slice(1), slice(1, 8), slice(8, 15))
    ]
    (tmp_path / "out.json").write_text("\n".join(map(json.dumps, batches)))
    assert load("out.json", scaled_actions=False).fingerprint == TERMINATED
    (tmp_path / "out.json").write_text(json.dumps(batches[1] | {"obs": "BCJNGGhA"}))
    with pytest.raises(InputError, match="RLlib compressed the column obs with pickle"):
        load("out.json")
    with pytest.raises(InputError, match="RLlib compressed the column obs with pickle"):
        load(episode(0, obs="BCJNGGhA"))


def test_a_workbook_with_notes_a_title_and_totals():
    rows, book = episode(0, terminal=LAST[:5].tolist()), openpyxl.Workbook()
    book.active.append(["Notes on the state of the plant"])
    sheet = book.create_sheet("Log")
    for cells in (
        ["Heater"],
        [],
        list(rows[0]),
        *(list(r.values()) for r in rows),
        ["Total", 2, 5],
    ):
        sheet.append(cells)
    book.save("log.xlsx")
    assert load("log.xlsx").fingerprint == load(rows).fingerprint
    sheet["C5"] = "#DIV/0!"
    book.save("log.xlsx")
    with pytest.raises(InputError, match='sheet Log, row 5, column "reward"'):
        load("log.xlsx")


def rlds_steps(rewards):
    last = np.arange(18) % 6 == 5
    return {
        "observation": {"level": WITH_LAST, "task": ["fill"] * 18},
        "action": np.insert(ACTIONS, [5, 10, 15], np.nan if rewards is None else 0, axis=0),
        "reward": np.insert(REWARDS, [5, 10, 15], 0) if rewards is None else rewards,
        "is_first": np.roll(last, 1),
        "is_last": last,
        "is_terminal": last,
    }


def test_rlds_as_episodes_or_as_steps():
    steps = tf.data.Dataset.from_tensor_slices(rlds_steps(None))
    nested = steps.batch(6).map(lambda rows: {"steps": tf.data.Dataset.from_tensor_slices(rows)})
    for source in (steps, nested, steps.batch(6).map(lambda rows: {"steps": rows})):
        assert load(source).fingerprint == TERMINATED
    paid_at_the_end = tf.data.Dataset.from_tensor_slices(rlds_steps(1.0 * (np.arange(18) % 6 == 5)))
    assert counts(load(paid_at_the_end)) == (3, 18, 1)
    with pytest.raises(InputError, match="repeats for ever"):
        load(steps.repeat())


def test_an_rlds_folder_cannot_name_code(tmp_path):
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / "features.json").write_text('{"pythonClassName": "mine.Feature"}')
    with pytest.raises(InputError, match="names code to import"):
        load(tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs rlds")
def test_a_prepared_rlds_folder():
    dataset = load(real_file("rlds/bridge"), observation="state")
    assert dataset.observation_layout.shape == (7,) and dataset.action_layout.size == 8


def write_episodes(folder, observations, space, actions=None, storage="hdf5", infos=None):
    flags = {"terminations": LAST[:5], "truncations": [False] * 5}
    episodes = [
        EpisodeBuffer(
            observations=o, actions=np.zeros(5, int), rewards=[2.0] * 5, infos=infos, **flags
        )
        for o in observations
    ]
    made = MinariStorage.new(
        folder / "data", space, actions or spaces.Discrete(3), data_format=storage
    )
    made.update_episodes(episodes)
    return folder


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_text_is_left_out_and_its_infos_are_read(tmp_path, storage):
    space = spaces.Dict({"level": spaces.Box(-9, 9, (1,)), "mission": spaces.Text(9)})
    observed = {"level": LEVELS[:, None].astype("f4"), "mission": ["go"] * 6}
    masks = np.array([[1, t % 2, 1] for t in range(6)], "i1")
    infos = {"action_mask": masks, "action_prob": np.arange(6) / 8}
    dataset = load(write_episodes(tmp_path, [observed] * 2, space, None, storage, infos))
    assert "text was left out: mission" in warned(dataset)
    np.testing.assert_equal(dataset.extras["next_action_mask"][:5], masks[1:])
    np.testing.assert_equal(dataset.extras["propensity"][:5], np.arange(1, 6) / 8)
    minari_writer.write(dataset, f"tests/infos_{storage}-v0", "")
    np.testing.assert_equal(dict(load(f"tests/infos_{storage}-v0").extras), dict(dataset.extras))
    assert not load(tmp_path, action_mask="", propensity="").extras


def test_a_short_minari_episode_can_be_dropped_or_kept(tmp_path):
    write_episodes(tmp_path, [LEVELS[:, None], LEVELS[:5, None]], spaces.Box(-9, 9, (1,)))
    with pytest.raises(InputError, match="episode 1.*last_row='step'.*on_bad_rows='drop'"):
        load(tmp_path)
    assert counts(load(tmp_path, on_bad_rows="drop")) == (1, 5, 10)
    assert counts(load(tmp_path, last_row="step")) == (2, 10, 10)


def test_minari_0_4_and_an_evaluation_environment_that_differs(tmp_path):
    folder = write_minari(tmp_path / "old", Dataset.from_arrays(**LOG, terminals=LAST)) / "data"
    spec = {"id": "Pendulum-v1", "autoreset": False, "kwargs": {"g": 10}}
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads((folder / "metadata.json").read_text()))
        file.attrs.update(
            env_spec=json.dumps(spec), eval_env_spec=json.dumps(spec | {"kwargs": {}})
        )
    (folder / "metadata.json").unlink()
    dataset = load(folder.parent)
    assert dataset.fingerprint == TERMINATED and "autoreset" not in dataset.env_spec
    assert "differ from those that the data was logged with: g" in warned(dataset)


def test_limits_are_refused_before_anything_is_read(tmp_path):
    write_episodes(tmp_path, [LEVELS[:, None]], spaces.Box(-9, 9, (1,)), spaces.Discrete(10**9))
    with pytest.raises(InputError, match="limit is 10,000"):
        load(tmp_path)
    with h5py.File("wide.h5", "w") as file:
        file.update(observations=np.zeros((1000, 2)), rewards=np.zeros(1000))
        file.create_dataset("actions", (1000, 10**7), "i8", chunks=(1, 1000))
    with pytest.raises(InputError, match="over the limit of 20,000"):
        load("wide.h5")
    with h5py.File("long.h5", "w") as file:
        for name in ("obs/x", "actions"):
            file.create_dataset(f"data/demo_0/{name}", (2**30 + 1, 1), "f4", chunks=True)
    with pytest.raises(InputError, match="more than the limit of 1,073,741,824"):
        load("long.h5")
    row = {f"obs_{index}": 0 for index in range(20_001)}
    (tmp_path / "wide.jsonl").write_text(json.dumps(row))
    for source in ([row], "wide.jsonl", row):
        with pytest.raises(InputError, match="20,001 columns"):
            load(source)


def test_far_apart_choices_survive_conversion():
    dataset = load(episode(0, action=[0, 5, 10**9, 0, 5]))
    minari_writer.write(dataset, "tests/ids-v0", "")
    assert load("tests/ids-v0").action_layout.values == (0, 5, 10**9)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rllib/cartpole_batches.json", (3, 102, 34)),
        ("coach/acrobot_dataset.csv", (30, 9804, -326.2333)),
        ("imitation/pendulum.npz", (56, 11_200, -189.4005)),
        ("robomimic/lift_low_dim.hdf5", (2, 117, 5)),
    ],
)
def test_public_files(name, expected):
    assert counts(load(real_file(name))) == expected
