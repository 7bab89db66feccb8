import dataclasses
import json

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import tf_offrl as rl
from tests.support import close, real_file
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.formats import minari_writer
from tf_offrl.envs import recording
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.rollouts import normalized_score


@pytest.mark.parametrize("robot", ["Hopper", "HalfCheetah", "Walker2d"])
def test_d4rl_physics_replays_d4rls_logs(robot):
    pytest.importorskip("mujoco")
    with h5py.File(real_file(f"d4rl/{robot.lower()}_medium-v2.hdf5")) as file:
        log = [
            file[key][:900] for key in ("infos/qpos", "infos/qvel", "actions", "next_observations")
        ]

    def median_error(env_name):
        env, errors = EnvRecipe.named(env_name).make().unwrapped, []
        for position, velocity, action, expected in zip(*log, strict=True):
            if robot == "HalfCheetah" or np.abs(velocity).max() < 10:
                env.set_state(position, velocity)
                errors.append(np.abs(env.step(action)[0] - expected).max())
        return np.median(errors)

    assert median_error(f"tf_offrl/D4RL{robot}-v0") < 1e-4 < median_error(f"{robot}-v5")


def test_walker_has_cylinder_masses_and_d4rls_friction():
    pytest.importorskip("mujoco")
    recipe = EnvRecipe.named("tf_offrl/D4RLWalker2d-v0")
    model = recipe.make().unwrapped.model
    radius, half_length = model.geom_size[1:, :2].T
    close(model.body_mass[1:], 1000 * np.pi * radius**2 * (2 * half_length + radius))
    close(model.geom_friction[[4, 7], 0], [0.9, 1.9])
    close(normalized_score(4592.3, recipe.reference_scores), 100)


def test_a_d4rl_file_in_a_stock_environment_suggests_ours():
    pytest.importorskip("mujoco")
    dataset = rl.load_dataset(real_file("d4rl/hopper_medium-v2.hdf5"), env_name="Hopper-v5")
    assert (
        "tf_offrl/D4RLHopper-v0" in dataset.reader_warnings[0] and dataset.reference_scores is None
    )


@pytest.mark.parametrize(
    "change",
    [
        {"entry_point": "planted:Env"},
        {"entry_point": None, "id": "planted:Env-v0"},
        {"additional_wrappers": [{"name": "W", "entry_point": "planted:Env", "kwargs": {}}]},
    ],
)
def test_code_that_a_dataset_names_runs_only_with_consent(cli, tmp_path, monkeypatch, change):
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()\nraise ImportError('planted')\n")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.dumps(json.loads(gymnasium.spec("Pendulum-v1").to_json()) | change)
    dataset = dataclasses.replace(rl.load_dataset("example/pendulum").subsample(200), env_spec=spec)
    minari_writer.write(dataset, "tests/planted-v0", "", overwrite=True)
    command = [
        "train_offline",
        "--gin_file=quick/bc.gin",
        "--dataset=tests/planted-v0",
        "--total_train_steps=1",
    ]
    assert "--trust_env_code" in cli(*command, status=2).err
    assert not (tmp_path / "ran").exists()
    with pytest.raises(rl.InputError, match="planted"):
        EnvRecipe.stored(spec, "the data", trusted=True).make()
    assert (tmp_path / "ran").exists()


def test_noise_mixes():
    layout, batch = ActionLayout((1,), (-2,), (2,)), [np.zeros((20_000, 1))]

    def constant(seed):
        return lambda parts, step: np.full((20_000, 1), 0.5, np.float32)

    close(
        (recording.with_random_actions(constant, layout, 0.3)(0)(batch, 0) != 0.5).mean(), 0.3, 0.01
    )
    close(recording.with_gaussian_noise(constant, layout, 0.1)(0)(batch, 0).std(), 0.1, 0.002)
    close(recording.with_gaussian_noise(constant, layout, 9)(0)(batch, 0).max(), 1.999)


def test_an_environment_whose_own_code_fails_is_one_message(cli, monkeypatch):
    def broken():
        raise AssertionError

    monkeypatch.setitem(gymnasium.registry, "Broken-v0", EnvSpec("Broken-v0", broken))
    printed = cli("inspect_data", "--dataset=example/pendulum", "--env_name=Broken-v0", status=2)
    assert "Cannot make the environment Broken-v0: AssertionError (at " in printed.err


def test_the_kitchen_is_made_or_names_the_mujoco_that_it_needs():
    pytest.importorskip("gymnasium_robotics")
    try:
        assert EnvRecipe.named("FrankaKitchen-v1").step_limit
    except rl.InputError as error:
        assert "pip install 'mujoco<3.12'" in str(error)
