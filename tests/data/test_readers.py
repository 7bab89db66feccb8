import json
import shutil

import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from tests.support import close, real_file, toy_dataset
from tf_offrl import Dataset, InputError, load_dataset
from tf_offrl.data.formats import minari_root, minari_writer


def make_log(seed, lengths, terminated):
    rng, n, last = np.random.default_rng(seed), sum(lengths), np.cumsum(lengths) - 1
    states = [rng.normal(size=(length + 1, 2)).astype("f4") for length in lengths]
    return {
        "observations": np.concatenate([rows[:-1] for rows in states]),
        "actions": rng.normal(size=(n, 2)).astype("f4"),
        "rewards": rng.normal(size=n).astype("f4"),
        "terminals": np.isin(np.arange(n), last[terminated]),
        "timeouts": np.isin(np.arange(n), last[~np.array(terminated)]),
        "next_observations": np.concatenate([rows[1:] for rows in states]),
    }


def write_hdf5(path, entries):
    with h5py.File(path, "w") as file:
        for name, value in entries.items():
            file[name] = value
    return path


def write_minari(folder, dataset, storage="hdf5", observation_space=None, **options):
    folder.mkdir()
    observation_space = observation_space or dataset.observation_layout.to_space()
    made = MinariStorage.new(
        folder / "data",
        observation_space,
        dataset.action_layout.to_space(),
        data_format=storage,
        **options,
    )
    made.update_episodes(minari_writer._episodes(dataset))
    return folder


def as_table(log, *, lists):
    columns = {}
    for name, values in log.items():
        if values.ndim == 1 or lists:
            columns[name] = values.tolist()
        else:
            columns |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
    return pa.table(columns)


def write_every_format(folder, log):
    yield write_hdf5(folder / "d4rl.hdf5", log)
    np.savez(folder / "log.npz", **log)
    pyarrow.parquet.write_table(as_table(log, lists=True), folder / "log.parquet")
    for suffix, separator in (("csv", ","), ("tsv", "\t")):
        pyarrow.csv.write_csv(
            as_table(log, lists=False),
            folder / f"log.{suffix}",
            pyarrow.csv.WriteOptions(delimiter=separator),
        )
    (folder / "log.jsonl").write_text(
        "\n".join(map(json.dumps, as_table(log, lists=True).to_pylist()))
    )
    yield from (folder / f"log.{suffix}" for suffix in ("npz", "parquet", "csv", "tsv", "jsonl"))
    for storage in ("hdf5", "arrow", "parquet"):
        yield write_minari(folder / storage, Dataset.from_arrays(**log), storage)


@given(
    st.integers(0, 999),
    st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4),
)
@settings(max_examples=8)
def test_every_format_gives_the_same_fingerprint(tmp_path_factory, seed, episodes):
    log, folder = (
        make_log(seed, *map(list, zip(*episodes, strict=True))),
        tmp_path_factory.mktemp("formats"),
    )
    stored = {
        "_s1": "observations",
        "_s2": "next_observations",
        "_a1": "actions",
        "_reward": "rewards",
    }
    brac = {key: np.concatenate([log[name]] * 2) for key, name in stored.items()}
    brac |= {"_discount": np.tile(1.0 - log["terminals"], 2), "_current_size": len(log["rewards"])}
    holder = tf.Module()
    for key, value in brac.items():
        setattr(holder, key, tf.Variable(value))
    prefix = tf.train.Checkpoint(data=holder).write(str(folder / "brac"))
    for path in (*write_every_format(folder, log), prefix):
        assert load_dataset(path).fingerprint == Dataset.from_arrays(**log).fingerprint, path


