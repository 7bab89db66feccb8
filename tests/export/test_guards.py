"""What an export does with bad input, and how a program with no TensorFlow calls it."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import tf_offrl as rl
from tests.export.support import caller
from tests.export.test_tf_agents import needs_tf_agents
from tests.support import KEY, PROJECT, close, set_up, toy_dataset
from tests.tiny_agents import case
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import tflite
from tf_offrl.export.guards import Guarded
from tf_offrl.export.probes import probe_observations

TINY = {"train_steps": 2, "actor_layers": (8,), "batch_size": 8, "normalize_observations": True}
CELSIUS = np.linspace(16, 26, 40)
ROOM = pd.DataFrame({"room": CELSIUS, "mode": ["day", "night"] * 20, "terminal": 1})
COLUMNS = {"observation": ["room", "mode"], "missing": [-999]}


def trained(folder, action, **changes):
    columns = rl.TableColumns(**COLUMNS, action=list(action))
    settings = rl.BC(**TINY | changes)
    return rl.train(settings, ROOM.assign(**action), folder, columns=columns, jit_compile=False)


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("heater"), {"power": (26 - CELSIUS) ** 2})


@pytest.mark.parametrize(
    "kind",
    [
        "saved_model",
        "onnx",
        "tflite",
        pytest.param("tf_agents", marks=[needs_tf_agents, pytest.mark.slow]),
    ],
)
def test_dead_sensors_and_wrong_units_are_flagged(cli, heater, kind):
    cli("export_policy", f"--root_dir={heater.root_dir}", f"--format={kind}", "--output=1")
    good, bad = [[21, 1, 0], [26.3, 0, 1], [69.8, 1, 0]], [np.nan, np.inf, -np.inf, -999]
    unseen = [[21, 0, 0], [21, 1, 1], [21, 0.5, 0.5]]
    found = caller(kind, "1")(observation=np.float32([*good, *([v, 1, 0] for v in bad), *unseen]))
    assert found["valid"].tolist() == [True] * 3 + [False] * 7
    assert found["in_range"].tolist() == [True] * 2 + [False] * 8
    close(found["action"][:3], heater.policy()(good), 1e-3)
    close(found["action"][3:], np.full((7, 1), np.mean((26 - CELSIUS) ** 2)), 1e-3)
    assert next(iter(found)) == "action"
    for shape in ((1, 1), (3, 1), (3,), (1, 6)):  # None may be broadcast, or cut into rows.
        with pytest.raises(Exception, match="(?i)shape|dimension|dims|rank|spec"):
            caller(kind, "1")(observation=np.ones(shape, np.float32))
    if kind == "tflite":
        first = tflite.open_interpreter(Path("1")).get_output_details()[0]
        assert first["dtype"] == np.float32 and first["name"].endswith(":0")


def test_a_limit_on_change_holds_on_the_way_to_the_fallback_too(cli, heater):
    flags = (f"--root_dir={heater.root_dir}", "--format=onnx", "--output=policy.onnx")
    cli("export_policy", *flags, "--max_change=5", "--fallback=0")
    wanted, rooms = heater.policy()([21, 1, 0])[0], [21, 21, 21, np.nan, 21]
    found = caller("onnx", "policy.onnx")(
        observation=np.float32([[room, 1, 0] for room in rooms]),
        previous_action=np.float32([[wanted - 20], [wanted + 20], [wanted + 1], [80], [np.nan]]),
    )
    close(found["action"][:, 0], [wanted - 15, wanted + 15, wanted, 75, 0], 1e-3)
    assert found["valid"].tolist() == [True] * 3 + [False] * 2
    wild = np.float32([[-999], [65535], [106], [104], [-4]])  # The bounds are 0 and 100.
    found = caller("onnx", "policy.onnx")(
        observation=np.float32([[21, 1, 0]] * 5), previous_action=wild
    )
    close(found["action"][:, 0], [0, 0, 0, 99, 1], 1e-3)
    assert found["valid"].tolist() == found["in_range"].tolist() == [False] * 3 + [True] * 2
    about = json.loads(Path("policy.onnx.json").read_text())
    assert about["ranges"]["low"] == [16, 0, 0] and about["action"]["max_change"] == [5]
    for wrong in ("--max_change=0", "--max_change=1,2", "--max_change=nan", "--fallback=off"):
        assert wrong[:10] in cli("export_policy", *flags, "--overwrite", wrong, status=2).err


def test_the_manuals_program_needs_no_tensorflow(cli, tmp_path):
    run = trained(tmp_path / "run", {"valve": np.where(CELSIUS < 19, "heat", "off")})
    cli("export_policy", "--root_dir=run", "--format=onnx", "--output=policy.onnx")
    program = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/export.md").read_text(), re.S)[0]
    rows = [{"mode": "night", "room": room} for room in (16, 25, None)] + [
        {"mode": "?", "room": 20}
    ]
    script = f"""import sys; sys.modules.update(tensorflow=None, keras=None, tf_offrl=None)
{program}
import json
print(json.dumps([[s.action, s.valid, s.in_range] for s in map(policy.act, {rows})]))"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    policy = run.policy()
    expected = [[{"valve": policy.action_labels[policy(row)]}, True, True] for row in rows[:2]]
    assert json.loads(printed.stdout) == expected + [[{"valve": "off"}, False, False]] * 2
    assert len([line for line in program.splitlines() if line]) <= 10


