import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tf_offrl.core.devices import compiled
from tf_offrl.core.task import Task
from tf_offrl.data.formats import minari_writer
from tf_offrl.envs import recording
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.sampling.replay import ReplayBuffer, saved_episodes
from tf_offrl.sampling.store import Store

N = 12


def scenes(names):
    rng = np.random.default_rng(0)
    shapes = {"arm": (3,), "camera": (9, 9, 3), "grip": (1,), "wrist": (8, 8, 1)}
    seen = {
        name: rng.integers(0, 256, (N, *shape), "u1")
        if len(shape) > 1
        else rng.normal(size=(N, *shape)).astype("f4")
        for name, shape in shapes.items()
        if name in names.split()
    }
    ends = np.arange(N) % 4 == 3
    dataset = rl.Dataset.from_arrays(seen, rng.uniform(-1, 1, N), rng.random(N), ends)
    flat = np.hstack([part.reshape(N, -1) for part in seen.values()], dtype="f4")
    return dataset, flat[np.minimum(np.arange(15) % 5, 3) + np.arange(15) // 5 * 4]


@pytest.mark.parametrize("names", ["arm camera grip wrist", "camera wrist"])
def test_pixels_take_a_byte_and_read_as_the_plain_rows(names):
    dataset, flat = scenes(names)
    rows, layout = dataset.observations, dataset.observation_layout
    assert rows.nbytes == 15 * (9 * 9 * 3 + 8 * 8 + 16 * ("arm" in names))
    for key in (3, slice(2, 9), np.array([[1, 2], [7, 0]]), np.s_[:, ~layout.pixels], np.s_[2, 1]):
        np.testing.assert_array_equal(rows[key], flat[key])
    np.testing.assert_array_equal(dataset.select([2]).observations, flat[10:])
    assert dataclasses.replace(dataset, observations=flat).fingerprint == dataset.fingerprint
    store = Store.of(dataset, Task(layout, dataset.action_layout))
    np.testing.assert_array_equal(compiled(store.observation)(tf.range(15)), flat)


class Scene(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(
        arm=gymnasium.spaces.Box(0, 1, (1,)), camera=gymnasium.spaces.Box(0, 255, (8, 8, 1), "u1")
    )

    def reset(self, *, seed=None, options=None):
        return self.step(None)[0], {}

    def step(self, action):
        return {"arm": np.float32([0.25]), "camera": np.full((8, 8, 1), 200, "u1")}, 0, 0, 0, {}


def test_a_recording_holds_pixels_as_bytes():
    spec = gymnasium.envs.registration.EnvSpec("Scene-v0", f"{__name__}:Scene", max_episode_steps=4)
    still = recording.Share("still", 8, lambda seed: lambda parts, step: 0 * parts[0])
    rows = recording.record(EnvRecipe(spec.to_json()), [still], seed=0, n_envs=2)[0].observations
    assert rows.nbytes == 10 * (4 + 64)
    np.testing.assert_array_equal(rows[:], [[0.25] + [200] * 64] * 10)


def test_a_buffer_that_was_saved_with_float_pixels_is_restored():
    dataset, flat = scenes("arm camera")
    task = Task(dataset.observation_layout, dataset.action_layout)
    buffer = ReplayBuffer(task, 10, dataset)
    buffer.add(flat[1], np.zeros(1), 0.0, flat[2], age=0, terminated=True)
    saved, flat = buffer.snapshot(), np.vstack([flat, flat[1:3]])
    assert saved["replay/observations"].dtype == np.uint8
    for snapshot in (saved, saved | {"replay/observations": flat}):
        (restored := ReplayBuffer(task, 10, dataset)).restore(snapshot)
        np.testing.assert_array_equal(restored.observation(tf.range(17)), flat)
        plain = {name.removeprefix("replay/"): value for name, value in snapshot.items()}
        np.testing.assert_array_equal(saved_episodes(plain, task).observations, flat)


@pytest.mark.parametrize("streaming", [False, True])
def test_they_are_saved_trained_on_and_predicted(streaming):
    dataset, _ = scenes("arm camera")
    folder = minari_writer.write(dataset, "tests/packed-v0", "", overwrite=True)
    assert rl.load_dataset(folder).fingerprint == dataset.fingerprint
    agent = rl.BC(train_steps=2, batch_size=4, frame_stack=2)
    run = rl.train(agent, folder, "run", jit_compile=False, streaming=streaming)
    assert rl.predict(run, folder, "out.csv")["valid"] == 1