def test_mutated_files_load_or_give_a_clear_error(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    # HDF5's own library can loop for ever on flipped bytes, so those files are only cut short.
    for path in list(write_every_format(tmp_path, make_log(0, [5, 4], [True, False])))[:6]:
        original = path.read_bytes()
        for trial in range(60):
            mutated = bytearray(original)
            if trial % 3 == 0 or path.suffix == ".hdf5":
                del mutated[rng.integers(len(mutated)) :]
            else:
                for position in rng.integers(len(mutated), size=2):
                    mutated[position] = rng.integers(256)
            path.write_bytes(mutated)
            try:
                outcomes.add(bool(np.isfinite(load_dataset(path).observations).all()))
            except InputError as error:
                assert path.name in str(error)
                outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_both_d3rlpy_layouts(tmp_path):
    log = make_log(0, [4, 3], [True, False])
    del log["next_observations"]
    log["actions"] = np.array([0, 1, 1, 0, 1, 0, 0])
    expected, common = (
        Dataset.from_arrays(**log),
        {k: log[k] for k in ("observations", "actions", "rewards")},
    )
    first = {
        "terminals": [0, 0, 1, 1, 0, 0, 0],
        "episode_terminals": [0, 0, 0, 1, 0, 0, 1],
        "discrete_action": True,
    }
    second = {"num_episodes": 2, "version": "2.1", "terminated_0": True, "terminated_1": False}
    for index, rows in enumerate((slice(4), slice(4, 7))):
        second |= {
            f"{name}_{index}": values[rows].reshape(len(values[rows]), -1)
            for name, values in common.items()
        }
    for entries in (common | first, second):
        dataset = load_dataset(write_hdf5(tmp_path / "log.h5", entries))
        assert dataset.fingerprint == expected.fingerprint and dataset.action_layout.discrete


def test_an_environment_supplies_the_time_limit_and_the_bounds(tmp_path):
    log = {
        "observations": np.zeros((450, 3)),
        "actions": np.zeros((450, 1)),
        "rewards": np.ones((450, 1)),
        "terminals": np.zeros(450),
    }
    dataset = load_dataset(write_hdf5(tmp_path / "log.hdf5", log), env_name="Pendulum-v1")
    assert dataset.returns.tolist() == [200, 200, 50] and dataset.action_layout.high == (2,)


def test_a_small_file_that_declares_huge_arrays_is_refused(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name, width in (
            ("observations", 100),
            ("actions", 2),
            ("rewards", 1),
            ("terminals", 1),
        ):
            file.create_dataset(name, (10**11, width), "f4", chunks=(10, width))
    with pytest.raises(InputError, match="more than the limit"):
        load_dataset(tmp_path / "huge.hdf5")


@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_long_arrow_episodes_are_read_whole(tmp_path, storage):
    dataset = Dataset.from_arrays(**make_log(0, [40_000, 10, 10], [False] * 3))
    assert (
        load_dataset(write_minari(tmp_path / "long", dataset, storage)).fingerprint
        == dataset.fingerprint
    )


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_nested_observations_and_shifted_choices(tmp_path, storage):
    space = spaces.Dict(
        {
            "b": spaces.Box(-9, 9, (2,)),
            "a": spaces.Tuple([spaces.Discrete(2, start=4), spaces.Box(-9, 9, (1,))]),
        }
    )
    nested = {"b": np.arange(8).reshape(4, 2), "a": (np.array([4, 5, 5, 4]), np.ones((4, 1)))}
    dataset = Dataset.from_arrays(nested, [7, 8, 8, 7], np.ones(4), observation_space=space)
    loaded = load_dataset(write_minari(tmp_path / "nested", dataset, storage))
    close(loaded.observations[1], [0, 1, 1, 2, 3])
    assert loaded.fingerprint == dataset.fingerprint and loaded.action_layout.values == (7, 8)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_jpeg_frames_are_decoded(tmp_path, storage):
    frames = np.arange(0, 200, 50, dtype=np.uint8)[:, None, None] + np.zeros((4, 32, 32), np.uint8)
    dataset = Dataset.from_arrays(frames, [0, 1, 0, 1], np.ones(4))
    close(
        load_dataset(write_minari(tmp_path / "jpeg", dataset, storage)).observations,
        dataset.observations,
        0.02,
    )


def test_our_writer_keeps_frames_and_labels_exactly():
    frames = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    dataset = Dataset.from_arrays(frames, ["on", "off", "on", "on"], np.ones(4))
    minari_writer.write(dataset, "tests/frames-v0", "")
    loaded = load_dataset("tests/frames-v0")
    assert loaded.fingerprint == dataset.fingerprint and loaded.action_layout.labels == (
        "off",
        "on",
    )
    np.testing.assert_equal(minari.load_dataset("tests/frames-v0")[0].observations, frames)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (np.zeros((3, 2)), "has 3 rows, but 3 actions need 4"),
        (np.zeros((4, 5)), "rows of shape"),
        (np.full((4, 2), np.nan), "observations, episode 0, row 0"),
    ],
)
def test_what_minaris_writer_lets_through_is_caught(tmp_path, observations, message):
    box, flags = spaces.Box(-1, 1, (2,)), [False] * 3
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.zeros((3, 2)),
        rewards=[0.0] * 3,
        terminations=flags,
        truncations=flags,
    )
    MinariStorage.new(tmp_path / "data", box, box).update_episodes([episode])
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"total_steps": 37}, {"total_steps": 39}, {"total_episodes": 5}, {"total_steps": 10**13}],
)
def test_totals_are_checked_against_the_metadata(tmp_path, change):
    path = write_minari(tmp_path / "set", toy_dataset()) / "data" / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match="metadata.json|limit"):
        load_dataset(tmp_path / "set")


def test_a_missing_id_is_downloaded_and_a_failed_download_leaves_nothing(tmp_path, monkeypatch):
    remote = write_minari(tmp_path / "remote", toy_dataset())

    def download(dataset_id):
        shutil.copytree(remote, minari_root.folder_of(dataset_id))
        if dataset_id.endswith("v1"):
            raise ConnectionError("no route")

    monkeypatch.setattr(minari, "download_dataset", download)
    assert load_dataset("far/away-v0").n_episodes == 4
    with pytest.raises(InputError, match="could not be downloaded.*offline.*far/away-v0"):
        load_dataset("far/away-v1")
    assert not minari_root.folder_of("far/away-v1").exists()


@pytest.mark.parametrize(
    ("name", "n_episodes", "mean_return"),
    [
        ("d3rlpy/pendulum_random_v1.1.0.h5", 500, -1224),
        ("d3rlpy/pendulum_v1.1.0.h5", 500, -180),
        ("d3rlpy/cartpole_v1.1.0.h5", 1582, 63),
        ("minari/D4RL/door/human-v2", 25, 803),
        ("rllib/cartpole", 2, 105),
        ("d4rl/antmaze-umaze-v0.hdf5", 2, 0),
        ("d4rl/door-human-v1.hdf5", 2, 375),
        ("d4rl/halfcheetah_medium-v2.hdf5", 2, 4775),
        ("d4rl/hopper_medium-v2.hdf5", 2, 1439),
        ("d4rl/hopper_medium.hdf5", 2, 860),
        ("d4rl/hopper_medium_replay-v1.hdf5", 2, 24),
    ],
)
def test_public_files(name, n_episodes, mean_return):
    dataset = load_dataset(real_file(name))
    assert dataset.n_episodes == n_episodes and abs(dataset.returns.mean() - mean_return) < 1
