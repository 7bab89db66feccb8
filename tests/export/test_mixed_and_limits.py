"""Mixed actions and limits, from a table to each export."""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
import tensorflow as tf

import tf_offrl
from tests.data import logs
from tests.export.support import caller, check_export
from tests.support import KEY, set_up
from tests.tiny_agents import CASES, tiny
from tf_offrl import InputError, Limits, TableColumns
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import onnx, saved_model, tflite
from tf_offrl.export.guards import Guarded
from tf_offrl.export.probes import probe_observations
from tf_offrl.workflows.export_policy import export
from tf_offrl.workflows.predict.shadow_mode import predict

COLUMNS = TableColumns(observation=["level", "heat"], action=["flow", "mode", "valve", "order"])
COLUMNS = TableColumns(**COLUMNS.changed(), action_type={"valve": "discrete"}, join=True)
LIMITS = Limits(
    never=["next.heat >= 80", "mode != 'boost' and level < 0.1", "jacket > 99"], mean={"flow": 50}
)


def _write(path, modes=("boost", "idle", "off", "off")):
    rng = np.random.default_rng(0)
    rows = [
        {
            **{name: rng.uniform(0, 1) for name in ("level", "jacket", "reward")},
            "heat": rng.uniform(60, 79),
            "flow": rng.uniform(1, 3),
            "mode": modes[step % 4],
            "valve": (0.1, 0.3, 0.9, 0.9)[step % 4],
            "order": rng.integers(0, 20),
            "done": int(step % 4 == 3),
        }
        for step in range(48)
    ]
    return logs.write(path, rows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    agent = tiny(tf_offrl.BC, frame_stack=2, stack_actions=True)
    options = {"columns": COLUMNS, "limits": LIMITS, "jit_compile": False}
    return tf_offrl.train(agent, _write(folder / "log.csv"), folder / "run", **options)


def _require_possible(actions):
    assert np.isin(actions[:, 1], [0, 1, 2]).all() and (actions[:, 3] % 1 == 0).all()
    assert np.isin(actions[:, 2], np.float32([0.1, 0.3, 0.9])).all()


@pytest.mark.parametrize(
    "kind", ["onnx", *(pytest.param(k, marks=pytest.mark.slow) for k in ("tflite", "saved_model"))]
)
def test_an_export_gives_possible_actions_and_checks_its_limits(run, kind):
    path = Path("policy" if kind == "saved_model" else f"policy.{kind}")
    fallback = ["1.5", "idle", "0.3", "2"]
    about = export(run, path, kind, max_change=["0.25", "1.5"], fallback=fallback)
    assert [each["checked"] for each in about["limits"]] == [True, True, False, False]
    assert json.dumps(about["action"]["texts"]) == '[[], ["boost", "idle", "off"], [], []]'
    observation = np.float32([[0.5, 79.9], [0.5, 80], [0.05, 70], [np.nan, 70]])
    previous = np.tile(np.float32([1, 2, 0.1, 3]), (4, 1))
    state = np.zeros((4, *about["inputs"]["policy_state"]["shape"]), "f4")
    found = caller(kind, path)(
        observation=observation, previous_action=previous, policy_state=state
    )
    _require_possible(found["action"])
    assert (abs(found["action"] - previous)[:, [0, 3]] <= [0.25, 1]).all()
    np.testing.assert_array_equal(found["action"][3], np.float32([1.25, 1, 0.3, 2]))
    is_boosted = found["action"][2, 1] == 0
    assert found["within_limits"].tolist() == [True, False, is_boosted, False]


def test_the_fallback_is_an_action_that_can_be_taken(run):
    policy = UserPolicy(run.load_agent()[0], run.task)
    np.testing.assert_array_equal(Guarded(policy).fallback[1:3], np.float32([2, 0.9]))
    for fallback in ("0", "1,hot,0.3,2", "1,off,0.5,2", "1,off,0.3,2.5"):
        with pytest.raises(InputError, match="--fallback"):
            Guarded(policy, fallback=fallback.split(","))
    with pytest.raises(InputError, match="kept whole"):
        Guarded(policy, max_change=[0.5])


def test_predict_and_the_loaded_policy_give_labels(run):
    summary = predict(run, _write("new.csv", ("off", "off", "purge", "idle")), Path("out.csv"))
    table = pyarrow.csv.read_csv("out.csv").to_pydict()
    assert table["logged_mode"][:4] == ["off", "off", "purge", "idle"]
    assert set(table["policy_mode"]) <= {"boost", "idle", "off"} and summary["compared"] == 36
    assert summary["within_limits"] == np.mean(table["within_limits"])
    policy = run.policy()
    named = policy.by_column(policy({"level": table["level"][0], "heat": table["heat"][0]}))
    assert named["mode"] == table["policy_mode"][0]


def test_a_changed_limit_is_another_run_and_a_later_run_inherits_them(run):
    agent, data = run.settings, run.experiment.dataset
    with pytest.raises(InputError, match="Limits.mean.flow was 50"):
        changed = Limits(never=LIMITS.never, mean={"flow": 40})
        tf_offrl.train(agent, data, run.root_dir, columns=COLUMNS, limits=changed)
    later = tf_offrl.train(agent, data, "later", init_from=run.root_dir, jit_compile=False)
    assert later.task.limits == run.task.limits


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if not case[1] or n in ("awac", "mopo")]
)
def test_every_agent_for_amounts_takes_mixed_actions(name):
    dataset = tf_offrl.load_dataset(_write("log.csv"), columns=COLUMNS)
    setup = set_up(CASES[name][0], dataset, jit_compile=False).train()
    policy = UserPolicy(setup.agent, setup.task)
    parts = list(map(tf.constant, probe_observations(setup.task, 8)))
    _require_possible(policy.step(parts, policy.policy.initial_state(8), KEY)[0].numpy())
    # Here the critics, and so their snap or its gradient, are part of the policy.
    if label := {"bcq": "main", "qgpo": "critic_gradient"}.get(name):
        for writer in (onnx, saved_model, tflite):
            check_export(writer, UserPolicy(setup.agent, setup.task, label), Path(writer.__name__))
