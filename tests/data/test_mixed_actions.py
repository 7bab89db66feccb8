"""Reading actions that hold amounts and choices, from tables, spaces and Minari."""

import dataclasses

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tf_offrl
from tests.data import logs
from tests.tiny_agents import tiny
from tf_offrl import InputError, Limits
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.formats import minari_writer
from tf_offrl.data.statistics import describe_task
from tf_offrl.envs import matching, stepping
from tf_offrl.runs.sources import load_data

MODES = ["off", "heat", "cool", "off", "heat"]
NESTED = spaces.Dict(
    speed=spaces.Box(-2, 2, (2,)),
    gear=spaces.Discrete(3, start=1),
    order=spaces.Box(0, 9, (1,), np.int64),
)


def _load(action=("action", "mode"), reading=None, columns=None, **more):
    more = {"mode": MODES, "done": [0, 0, 0, 0, 1], **more}
    rows = [row for e in range(3) for row in logs.episode(e, **more)]
    return logs.load(rows, reading, action=action, **columns or {})


def test_text_or_a_switch_beside_an_amount_is_a_choice_and_whole_numbers_stay_whole():
    more = {"pump": [0, 1, 1, 0, 0], "order": [4, 0, 9, 2, 7]}
    dataset = _load(["action", "mode", "pump", "order"], **more)
    layout = dataset.action_layout
    assert layout.levels == ((), (0, 1, 2), (0, 1), ())
    assert layout.texts == ((), ("cool", "heat", "off"), (), ())
    assert layout.whole == (False, False, False, True)
    np.testing.assert_array_equal(dataset.actions[:2], [[0.25, 2, 0, 4], [0.5, 1, 1, 0]])
    assert "bounds" not in logs.warned(dataset)


def test_types_may_be_given_by_column():
    more = {"valve": [0.1, 0.3, 0.1, 0.9, 0.3], "pump": [0, 1, 1, 0, 0]}
    types = {"valve": "discrete", "pump": "continuous"}
    layout = _load(["valve", "pump"], columns={"action_type": types}, **more).action_layout
    assert (layout.levels, layout.whole) == (((0.1, 0.3, 0.9), ()), ())
    types = {"mode": "discrete", "pump": "discrete"}
    assert _load(["mode", "pump"], columns={"action_type": types}, **more).action_layout.discrete
    plain = _load(["action", "pump"], columns={"action_type": "continuous"}, **more)
    assert not plain.action_layout.mixed
    for types, message in (
        ({"pmup": "discrete"}, "'pmup', which is not in the action"),
        ({"pump": "switch"}, "action_type cannot be"),
        ({"mode": "continuous"}, '"off" is not a number'),
    ):
        with pytest.raises(InputError, match=message):
            _load(["action", "mode", "pump"], columns={"action_type": types}, **more)


def test_a_run_that_read_a_switch_as_an_amount_goes_on_doing_so():
    today = _load(["action", "pump"], pump=[0, 1, 1, 0, 0])
    earlier = dataclasses.replace(today.reading, action_kinds=(), repairs=())
    again = _load(reading=earlier, pump=[0, 1, 1, 0, 0])
    assert today.action_layout.mixed and not again.action_layout.mixed
    assert again.fingerprint == today.fingerprint


def test_other_data_gets_the_runs_numbers_for_its_labels():
    first = _load()
    task, reading = describe_task(first, tf_offrl.BC()), first.reading.for_other_data()
    fitted = matching.fit_to_task(_load(reading=reading, mode="off"), task)
    assert set(fitted.actions[:, 1]) == {2}
    with pytest.raises(InputError, match="never saw"):
        matching.fit_to_task(_load(reading=reading, mode="defrost"), task)


@pytest.mark.parametrize(
    "space",
    [
        NESTED,
        spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiDiscrete([2, 3]), NESTED]),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=4)]),
    ],
)
def test_a_nested_space_survives_arrays_and_minari(space):
    layout, env = ActionLayout.from_space(space), gymnasium.Env()
    assert ActionLayout.from_space(layout.to_space()) == layout
    env.action_space, _ = space, space.seed(0)
    drawn = [space.sample() for _ in range(6)]
    batch = gymnasium.vector.utils.create_empty_array(space, 6)
    batch = gymnasium.vector.utils.concatenate(space, drawn, batch)
    dataset = tf_offrl.Dataset.from_arrays(
        np.arange(6.0), batch, np.ones(6), np.arange(6) % 3 == 2, action_space=space
    )
    for row, expected in zip(layout.as_given(dataset.actions), drawn, strict=True):
        for found in (stepping.env_action(env, row), layout.nested(row)):
            np.testing.assert_array_equal(*(spaces.flatten(space, a) for a in (found, expected)))
    minari_writer.write(dataset, "nested-v0", "", overwrite=True)
    assert tf_offrl.load_dataset("nested-v0").fingerprint == dataset.fingerprint


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.filterwarnings("ignore")
def test_minaris_own_nested_actions_and_the_costs_among_its_infos(storage):
    actions = {"speed": np.ones((2, 2), "f4"), "gear": np.array([3, 1]), "order": np.c_[[4, 5]]}
    episode = EpisodeBuffer(
        observations=np.zeros((3, 1), "f4"),
        actions=actions,
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"cost": np.array([0.0, 7, 8])},
    )
    given = {"observation_space": spaces.Box(-1, 1), "action_space": NESTED}
    minari.create_dataset_from_buffers(f"{storage}-v0", [episode], data_format=storage, **given)
    limits = Limits(mean={"cost * gear": 30})
    dataset = load_data(Experiment(dataset=f"{storage}-v0", limits=limits))
    np.testing.assert_array_equal(dataset.actions, [[3, 4, 1, 1], [1, 5, 1, 1]])
    np.testing.assert_array_equal(dataset.extras["value:cost * gear"], [21, 8])


class _Strict(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,)), NESTED

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f4"), {}

    def step(self, action):
        assert action in NESTED
        return np.zeros(1, "f4"), float(action["gear"]), True, False, {}


def test_an_environment_with_a_dict_of_actions_is_explored_scored_and_played():
    gymnasium.register("Strict-v0", _Strict)
    online = tf_offrl.Online(warmup=30)
    run = tf_offrl.train_online(
        tiny(tf_offrl.TD3BC), "Strict-v0", "run", online, n_eval_episodes=1, jit_compile=False
    )
    assert run.evaluations and min(run.task.action_counts) > 0
    assert run.policy()(np.zeros(1)) in NESTED