def guard(settings, dataset, **options):
    setup = set_up(settings, dataset)
    return Guarded(UserPolicy(setup.agent, setup.task), **options)


def test_a_forbidden_choice_is_never_the_fallback_and_an_empty_mask_is_not_valid():
    guarded = guard(rl.BC(**TINY), toy_dataset(discrete=True, masks=True))
    task = dataclasses.replace(guarded.task, action_counts=(1, 5, 3))
    guarded.user_policy.task, values = task, task.actions.values
    seen = probe_observations(task, 5)[0]
    seen[:2] = np.nan
    masks = np.float32([[1, 1, 1], [1, 0, 1], [0, 0, 0], [1, np.nan, 0], [1, 0, 0]])
    for fallback, expected in (((), [1, 2, 1, 1, 0]), ((values[0],), [0] * 5)):
        step = Guarded(guarded.user_policy, fallback=fallback).step
        found = step([tf.constant(seen), tf.constant(masks)], {}, KEY)[0]
        assert found["action"].numpy().tolist() == [values[index] for index in expected]
        assert found["valid"].numpy().tolist() == [False] * 4 + [True]
    with pytest.raises(rl.InputError, match="these are choices"):
        Guarded(guarded.user_policy, max_change=[1])


def test_a_history_skips_bad_steps_and_holds_the_action_that_was_taken():
    settings = rl.BC(**TINY, frame_stack=2, stack_actions=True)
    guarded = guard(settings, toy_dataset(), max_change=[1e-6])
    layout, (seen,) = guarded.task.actions, probe_observations(guarded.task, 2)
    seen[1, 0] = np.nan
    parts = [tf.constant(seen), tf.constant([layout.high] * 2, tf.float32)]
    state = guarded.step(parts, guarded.initial_state(2), KEY)[1]
    assert state["started"].numpy().tolist() == [1, 0] and np.isfinite(state["frames"]).all()
    close(state["past_actions"], [[1] * layout.size, [0] * layout.size], 1e-4)


@pytest.mark.parametrize("kind", ["saved_model", "onnx", "tflite"])
def test_a_wild_reading_is_flagged_for_as_long_as_the_history_holds_it(cli, tmp_path, kind):
    log = pd.DataFrame({"obs": CELSIUS, "action": 26 - CELSIUS, "episode": 0})
    run = rl.train(rl.BC(**TINY, frame_stack=3), log, "run", jit_compile=False)
    cli("export_policy", "--root_dir=run", f"--format={kind}", "--output=out")
    about = json.loads(Path("out/policy.json" if kind == "saved_model" else "out.json").read_text())
    call, state = caller(kind, "out"), np.zeros((2, *about["inputs"]["policy_state"]["shape"]), "f")
    policy, flags, same = run.policy(), [], []
    for reading in (20, 500, 20, np.nan, 20, 20, 20):  # A bad row leaves the history as it is.
        seen = np.float32([[reading], [20]])
        found = call(observation=seen, policy_state=state)
        state = found["next_policy_state"]
        flags.append(found["in_range"].tolist())
        if found["valid"].all():
            close(found["action"], policy(seen), 1e-3)
            same.append(bool(np.ptp(found["action"]) < 1e-5))
    assert flags == [[flag, True] for flag in (True, False, False, False, False, True, True)]
    assert same == [True, False, False, False, True, True]
    with pytest.raises(Exception, match="(?i)shape|dim"):
        call(observation=seen, policy_state=state[:, :1])


def test_a_context_holds_a_wild_reading_for_its_length_and_a_wild_reward_for_good():
    guarded = guard(*case("decision_transformer")[:2])
    length = guarded.user_policy.memory + 1
    usual, state, flags = probe_observations(guarded.task, 1)[0], guarded.initial_state(2), []
    step = tf.function(lambda parts, state: guarded.step(parts, state, KEY), autograph=False)
    for t in range(length + 2):
        seen = np.concatenate([usual + 1e3 * (t == 1), usual])
        found, state = step([tf.constant(seen), tf.constant([0, 1e6 * (t == 1)])], state)
        flags.append(found["in_range"].numpy().tolist())
    assert length == case("decision_transformer")[0].context_length
    assert flags == [[True, True], *[[False, False]] * length, [True, False]]


def test_a_version_for_tensorflow_serving_takes_rows_as_the_server_feeds_them(cli, heater):
    """The server runs a signature's tensors in a session, which checks no input's shape."""
    flags = (f"--root_dir={heater.root_dir}", "--output=models/plant/1", "--max_change=100")
    cli("export_policy", *flags)
    assert [path.name for path in Path("models/plant").iterdir()] == ["1"]
    expected = heater.policy()([[21, 1, 0]])
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        model = tf.compat.v1.saved_model.load(session, ["serve"], "models/plant/1")
        signature = model.signature_def["serving_default"]
        feeds = [signature.inputs[name].name for name in ("observation", "previous_action")]
        wanted = CallableOptions(feed=feeds, fetch=[signature.outputs["action"].name])
        serve = session._make_callable_from_options(wanted)  # `run` would check them in Python.
        close(serve(np.float32([[21, 1, 0]]), np.float32([[50]]))[0], expected, 1e-3)
        for too_few in (([[21, 1, 0]] * 2, [[50]]), ([[21]], [[50]])):
            with pytest.raises(tf.errors.InvalidArgumentError):
                serve(*map(np.float32, too_few))
